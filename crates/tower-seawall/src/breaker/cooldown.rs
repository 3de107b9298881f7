//! How long a breaker stays open.

use std::time::Duration;

use rand::{Rng, RngExt};
use tokio::time::Instant;

use crate::{
    plumbing::scale,
    setting::{Checked, require, require_factor, require_time},
};

pub(super) const SHORTEST: Duration = Duration::from_millis(250);
pub(super) const LONGEST: Duration = Duration::from_secs(30);

/// How long an open breaker rejects calls before it sends a probe.
///
/// The default is a tenth of the outage's age, from 250 ms to 30 s, with jitter: a blip costs little
/// more than itself, and a long outage gets few probes. A trip after only a few successes is a
/// relapse: it continues the same outage, and each relapse waits about twice as long as the one
/// before, up to a third of the outage's age. A `Duration` converts to a fixed cooldown.
///
/// ```
/// use std::time::Duration;
/// use tower_seawall::breaker::Cooldown;
///
/// let cooldown = Cooldown::growing(Duration::from_secs(1), 2.0, Duration::from_secs(60));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cooldown(pub(super) Option<Growth>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Growth {
    pub(super) base: Duration,
    pub(super) factor: f64,
    pub(super) max: Duration,
}

/// One spell of trouble, which may take several trips to end.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outage {
    pub(super) began: Instant,
    /// Probes that have failed since the last trip.
    pub(super) failed_probes: u32,
    /// The cooldown that followed the last trip.
    pub(super) last_trip_cooldown: Duration,
}

impl Outage {
    pub(super) fn new(began: Instant) -> Self {
        Self { began, failed_probes: 0, last_trip_cooldown: Duration::ZERO }
    }
}

impl Cooldown {
    /// Exactly this long, every time.
    pub fn fixed(cooldown: Duration) -> Self {
        Self::growing(cooldown, 1.0, cooldown)
    }

    /// Exactly `base` after a trip, and `factor` times longer after each failed probe, up to `max`.
    pub fn growing(base: Duration, factor: f64, max: Duration) -> Self {
        Self(Some(Growth { base, factor, max }))
    }

    pub(super) fn length(self, outage: Outage, now: Instant, random: &mut impl Rng) -> Duration {
        match self.0 {
            Some(Growth { base, factor, max }) => {
                scale(base, factor.powf(outage.failed_probes.into())).clamp(base, max)
            }
            None => {
                let age = now.saturating_duration_since(outage.began);
                // A failed probe costs the dependency one attempt. A relapse costs it the full load.
                let relapse = match outage.failed_probes {
                    0 => outage.last_trip_cooldown.saturating_mul(2).min(age / 3),
                    _ => Duration::ZERO,
                };
                let longest =
                    scale(age / 10, 1.1).max(relapse).clamp(scale(SHORTEST, 1.2), LONGEST);
                random.random_range(scale(longest, 1.0 / 1.2).max(SHORTEST)..=longest)
            }
        }
    }

    pub(super) fn longest(self) -> Duration {
        self.0.map_or(LONGEST, |growth| growth.max)
    }

    pub(super) fn check(self) -> Checked {
        let Some(Growth { base, factor, max }) = self.0 else { return Ok(()) };
        require_time("breaker.cooldown", base)?;
        require_factor("breaker.cooldown.factor", factor)?;
        let advice = format_args!("at least the first cooldown, which is {base:?}");
        require(max >= base, "breaker.cooldown.max", max, advice)
    }
}

impl From<Duration> for Cooldown {
    fn from(cooldown: Duration) -> Self {
        Self::fixed(cooldown)
    }
}
