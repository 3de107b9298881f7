//! A retry's settings in plain words.

use std::time::Duration;

use super::{Backoff, BudgetBuilder, Jitter};
use crate::words::{Percent, Time};

/// How many waits are added up one by one. Any more are each taken to be as long as the last.
const WAITS_SUMMED: u32 = 1000;

impl Backoff {
    /// The most that the first `retries` waits can add up to.
    pub(crate) fn longest_total(&self, retries: u32) -> Duration {
        let summed = retries.min(WAITS_SUMMED);
        let rest = self.longest(retries).saturating_mul(retries - summed);
        (1..=summed).map(|failures| self.longest(failures)).fold(rest, Duration::saturating_add)
    }

    fn longest(&self, failures: u32) -> Duration {
        let wait = self.before_jitter(failures);
        let longest = match self.jitter {
            Jitter::Full | Jitter::Equal | Jitter::None => wait,
            Jitter::Proportional => wait.saturating_add(wait / 2),
            Jitter::Decorrelated => {
                crate::plumbing::scale(self.before_jitter(1), 3_f64.powf(failures.into()))
            }
        };
        longest.min(self.max)
    }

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
