//! When an overload is over.

use crate::clock::Moment;

/// Chance alone sheds up to this share of the calls that a server has room for.
const NEGLIGIBLE: f64 = 0.05;
const FEWEST_CALLS: f64 = 40.0;

/// Counts what is shed, one period at a time.
#[derive(Debug)]
pub(super) struct Relief {
    began: Moment,
    last_shed: Moment,
    calls: f64,
    shed: f64,
}

impl Relief {
    pub(super) fn new(now: Moment) -> Self {
        Self { began: now, last_shed: now, calls: 0.0, shed: 0.0 }
    }

    pub(super) fn count(&mut self, is_shed: bool, now: Moment) {
        self.calls += 1.0;
        if is_shed {
            (self.shed, self.last_shed) = (self.shed + 1.0, now);
        }
    }

    /// Whether `period` seconds have passed with next to nothing shed.
    pub(super) fn has_come(&mut self, period: f64, now: Moment) -> bool {
        if now.seconds_since(self.began) >= period && self.calls >= FEWEST_CALLS {
            if self.shed <= NEGLIGIBLE * self.calls {
                return true;
            }
            (self.began, self.calls, self.shed) = (now, 0.0, 0.0);
        }
        now.seconds_since(self.last_shed) >= period
    }
}
