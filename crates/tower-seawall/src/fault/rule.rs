//! What a fault does, when, and to which attempts.

use std::{fmt, time::Duration};

use rand::{Rng, RngExt};

use crate::setting::{Checked, require, require_fraction};

/// One way to misbehave. Until you narrow it, it strikes every attempt, for ever.
///
/// ```
/// use std::time::Duration;
/// use tower_seawall::fault::Fault;
///
/// let outage = Fault::error().from(Duration::from_secs(2)).until(Duration::from_secs(5));
/// let slow_tail = Fault::delay(Duration::from_secs(1)).share(0.01);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Fault {
    effect: Effect,
    share: f64,
    from: Duration,
    until: Duration,
}

/// What happens to one attempt: a wait, and then its ending.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Effect {
    pub(super) wait: Duration,
    pub(super) ending: Ending,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Ending {
    #[default]
    Send,
    Fail,
    Hang,
}

impl Fault {
    /// Fails at once with an [`InjectedError`]. The inner service is not called.
    pub fn error() -> Self {
        Self::error_after(Duration::ZERO)
    }

    /// Fails after `wait`, as a dependency does that takes time to say no.
    pub fn error_after(wait: Duration) -> Self {
        Self::always(wait, Ending::Fail)
    }

    /// Waits, and then calls the inner service.
    pub fn delay(wait: Duration) -> Self {
        Self::always(wait, Ending::Send)
    }

    /// Never answers, even once the fault is over. The inner service is not called.
    pub fn hang() -> Self {
        Self::always(Duration::ZERO, Ending::Hang)
    }

    fn always(wait: Duration, ending: Ending) -> Self {
        let effect = Effect { wait, ending };
        Self { effect, share: 1.0, from: Duration::ZERO, until: Duration::MAX }
    }

    /// Strikes only this fraction of attempts, at random.
    pub fn share(self, share: f64) -> Self {
        Self { share, ..self }
    }

    /// Starts this long after the layer is built.
    pub fn from(self, from: Duration) -> Self {
        Self { from, ..self }
    }

    /// Ends this long after the layer is built.
    pub fn until(self, until: Duration) -> Self {
        Self { until, ..self }
    }

    pub(super) fn check(&self) -> Checked {
        require_fraction("fault.share", self.share)?;
        let advice = format_args!("a time after fault.from, which is {:?}", self.from);
        require(self.until > self.from, "fault.until", self.until, advice)
    }
}

impl Effect {
    /// What `faults` do to an attempt that starts at `age`, or `None` if none strikes it.
    pub(super) fn of(faults: &[Fault], age: Duration, random: &mut impl Rng) -> Option<Self> {
        let mut combined = None;
        for fault in faults.iter().filter(|fault| (fault.from..fault.until).contains(&age)) {
            if random.random_bool(fault.share) {
                let wait = combined.map_or(Duration::ZERO, |so_far: Self| so_far.wait);
                combined =
                    Some(Self { wait: wait.saturating_add(fault.effect.wait), ..fault.effect });
                if fault.effect.ending != Ending::Send {
                    break;
                }
            }
        }
        combined
    }
}

/// The error of [`Fault::error`]. Every protocol takes it as a failure that may pass, like a reset
/// connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InjectedError;

impl fmt::Display for InjectedError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an injected fault")
    }
}

impl std::error::Error for InjectedError {}
