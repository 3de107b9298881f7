//! The bulkhead as a gate.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
};

use super::{slots::Slots, tally::Sample, unread::Body};
use crate::{
    Error, ErrorKind, Gate, Health, OnError, Resend,
    attempt::{End, Gated, Head, Timeline},
    clock::Moment,
    event::Level,
    plumbing::{QueueTimer, Shared, atomic::Ordering::Relaxed},
};

/// The service of a [`BulkheadLayer`](super::BulkheadLayer).
pub type Bulkhead<S, P = OnError> = Gated<S, P, BulkheadGate>;

/// Gives each attempt a slot, or a place in the queue for one.
#[derive(Clone, Debug)]
pub struct BulkheadGate(pub(super) Shared<Slots>);

/// An attempt's slot, or its place in the queue.
#[derive(Debug)]
pub struct Slot(Stage);

/// A body is watched from its second frame, or from its head if slots are scarce. So a small one costs
/// nothing, and bodies that are never read keep at most half of the slots.
#[derive(Debug)]
enum Stage {
    Queued(Box<Waiter>),
    Plain,
    /// An adaptive limit has yet to hear how the attempt went.
    Sampling,
    AfterFirstFrame,
    Watched(Arc<Body>),
}

impl Slot {
    /// An assignment would drop the old stage in place. See `ByValue`.
    #[inline(always)]
    fn set(&mut self, stage: Stage) {
        drop(std::mem::replace(&mut self.0, stage));
    }
}

#[derive(Debug)]
struct Waiter {
    number: u64,
    until: Moment,
    /// When an unread body may next have to give up its slot.
    look_at: Moment,
    timer: QueueTimer,
}

impl Slots {
    #[inline(always)]
    fn start(&self, timeline: &mut Timeline) -> Stage {
        if !self.adaptive.is_on() {
            return Stage::Plain;
        }
        timeline.start_timing();
        Stage::Sampling
    }

    #[cold]
    fn watch(&self) -> Stage {
        let body = self.watch_body();
        body.note_read(self.is_half_full());
        Stage::Watched(body)
    }

    #[cold]
    fn join_queue(&self) -> Result<Box<Waiter>, Error> {
        let full = || self.reject(ErrorKind::BulkheadFull);
        let (number, max_wait) = self.enqueue().ok_or_else(full)?;
        Ok(Box::new(Waiter {
            number,
            until: Moment::now() + max_wait,
            look_at: self.next_overdue(),
            timer: QueueTimer::default(),
        }))
    }

    #[cold]
    fn poll_waiter(
        &self,
        Waiter { number, until, look_at, timer }: &mut Waiter,
        latest: Moment,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        let end = latest.min(*until);
        while self.poll_turn(*number, cx).is_pending() {
            ready!(timer.poll_until(end.min(*look_at), cx));
            if end <= *look_at {
                let kind = if end < *until { ErrorKind::Timeout } else { ErrorKind::BulkheadFull };
                return Poll::Ready(Err(self.reject(kind)));
            }
            self.free_unread();
            *look_at = self.next_overdue();
        }
        Poll::Ready(Ok(()))
    }
}

impl Gate for BulkheadGate {
    type Ticket = Slot;

    #[inline(always)]
    fn admit(&self, _: &str, timeline: &mut Timeline) -> Result<Slot, Error> {
        let has_slot = self.0.take() || (self.0.free_unread() && self.0.take());
        Ok(Slot(if has_slot {
            self.0.start(timeline)
        } else {
            Stage::Queued(self.0.join_queue()?)
        }))
    }

    #[inline(always)]
    fn poll_admitted(
        &self,
        slot: &mut Slot,
        _: &str,
        timeline: &mut Timeline,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        if let Stage::Queued(waiter) = &mut slot.0 {
            ready!(self.0.poll_waiter(waiter, timeline.latest(), cx))?;
            slot.set(self.0.start(timeline));
        }
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn head(&self, slot: &mut Slot, timeline: &mut Timeline, head: &mut Head<'_>) -> bool {
        if let Stage::Sampling = slot.0 {
            slot.set(Stage::Plain);
            if head.verdict.resend != Resend::Never {
                self.0.learn(Sample::Overloaded);
            } else if head.verdict.health == Health::Success {
                self.0.learn(Sample::Answered(timeline.latency()));
            }
        }
        let keeps = head.is_open() && !self.0.ends_at_head.load(Relaxed);
        if keeps && self.0.is_half_full() {
            slot.set(self.0.watch());
        }
        keeps
    }

    #[inline(always)]
    fn frame(&self, slot: &mut Slot, _: &mut Timeline) {
        match &slot.0 {
            Stage::Watched(body) => body.note_read(self.0.is_half_full()),
            Stage::AfterFirstFrame => slot.set(self.0.watch()),
            _ => slot.set(Stage::AfterFirstFrame),
        }
    }

    /// A body that is pending waits for the dependency, and not for its reader.
    #[inline(always)]
    fn poll_cancel(&self, slot: &mut Slot, _: &mut Timeline, _: &mut Context<'_>) -> Poll<Error> {
        if let Stage::Watched(body) = &slot.0 {
            body.note_pending();
        }
        Poll::Pending
    }

    #[inline(always)]
    fn end(&self, slot: &mut Slot, timeline: &mut Timeline, end: End) {
        if let Stage::Queued(waiter) = &slot.0 {
            return self.0.leave_queue(waiter.number);
        }
        if matches!(&slot.0, Stage::Watched(body) if !self.0.forget_body(body)) {
            return;
        }
        if let Stage::Sampling = slot.0 {
            match end.health {
                Health::Failure => self.0.learn(Sample::Overloaded),
                Health::Cancelled => self.0.learn(Sample::Abandoned(timeline.latency())),
                _ => {}
            }
        }
        self.0.reporter.gauge(|| Level::SlotsInUse(-1));
        self.0.release();
    }
}
