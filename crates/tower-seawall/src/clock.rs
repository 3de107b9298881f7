//! tokio's clock in single words.
//!
//! Every call adds, compares and copies deadlines. With `Instant`, each sum is a function call, and
//! each copy of its two unequal halves stalls the processor.

use std::{
    ops::{Add, Sub},
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

/// A point in time, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

/// A length of time, in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span(u64);

/// The first instant that was ever converted. A paused clock may be before it or far after it, so it
/// stands 36 years into the range.
static ANCHOR: OnceLock<Instant> = OnceLock::new();
const AT_ANCHOR: u64 = 1 << 60;

impl Moment {
    pub(crate) const NEVER: Self = Self(u64::MAX);
    /// Earlier than any reading of the clock.
    pub(crate) const PAST: Self = Self(0);

    #[inline]
    pub(crate) fn now() -> Self {
        Instant::now().into()
    }

    #[inline]
    pub(crate) fn is_never(self) -> bool {
        self == Self::NEVER
    }

    /// Reads the clock only if there is a moment to compare it with.
    #[inline]
    pub(crate) fn has_passed(self) -> bool {
        !self.is_never() && Self::now() >= self
    }

    /// The time from `earlier`, or zero if that is later.
    #[inline]
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }

    #[inline]
    pub(crate) fn seconds_since(self, earlier: Self) -> f64 {
        self.0.saturating_sub(earlier.0) as f64 / 1e9
    }

    pub(crate) fn instant(self) -> Instant {
        let anchor = *ANCHOR.get_or_init(Instant::now);
        anchor + self.since(Self(AT_ANCHOR)) - Self(AT_ANCHOR).since(self)
    }
}

impl From<Instant> for Moment {
    #[inline]
    fn from(instant: Instant) -> Self {
        let anchor = *ANCHOR.get_or_init(|| instant);
        match instant.checked_duration_since(anchor) {
            Some(later) => Self(AT_ANCHOR) + later,
            None => Self(AT_ANCHOR.saturating_sub(Span::from(anchor - instant).0)),
        }
    }
}

impl<T: Into<Span>> Add<T> for Moment {
    type Output = Self;

    #[inline]
    fn add(self, span: T) -> Self {
        Self(self.0.saturating_add(span.into().0))
    }
}

impl Sub<Span> for Moment {
    type Output = Self;

    #[inline]
    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.0))
    }
}

impl Span {
    pub(crate) const UNLIMITED: Self = Self(u64::MAX);

    pub(crate) const fn seconds(seconds: u64) -> Self {
        Self(seconds * 1_000_000_000)
    }

    pub(crate) fn duration(self) -> Duration {
        Duration::from_nanos(self.0)
    }
}

impl From<Duration> for Span {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self(
            duration
                .as_secs()
                .saturating_mul(1_000_000_000)
                .saturating_add(duration.subsec_nanos().into()),
        )
    }
}

impl From<Option<Duration>> for Span {
    #[inline]
    fn from(limit: Option<Duration>) -> Self {
        limit.map_or(Self::UNLIMITED, Self::from)
    }
}

/// A moment that one thread may set while another reads it.
#[derive(Debug)]
pub(crate) struct AtomicMoment(AtomicU64);

impl AtomicMoment {
    pub(crate) fn never() -> Self {
        Self(Moment::NEVER.0.into())
    }

    pub(crate) fn past() -> Self {
        Self(Moment::PAST.0.into())
    }

    #[inline]
    pub(crate) fn get(&self) -> Moment {
        Moment(self.0.load(Relaxed))
    }

    #[inline]
    pub(crate) fn set(&self, moment: Moment) {
        self.0.store(moment.0, Relaxed);
    }

    /// Sets it to `new`, if it is still `old`.
    pub(crate) fn replace_if(&self, old: Moment, new: Moment) {
        _ = self.0.compare_exchange(old.0, new.0, Relaxed, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instants_on_either_side_of_the_anchor_convert_exactly() {
        let (now, gap) = (Moment::now(), Duration::new(1, 1));
        let earlier = Moment::from(now.instant() - 2 * gap) + gap;
        assert_eq!((now.since(earlier), earlier.instant()), (gap, now.instant() - gap));
        assert_eq!(now + Duration::MAX, Moment::NEVER);
    }
}
