//! A rate limit's settings.

use std::time::Duration;

use crate::{
    plumbing::FOREVER,
    setting::{Checked, require, require_count, require_time},
};

/// A quota of tokens, and what happens to a call that finds too few.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Rate {
    pub(crate) tokens: u32,
    pub(crate) per: Duration,
    pub(crate) burst: u32,
    pub(crate) max_wait: Duration,
    pub(crate) longest_pause: Duration,
}

impl Rate {
    /// `tokens` for each `per`, arriving evenly. A request costs one, unless you say more.
    pub fn new(tokens: u32, per: Duration) -> Self {
        Self { tokens, per, burst: tokens, max_wait: Duration::ZERO, longest_pause: Duration::ZERO }
    }

    /// `tokens` for each second.
    pub fn per_second(tokens: u32) -> Self {
        Self::new(tokens, Duration::from_secs(1))
    }

    /// The most tokens that can be saved up, and so the most that one request may cost. By default
    /// it is one period's.
    ///
    /// Timers tick in milliseconds, so for waiting calls to reach the rate, allow at least a
    /// millisecond's tokens.
    pub fn burst(self, burst: u32) -> Self {
        Self { burst, ..self }
    }

    /// Lets a call wait this long for its tokens, first in first out. One that would have to wait
    /// longer, or past its deadline, is rejected at once.
    pub fn max_wait(self, max_wait: Duration) -> Self {
        Self { max_wait, ..self }
    }

    /// When the dependency asks for a wait, as with `Retry-After`, holds back every call that shares
    /// this limit for that time, up to `longest`.
    pub fn pause_on_hint(self, longest: Duration) -> Self {
        Self { longest_pause: longest, ..self }
    }

    /// The time between tokens, rounded up so that the rate is never exceeded.
    pub(super) fn interval(self) -> Duration {
        Duration::from_nanos(
            self.per.as_nanos().div_ceil(self.tokens.into()).try_into().unwrap_or(u64::MAX),
        )
    }

    pub(crate) fn check(self) -> Checked {
        require_count("rate_limit.rate", self.tokens as usize, 100)?;
        require_time("rate_limit.per", self.per)?;
        require_count("rate_limit.burst", self.burst as usize, 10)?;
        require(self.per <= FOREVER, "rate_limit.per", self.per, "at most 30 years")?;
        let fills_in = self.interval().saturating_mul(self.burst);
        require(
            fills_in <= 2 * FOREVER,
            "rate_limit.burst",
            self.burst,
            "what the rate brings in 30 years, or less",
        )
    }
}
