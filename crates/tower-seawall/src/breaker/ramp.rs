//! The window through which calls return to a dependency that tripped under strain.

use std::time::Duration;

use tokio::time::Instant;

use super::counter::Sample;
use crate::strain::has_climbed;

/// The window is lifted once it has refused nothing for this long.
const UNNEEDED_FOR: Duration = Duration::from_secs(5);
const CUT: f64 = 0.75;
/// Latency that stays high this long under one call at a time is not of our making.
const SLOWER_FOR_GOOD: Duration = Duration::from_secs(5);

/// A limit on the calls in flight, which grows and shrinks as TCP's window does.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ramp {
    window: f64,
    /// The latency with no load of ours. A dependency that has merely become slower stays at it.
    baseline: Duration,
    /// Calls that were sent before the last cut cannot show its effect, so they cause no other.
    cut_at: Instant,
    pub(super) lifts_at: Instant,
}

impl Ramp {
    pub(super) fn new(baseline: Duration, now: Instant) -> Self {
        Self { window: 2.0, baseline, cut_at: now, lifts_at: now + UNNEEDED_FOR }
    }

    pub(super) fn limit(&self) -> usize {
        self.window as usize
    }

    pub(super) fn refuse(&mut self, now: Instant) {
        self.lifts_at = now + UNNEEDED_FOR;
    }

    /// Hears an outcome. `recent` is the latency of the latest few, and `in_flight` includes this one.
    pub(super) fn learn(
        &mut self,
        sample: Sample<'_>,
        recent: Duration,
        in_flight: usize,
        now: Instant,
    ) {
        let latency = sample.latency.min(recent);
        if !(sample.failed || has_climbed(latency, self.baseline)) {
            // A window that is not in use has shown nothing.
            self.window = (self.window + 1.0).min(self.window.max(2.0 * in_flight as f64));
        } else if self.limit() == 1 {
            if self.cut_at + SLOWER_FOR_GOOD <= now {
                self.baseline = latency;
            }
        } else if self.cut_at + sample.latency <= now {
            (self.window, self.cut_at) = (self.window * CUT, now);
        }
    }
}
