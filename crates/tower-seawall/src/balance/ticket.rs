//! What the balancer remembers of one attempt.

use std::{cell::RefCell, pin::Pin};

use super::member::Member;
use crate::{
    Health, breaker,
    plumbing::{Flag, Shared, opaque_debug},
};

/// How many empty boxes a thread keeps. Each takes 40 bytes.
const POOL_LIMIT: usize = 16 * 1024;

thread_local! {
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    static BOXES: RefCell<Vec<Box<Step>>> = const { RefCell::new(Vec::new()) };
}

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
        let reused = BOXES.try_with(|boxes| boxes.borrow_mut().pop()).ok().flatten();
        let mut place = reused.unwrap_or_else(|| Box::new(Step::Over));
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
        let _ = BOXES.try_with(|boxes| {
            let mut boxes = boxes.borrow_mut();
            (boxes.len() < POOL_LIMIT).then(|| boxes.push(place));
        });
    }
}
