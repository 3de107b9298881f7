//! A retry's settings in plain words.

use super::{Backoff, BudgetBuilder, Jitter};
use crate::words::{Percent, Time};

impl Backoff {
    /// Whether callers who fail together also return together.
    pub(crate) fn keeps_callers_in_step(&self, retries: u32) -> bool {
        self.jitter == Jitter::None || self.longest(retries).is_zero()
    }

    pub(crate) fn describe(&self, retries: u32) -> String {
        let jitter = match self.jitter {
            Jitter::Full => "full",
            Jitter::Proportional => "proportional",
            Jitter::Equal => "equal",
            Jitter::Decorrelated => "decorrelated",
            Jitter::None => "no",
        };
        let (first, last) = (self.longest(1), self.longest(retries));
        if first == last {
            format!("Each waits up to {}, with {jitter} jitter.", Time(first))
        } else {
            let (first, last) = (Time(first), Time(last));
            format!(
                "The first waits up to {first} and the last up to {last}, with {jitter} jitter."
            )
        }
    }
}

impl BudgetBuilder {
    pub(crate) fn describe(&self) -> String {
        format!(
            "The budget allows a burst of {} extra, and after that {} of the successes plus {} a \
             second.",
            self.tokens,
            Percent(self.per_success),
            self.per_second
        )
    }
}
