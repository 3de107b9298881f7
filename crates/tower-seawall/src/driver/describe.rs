//! A retry's settings in plain words.

use super::{
    Backoff, BudgetBuilder, Jitter,
    budget::{COST_UNDER_STRAIN, RETRY_EARNS},
};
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
        let by_default = format!(
            " A retry that succeeds earns {RETRY_EARNS} more, and one costs {COST_UNDER_STRAIN} if a \
             dependency that has grown slow refused the attempt."
        );
        let by_default = if self.is_default { &by_default } else { "" };
        format!(
            "The budget allows a burst of {} extra, and after that {} of the successes plus {} a \
             second.{by_default}",
            self.tokens,
            Percent(self.per_success),
            self.per_second
        )
    }
}
