//! How many attempts a worker may start.

use std::time::Duration;

use tokio::time::Instant;

/// The share of the full rate at which a ramp starts.
const FIRST_SHARE: f64 = 0.1;
/// Unused allowance is kept for this many seconds, which covers a commit and makes no real burst.
const SAVED_SECONDS: f64 = 0.1;

/// A token bucket whose rate climbs after every pause.
#[derive(Debug)]
pub(super) struct Pace {
    rate: f64,
    ramp: Duration,
    /// When the ramp starts. It is in the future during a pause.
    resumed: Instant,
    tokens: f64,
    counted: Instant,
}

impl Pace {
    pub(super) fn new(rate: u32, ramp: Duration, now: Instant) -> Self {
        Self { rate: rate.into(), ramp, resumed: now, tokens: 1.0, counted: now }
    }

    /// Starts nothing before `until`, and then one attempt alone, as a breaker's probe.
    pub(super) fn pause(&mut self, until: Instant) {
        self.resumed = self.resumed.max(until);
        (self.tokens, self.counted) = (1.0, self.resumed);
    }

    /// How many attempts may start now.
    pub(super) fn allowance(&mut self, now: Instant) -> usize {
        let Some(elapsed) = now.checked_duration_since(self.counted) else { return 0 };
        let rate = self.current_rate();
        self.tokens = (self.tokens + rate * elapsed.as_secs_f64()).min(1.0 + rate * SAVED_SECONDS);
        self.counted = now;
        self.tokens as usize
    }

    pub(super) fn spend(&mut self, attempts: usize) {
        self.tokens -= attempts as f64;
    }

    /// When the next attempt may start.
    pub(super) fn next(&self) -> Instant {
        self.counted + Duration::from_secs_f64((1.0 - self.tokens).max(0.0) / self.current_rate())
    }

    fn current_rate(&self) -> f64 {
        let climbed = self.counted.duration_since(self.resumed);
        if climbed >= self.ramp {
            return self.rate;
        }
        self.rate * (FIRST_SHARE + (1.0 - FIRST_SHARE) * climbed.div_duration_f64(self.ramp))
    }
}

#[cfg(test)]
mod tests {
    use testbed::{ms, secs};

    use super::*;

    /// Spends all that is allowed, for one second from `start`.
    fn started(pace: &mut Pace, start: Instant) -> usize {
        let step = |millis| {
            let allowed = pace.allowance(start + ms(millis));
            pace.spend(allowed);
            allowed
        };
        (0..1000).map(step).sum()
    }

    #[test]
    fn the_rate_climbs_from_a_tenth_after_every_pause() {
        let start = Instant::now();
        let mut pace = Pace::new(100, secs(3), start);
        for resumed in [start, start + secs(60)] {
            pace.pause(resumed);
            for (second, expected) in [25, 55, 85, 100, 100].into_iter().enumerate() {
                let count = started(&mut pace, resumed + secs(second as u64));
                assert!(count.abs_diff(expected) <= 1, "{count} in second {second}");
            }
        }
    }

    #[test]
    fn nothing_starts_during_a_pause_and_a_shorter_one_does_not_end_it() {
        let start = Instant::now();
        let mut pace = Pace::new(100, Duration::ZERO, start);
        pace.pause(start + secs(2));
        pace.pause(start + secs(1));
        assert_eq!(started(&mut pace, start + secs(1)), 0);
        assert_eq!(pace.next(), start + secs(2));
        assert_eq!(pace.allowance(start + secs(2)), 1);
    }

    #[test]
    fn an_idle_hour_saves_up_a_tenth_of_a_second() {
        let start = Instant::now();
        assert_eq!(Pace::new(100, Duration::ZERO, start).allowance(start + secs(3600)), 11);
    }
}
