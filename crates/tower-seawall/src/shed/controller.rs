//! All that decides whether a call is shed.

use super::{
    Class, Signal, queue::Queue, rank::Rank, sampler::Sampler, scheduler::Scheduler,
    tenants::Tenants,
};
use crate::clock::Moment;

#[derive(Debug, Default)]
pub(super) struct Controller {
    pub(super) scheduler: Scheduler,
    pub(super) queue: Queue,
    pub(super) sampler: Sampler,
    tenants: Tenants,
}

impl Controller {
    /// Each signal, and whether it is shedding.
    pub(super) fn signals(&self) -> [(Signal, bool); 2] {
        [
            (Signal::Scheduler, self.scheduler.shedding.is_some()),
            (Signal::Queue, self.queue.is_shedding()),
        ]
    }

    pub(super) fn stop_if_over(&mut self, now: Moment) {
        self.scheduler.shedding.take_if(|shedding| shedding.is_over(now));
        self.queue.stop_if_over(now);
    }

    /// Counts a new call, and returns its rank.
    pub(super) fn arrive(&mut self, class: Class, now: Moment) -> Option<Rank> {
        self.stop_if_over(now);
        Rank::of(class.priority, self.tenants.count(class.tenant, now))
    }
}
