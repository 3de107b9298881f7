//! One call's share of the bulkhead.

use super::{slots::Slots, tally::Sample};
use crate::{
    Health, Resend, Verdict,
    context::{Limits, Origin},
    event::Level,
    plumbing::{Shared, atomic::Ordering::Relaxed, clock::Moment},
    protocol::Hold,
};

/// The bulkhead's [`Hold`]: one slot, which is free again when this is dropped.
#[derive(Debug)]
pub struct Slot {
    slots: Shared<Slots>,
    /// When it was taken, while an adaptive limit is waiting to hear how the call went.
    since: Moment,
}

impl Slot {
    #[inline(always)]
    pub(super) fn new(slots: Shared<Slots>) -> Self {
        slots.reporter.gauge(|| Level::SlotsInUse(1));
        Self { since: if slots.adaptive.is_on() { Moment::now() } else { Moment::NEVER }, slots }
    }

    /// The call has its response's head, or its error.
    #[inline(always)]
    pub(super) fn head(&mut self, judge: impl FnOnce() -> Verdict) {
        let since = std::mem::replace(&mut self.since, Moment::NEVER);
        if since.is_never() {
            return;
        }
        let (verdict, now) = (judge(), Moment::now());
        if verdict.resend != Resend::Never {
            self.slots.learn(Sample::Overloaded, now);
        } else if verdict.health == Health::Success {
            self.slots.learn(Sample::Answered(now.since(since)), now);
        }
    }
}

impl Hold for Slot {
    #[inline]
    fn outlasts_head(&self) -> bool {
        !self.slots.ends_at_head.load(Relaxed)
    }
}

impl Drop for Slot {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.since.is_never() && Limits::current().ran_out() == Some(Origin::Local) {
            self.slots.learn(Sample::Overloaded, Moment::now());
        }
        self.slots.reporter.gauge(|| Level::SlotsInUse(-1));
        self.slots.release();
    }
}
