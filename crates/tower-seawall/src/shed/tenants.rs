//! Which keys send more than their share.

use crate::clock::{Moment, Span};

/// Keys are counted in this many buckets, so their number needs no bound.
pub(super) const BUCKETS: usize = 4096;
const HALF_LIFE: Span = Span::seconds(1);
pub(super) const MOST_ROOM: f64 = 3.0;
/// A key with this much room sends far less than those that cause the load.
pub(super) const LIGHT: f64 = 1.5;

/// The recent calls of each key, whether or not they were shed.
#[derive(Debug, Default)]
pub(super) struct Tenants {
    /// Empty until a call has a key.
    calls: Vec<u32>,
    sum: f64,
    squares: f64,
    halved: Option<Moment>,
}

impl Tenants {
    /// Counts a call, and returns its key's room: 1 if the key sends as much as the average call's
    /// key does, and more if it sends less.
    pub(super) fn count(&mut self, bucket: u16, now: Moment) -> f64 {
        if bucket == 0 && self.calls.is_empty() {
            return 1.0;
        }
        self.calls.resize(BUCKETS, 0);
        self.fade(now);
        let calls = &mut self.calls[usize::from(bucket)];
        self.squares += 2.0 * f64::from(*calls) + 1.0;
        self.sum += 1.0;
        *calls += 1;
        (self.squares / self.sum / f64::from(*calls)).clamp(1.0, MOST_ROOM)
    }

    fn fade(&mut self, now: Moment) {
        let age = now.since(*self.halved.get_or_insert(now));
        if age < HALF_LIFE.duration() {
            return;
        }
        let halvings = age.div_duration_f64(HALF_LIFE.duration()) as u32;
        (self.halved, self.sum, self.squares) = (Some(now), 0.0, 0.0);
        for calls in &mut self.calls {
            *calls = calls.unbounded_shr(halvings);
            self.sum += f64::from(*calls);
            self.squares += f64::from(*calls).powi(2);
        }
    }
}
