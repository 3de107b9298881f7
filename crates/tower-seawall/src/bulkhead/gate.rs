//! The bulkhead as a gate.

use std::task::{Context, Poll, ready};

use super::{slots::Slots, tally::Sample};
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
pub struct Slot {
    /// Boxed, so that a call that does not wait does not carry its size.
    waiter: Option<Box<Waiter>>,
    /// An adaptive limit has yet to hear how the attempt went.
    is_sampled: bool,
}

#[derive(Debug)]
struct Waiter {
    number: u64,
    until: Moment,
    timer: QueueTimer,
}

impl BulkheadGate {
    #[cold]
    fn enqueue(&self) -> Result<Box<Waiter>, Error> {
        let full = || self.0.reject(ErrorKind::BulkheadFull);
        let (number, max_wait) = self.0.enqueue().ok_or_else(full)?;
        Ok(Box::new(Waiter {
            number,
            until: Moment::now() + max_wait,
            timer: QueueTimer::default(),
        }))
    }

    #[cold]
    fn poll_turn(
        &self,
        slot: &mut Slot,
        latest: Moment,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        let Waiter { number, until, timer } = &mut **slot.waiter.as_mut().expect("it is waiting");
        if self.0.poll_turn(*number, cx).is_ready() {
            slot.waiter = None;
            return Poll::Ready(Ok(()));
        }
        ready!(timer.poll_until(latest.min(*until), cx));
        let kind = if latest < *until { ErrorKind::Timeout } else { ErrorKind::BulkheadFull };
        Poll::Ready(Err(self.0.reject(kind)))
    }
}

impl Gate for BulkheadGate {
    type Ticket = Slot;

    #[inline]
    fn admit(&self, timeline: &mut Timeline) -> Result<Slot, Error> {
        let waiter = if self.0.take() { None } else { Some(self.enqueue()?) };
        let is_sampled = self.0.adaptive.is_on();
        if is_sampled {
            timeline.start_timing();
        }
        Ok(Slot { waiter, is_sampled })
    }

    #[inline]
    fn poll_admitted(
        &self,
        slot: &mut Slot,
        timeline: &mut Timeline,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        match slot.waiter {
            Some(_) => self.poll_turn(slot, timeline.latest(), cx),
            None => Poll::Ready(Ok(())),
        }
    }

    #[inline]
    fn head(&self, slot: &mut Slot, timeline: &mut Timeline, head: &mut Head<'_>) -> bool {
        if std::mem::take(&mut slot.is_sampled) {
            if head.verdict.resend != Resend::Never {
                self.0.learn(Sample::Overloaded);
            } else if head.verdict.health == Health::Success {
                self.0.learn(Sample::Answered(timeline.latency()));
            }
        }
        head.is_open() && !self.0.ends_at_head.load(Relaxed)
    }

    #[inline]
    fn end(&self, slot: Slot, _: &mut Timeline, end: End) {
        if let Some(waiter) = slot.waiter {
            return self.0.leave_queue(waiter.number);
        }
        if slot.is_sampled && end.health == Health::Failure {
            self.0.learn(Sample::Overloaded);
        }
        self.0.reporter.gauge(|| Level::SlotsInUse(-1));
        self.0.release();
    }
}
