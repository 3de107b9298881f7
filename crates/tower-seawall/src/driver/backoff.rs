//! How long to wait between attempts.

use std::{fmt, sync::Arc, time::Duration};

use rand::{Rng, RngExt};

use crate::{
    plumbing::scale,
    setting::{Checked, require, require_factor},
};

const DEFAULT_MAX: Duration = Duration::from_secs(10);

/// The waits between attempts. The default starts at 100 ms and doubles up to 10 s, with full
/// jitter.
///
/// ```
/// use std::time::Duration;
/// use tower_seawall::retry::{Backoff, Jitter};
///
/// let backoff = Backoff::exponential(Duration::from_millis(300)).factor(3.0).jitter(Jitter::Equal);
/// ```
#[derive(Clone, Debug)]
pub struct Backoff {
    curve: Curve,
    pub(super) max: Duration,
    pub(super) jitter: Jitter,
    /// The first wait is not the user's, so it gives way to a lower cap.
    has_default_base: bool,
}

#[derive(Clone)]
enum Curve {
    Exponential { base: Duration, factor: f64 },
    Custom(Arc<dyn Fn(u32) -> Duration + Send + Sync>),
}

/// How a wait is randomised, so that callers who failed together do not return together.
///
/// Below, `v` is the wait before jitter. No jitter takes a wait past the backoff's cap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Deserialize), serde(rename_all = "lowercase"))]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub enum Jitter {
    /// From 0 to `v`. It spreads load best.
    #[default]
    Full,
    /// From `0.5 v` to `1.5 v`.
    Proportional,
    /// From `0.5 v` to `v`.
    Equal,
    /// From the first wait to three times the previous one.
    Decorrelated,
    /// Exactly `v`.
    None,
}

impl Backoff {
    /// Starts at `base` and doubles, up to 10 s or `base`, whichever is longer.
    pub fn exponential(base: Duration) -> Self {
        Self::with(Curve::Exponential { base, factor: 2.0 }, DEFAULT_MAX.max(base))
    }

    /// The same wait every time, before jitter.
    pub fn constant(wait: Duration) -> Self {
        Self::with(Curve::Exponential { base: wait, factor: 1.0 }, Duration::MAX)
    }

    /// Your own curve, capped at 10 s. `wait` is given the number of failed attempts, from 1.
    pub fn custom(wait: impl Fn(u32) -> Duration + Send + Sync + 'static) -> Self {
        Self::with(Curve::Custom(Arc::new(wait)), DEFAULT_MAX)
    }

    fn with(curve: Curve, max: Duration) -> Self {
        Self { curve, max, jitter: Jitter::Full, has_default_base: false }
    }

    /// Multiplies each wait by `factor` to get the next. A custom curve ignores it.
    #[must_use]
    pub fn factor(mut self, factor: f64) -> Self {
        if let Curve::Exponential { factor: own, .. } = &mut self.curve {
            *own = factor;
        }
        self
    }

    /// Caps every wait.
    #[must_use]
    pub fn max(self, max: Duration) -> Self {
        Self { max, ..self }
    }

    /// Chooses how waits are randomised.
    #[must_use]
    pub fn jitter(self, jitter: Jitter) -> Self {
        Self { jitter, ..self }
    }

    /// The wait after `failures` failed attempts, counted from 1. `previous` is the wait before it,
    /// which only decorrelated jitter uses.
    pub fn delay(
        &self,
        failures: u32,
        previous: Option<Duration>,
        random: &mut impl Rng,
    ) -> Duration {
        let wait = self.before_jitter(failures);
        let (low, high) = match self.jitter {
            Jitter::Full => (Duration::ZERO, wait),
            Jitter::Proportional => (wait / 2, wait.saturating_add(wait / 2).min(self.max)),
            Jitter::Equal => (wait / 2, wait),
            Jitter::Decorrelated => {
                let first = self.before_jitter(1);
                let high = previous.unwrap_or(first).saturating_mul(3).max(first);
                let drawn = random.random_range(first..=high);
                if drawn <= self.max {
                    return drawn;
                }
                // Stopping at the cap itself would put every caller that reaches it back in step.
                (scale(self.max, 0.9).clamp(first, self.max), self.max)
            }
            Jitter::None => return wait,
        };
        random.random_range(low..=high)
    }

    /// The wait after a dependency asked for at least `floor`. All its callers were told the same
    /// time, so the jitter goes on top.
    pub(super) fn delay_above(
        &self,
        floor: Duration,
        delay: Duration,
        random: &mut impl Rng,
    ) -> Duration {
        let spread = if self.jitter == Jitter::None {
            Duration::ZERO
        } else {
            random.random_range(Duration::ZERO..=self.before_jitter(1).max(floor / 10))
        };
        delay.max(floor.saturating_add(spread))
    }

    pub(super) fn before_jitter(&self, failures: u32) -> Duration {
        let wait = match &self.curve {
            Curve::Exponential { base, factor } => {
                scale(*base, factor.powf(f64::from(failures.saturating_sub(1))))
            }
            Curve::Custom(wait) => wait(failures),
        };
        wait.min(self.max)
    }

    /// The most that the first `retries` waits can add up to.
    pub(crate) fn longest_total(&self, retries: u32) -> Duration {
        // Any waits past these are each taken to be as long as the last.
        let summed = retries.min(64);
        let rest = self.longest(retries).saturating_mul(retries - summed);
        (1..=summed).map(|failures| self.longest(failures)).fold(rest, Duration::saturating_add)
    }

    pub(super) fn longest(&self, failures: u32) -> Duration {
        let wait = self.before_jitter(failures);
        let longest = match self.jitter {
            Jitter::Full | Jitter::Equal | Jitter::None => wait,
            Jitter::Proportional => wait.saturating_add(wait / 2),
            Jitter::Decorrelated => scale(self.before_jitter(1), 3_f64.powf(failures.into())),
        };
        longest.min(self.max)
    }

    /// Whether the user has set none of it, so that a retry may go later than it says.
    pub(crate) fn is_default(&self) -> bool {
        self.has_default_base
            && (self.max, self.jitter) == (DEFAULT_MAX, Jitter::Full)
            && matches!(self.curve, Curve::Exponential { factor: 2.0, .. })
    }

    /// Checks that the settings make sense.
    pub fn check(&self) -> Checked {
        let Curve::Exponential { base, factor } = self.curve else { return Ok(()) };
        require_factor("retry.backoff.factor", factor)?;
        let advice = format_args!("at least the first wait, which is {base:?}");
        require(self.max >= base || self.has_default_base, "retry.backoff.max", self.max, advice)
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self { has_default_base: true, ..Self::exponential(Duration::from_millis(100)) }
    }
}

impl fmt::Debug for Curve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exponential { base, factor } => write!(f, "from {base:?}, times {factor}"),
            Self::Custom(_) => f.write_str("custom"),
        }
    }
}
