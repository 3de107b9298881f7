//! The adaptive limit, shared between threads.

use super::{gradient::Gradient, tally::Sample};
use crate::clock::Moment;
use crate::plumbing::{
    Mutex,
    atomic::{AtomicBool, Ordering::Relaxed},
    lock,
};

#[derive(Debug, Default)]
pub(super) struct Adaptive {
    /// Outside the lock, so that a fixed limit never takes it.
    is_on: AtomicBool,
    learner: Mutex<Option<Box<Learner>>>,
}

#[derive(Debug)]
struct Learner {
    gradient: Gradient,
    bounds: (usize, usize),
    first_call: Option<Moment>,
}

impl Adaptive {
    #[inline]
    pub(super) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    pub(super) fn bounds(&self) -> Option<(usize, usize)> {
        lock(&self.learner).as_ref().map(|learner| learner.bounds)
    }

    /// Starts again from `limit`, or stops if there are no `bounds`. Returns the limit within them.
    pub(super) fn restart(&self, limit: usize, bounds: Option<(usize, usize)>) -> usize {
        let limit = bounds.map_or(limit, |(floor, ceiling)| limit.clamp(floor, ceiling));
        let learner = |bounds: (usize, usize)| {
            Box::new(Learner {
                gradient: Gradient::new(limit, bounds.0, bounds.1),
                bounds,
                first_call: None,
            })
        };
        *lock(&self.learner) = bounds.map(learner);
        self.is_on.store(bounds.is_some(), Relaxed);
        limit
    }

    /// Counts a call, and returns the new limit if there is one.
    pub(super) fn record(&self, sample: Sample, in_flight: usize, now: Moment) -> Option<usize> {
        let mut learner = lock(&self.learner);
        let learner = learner.as_mut()?;
        let age = now.since(*learner.first_call.get_or_insert(now));
        learner.gradient.record(sample, in_flight, age)
    }
}
