//! How long a breaker stays open.

use std::time::Duration;

use rand::{Rng, RngExt};
use tokio::time::Instant;

use crate::{
    plumbing::scale,
    setting::{Checked, require, require_factor, require_time},
    strain::RESTART_TIME,
};

const SHORTEST: Duration = Duration::from_millis(50);
pub(super) const FIRST: Duration = Duration::from_millis(250);
const FOR_FEW_CALLS: Duration = Duration::from_secs(5);
pub(super) const LONGEST: Duration = Duration::from_secs(30);
/// The default cooldown ends early once it has cost this many rejections.
pub(super) const REJECTIONS: u32 = 40;

/// How long an open breaker rejects calls before it sends a probe.
///
/// The default is 250 ms at first, and then a twentieth of the outage's age, up to 30 s, with jitter.
/// It ends early after 40 rejections and 50 ms, and is up to 5 s for a client that makes few calls.
/// A trip soon after closing is a relapse, and each relapse waits about twice as long as the one before,
/// up to a third of the outage's age. A `Duration` converts to a fixed cooldown.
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

/// What a cooldown's length depends on. It outlasts a relapse.
#[derive(Clone, Copy, Debug)]
pub(super) struct History {
    pub(super) began: Instant,
    /// How long it took to gather the failures for the first trip.
    time_to_trip: Duration,
    /// Probes that have failed since the last trip.
    pub(super) failed_probes: u32,
    /// The least cooldown that followed the last trip, or zero before the first.
    last_trip_cooldown: Duration,
}

impl History {
    pub(super) fn new(began: Instant, tripped: Instant) -> Self {
        Self {
            began,
            time_to_trip: tripped - began,
            failed_probes: 0,
            last_trip_cooldown: Duration::ZERO,
        }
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

    /// The next cooldown, if it costs many rejections and if it costs few.
    pub(super) fn next(
        self,
        history: &mut History,
        probe_took: Duration,
        now: Instant,
        random: &mut impl Rng,
    ) -> (Duration, Duration) {
        if let Some(Growth { base, factor, max }) = self.0 {
            let length = scale(base, factor.powf(history.failed_probes.into())).clamp(base, max);
            return (length, length);
        }
        let age = now.saturating_duration_since(history.began);
        let mut jittered = |length: Duration| {
            let longest = scale(length, 1.1).clamp(scale(SHORTEST, 1.2), LONGEST);
            random.random_range(scale(longest, 1.0 / 1.2).max(SHORTEST)..=longest)
        };
        // Calls come about as slowly as they did before the trip, and so few are at stake.
        // The allowance for that starts once the outage is too old to be a restart.
        let allowance = (age.saturating_sub(RESTART_TIME) / 2).min(age / 3).min(FOR_FEW_CALLS);
        let most = (2 * history.time_to_trip).min(allowance).max(age / 20).max(FIRST);
        let (mut least, most) = (jittered(SHORTEST), jittered(most));
        // A failed probe costs the dependency one attempt. A relapse costs it the full load.
        if history.failed_probes == 0 {
            if !history.last_trip_cooldown.is_zero() {
                least =
                    jittered(history.last_trip_cooldown.saturating_mul(2).clamp(age / 10, age / 3));
            }
            history.last_trip_cooldown = least;
        }
        (least, most.saturating_sub(probe_took).max(least))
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
