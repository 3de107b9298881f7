//! Finds the slots of bodies that nobody reads.
//!
//! Such a body is never polled, so no timer of its own can end it. A call that finds the bulkhead full,
//! or waits in its queue, takes the slot back.

use std::sync::Arc;

use crate::clock::{AtomicMoment, Moment, Span};

/// When one body was last read. Its reader writes that with no lock.
#[derive(Debug)]
pub(super) struct Body {
    number: usize,
    /// `NEVER` while its reader waits for the dependency, and `PAST` if the read was not timed.
    read_at: AtomicMoment,
}

impl Body {
    /// Reading the clock for every frame is worth it only if `slots_are_scarce`.
    #[inline]
    pub(super) fn note_read(&self, slots_are_scarce: bool) {
        self.read_at.set(if slots_are_scarce { Moment::now() } else { Moment::PAST });
    }

    #[inline]
    pub(super) fn note_pending(&self) {
        self.read_at.set(Moment::NEVER);
    }
}

/// The bodies that are watched. Their places are reused, so a warm list allocates nothing.
#[derive(Debug, Default)]
pub(super) struct Bodies {
    /// Each, and whether it has a slot.
    bodies: Vec<(Arc<Body>, bool)>,
    free: Vec<usize>,
    /// No body has gone unread since before this.
    pub(super) oldest_read: Option<Moment>,
}

impl Bodies {
    pub(super) fn add(&mut self) -> Arc<Body> {
        let number = self.free.pop().unwrap_or(self.bodies.len());
        if number == self.bodies.len() {
            self.bodies.push((Arc::new(Body { number, read_at: AtomicMoment::never() }), false));
        }
        let (body, has_slot) = &mut self.bodies[number];
        *has_slot = true;
        body.note_pending();
        body.clone()
    }

    /// Says whether it still had its slot.
    pub(super) fn remove(&mut self, body: &Body) -> bool {
        self.free.push(body.number);
        std::mem::take(&mut self.bodies[body.number].1)
    }

    /// Takes the slots of the bodies that have gone unread for `idle`, and counts them.
    pub(super) fn take_overdue(&mut self, idle: Span, now: Moment) -> usize {
        if self.oldest_read.is_some_and(|read| read + idle > now) {
            return 0;
        }
        let (mut taken, mut oldest_read) = (0, now);
        for (body, has_slot) in self.bodies.iter_mut().filter(|(_, has_slot)| *has_slot) {
            // A read that was not timed came no later than now.
            body.read_at.replace_if(Moment::PAST, now);
            match body.read_at.get() {
                // It has been read again since the line above.
                Moment::PAST => {}
                read if read + idle > now => oldest_read = oldest_read.min(read),
                _ => (*has_slot, taken) = (false, taken + 1),
            }
        }
        self.oldest_read = Some(oldest_read);
        taken
    }
}
