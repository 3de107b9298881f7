//! Which calls are refused once shedding has started, and when it stops. Both signals use this.

use super::rank::Rank;
use crate::clock::Moment;

/// The seconds that the first queue is given to drain. Light keys may use most of the capacity
/// themselves, which leaves little for that.
const DRAIN: f64 = 10.0;
/// Shedding stops after this many seconds with none shed.
const QUIET: f64 = 1.0;

/// One spell of shedding. Its times are in seconds.
#[derive(Debug)]
pub(super) struct Shedding {
    pub(super) began: Moment,
    /// How long the queue was then.
    first_wait: f64,
    last_shed: Moment,
}

impl Shedding {
    pub(super) fn new(first_wait: f64, now: Moment) -> Self {
        Self { began: now, first_wait, last_shed: now }
    }

    /// Whether a call with this `wait` may go on, if an ordinary call may wait for `target`.
    pub(super) fn admits(&mut self, rank: Rank, wait: f64, target: f64, now: Moment) -> bool {
        // A light key is not to blame for the queue that the others built.
        let undrained = (self.first_wait + target) * (1.0 - now.seconds_since(self.began) / DRAIN);
        let is_spared = rank.is_light() && wait < undrained;
        let is_admitted = is_spared || wait < rank.allowance() * target;
        if !is_admitted {
            self.last_shed = now;
        }
        is_admitted
    }

    pub(super) fn is_over(&self, now: Moment) -> bool {
        now.seconds_since(self.last_shed) >= QUIET
    }
}
