//! Lets most calls to a fast, healthy server pass uncounted, so that they take no lock.

use crate::clock::Moment;

/// Each period of this many seconds begins with every call counted.
const PERIOD: f64 = 0.1;
/// This many calls that have ended stand for the rest of a period.
const SAMPLE: u32 = 200;
/// The server is keeping up if at least this share of the period's calls have ended.
const KEEPING_UP: f64 = 0.9;
/// The calls that pass for each one that is counted. It is also how late an overload can be noticed.
const SKIPS: u32 = 63;

#[derive(Debug, Default)]
pub(super) struct Sampler {
    began: Option<Moment>,
    arrived: u32,
    ended: u32,
    pub(super) last_skip: Option<Moment>,
}

impl Sampler {
    /// Counts a call, and returns how many may pass uncounted after it.
    pub(super) fn arrive(&mut self, is_calm: bool, now: Moment) -> u32 {
        if self.began.is_none_or(|began| now.seconds_since(began) >= PERIOD) {
            (self.began, self.arrived, self.ended) = (Some(now), 0, 0);
        }
        self.arrived = self.arrived.saturating_add(1);
        let is_keeping_up = f64::from(self.ended) > KEEPING_UP * f64::from(self.arrived);
        if !(is_calm && is_keeping_up && self.ended > SAMPLE) {
            return 0;
        }
        self.last_skip = Some(now);
        SKIPS
    }

    pub(super) fn end(&mut self) {
        self.ended = self.ended.saturating_add(1);
    }
}
