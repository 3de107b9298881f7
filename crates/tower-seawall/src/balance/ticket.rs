//! What the balancer remembers of one attempt.

use std::pin::Pin;

use super::member::Member;
use crate::{
    Health, breaker,
    plumbing::{Flag, Shared, keep_box, opaque_debug, reuse_box},
};

/// One attempt's place at a replica.
// It is one word, and each thread reuses the boxes behind it. It is `None` only while it is dropped.
pub struct Ticket(Option<Box<Step>>);

opaque_debug!(Ticket);

pub(super) enum Step {
    /// The first lookup has yet to answer.
    Waiting(Pin<Box<dyn Future<Output = ()> + Send + Sync>>),
    Chosen(Chosen),
    /// The box is waiting for another attempt.
    Over,
}

pub(super) struct Chosen {
    pub(super) member: Shared<Member>,
    pub(super) breaker: breaker::Ticket,
    /// It counts as in flight, and its latency is measured.
    pub(super) is_sampled: Flag,
    /// What its head said of the replica, once it has had one.
    pub(super) head: Option<Health>,
}

impl Ticket {
    #[inline(always)]
    pub(super) fn new(step: Step) -> Self {
        let mut place = reuse_box().unwrap_or_else(|| Box::new(Step::Over));
        *place = step;
        Self(Some(place))
    }

    #[inline]
    pub(super) fn step(&self) -> &Step {
        self.0.as_ref().expect("it is present until dropped")
    }

    #[inline]
    pub(super) fn step_mut(&mut self) -> &mut Step {
        self.0.as_mut().expect("it is present until dropped")
    }
}

impl Drop for Ticket {
    #[inline(never)]
    fn drop(&mut self) {
        let Some(mut place) = self.0.take() else { return };
        *place = Step::Over;
        keep_box(place);
    }
}
