//! One call through the bulkhead.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project::pin_project;
use tower_service::Service;

use super::{
    Bulkhead, Slot,
    slots::{Admission, Place, Slots},
};
use crate::{
    BoxError, Error, ErrorKind, Verdict,
    context::Stated,
    plumbing::{Dispatch, Timer, clock::Moment, opaque_debug},
    protocol::{Classify, Inspect},
};

/// The future of [`Bulkhead`].
#[pin_project]
#[must_use = "futures do nothing unless awaited"]
pub struct ResponseFuture<S, P, Req, F> {
    #[pin]
    attempt: Dispatch<S, Req, F>,
    slot: Option<Slot>,
    /// Boxed, so that a call that does not wait does not carry its size.
    waiter: Option<Box<Waiter>>,
    protocol: P,
}

opaque_debug!(ResponseFuture<S, P, Req, F>);

struct Waiter {
    place: Place,
    timer: Timer,
    until: Moment,
    /// The request's own deadline, which the wait eats into.
    stated: Stated,
}

impl Waiter {
    fn poll_slot(&mut self, cx: &mut Context<'_>) -> Poll<Result<Slot, Error>> {
        if let Poll::Ready(slot) = self.place.poll_slot(cx) {
            return Poll::Ready(Ok(slot));
        }
        let deadline = self.stated.joined().earliest();
        ready!(self.timer.poll_until(self.until.min(deadline), cx));
        let kind = if deadline < self.until { ErrorKind::Timeout } else { ErrorKind::BulkheadFull };
        Poll::Ready(Err(self.place.slots().reject(kind)))
    }
}

impl<S, P, Req> ResponseFuture<S, P, Req, S::Future>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Inspect<Req>,
{
    #[inline(always)]
    pub(super) fn new(Bulkhead { inner, layer }: &mut Bulkhead<S, P>, request: Req) -> Self {
        let protocol = layer.protocol.clone();
        let (attempt, slot, waiter) = match Slots::admit(&layer.slots) {
            Admission::Now(slot) => (Dispatch::now(inner, request, &protocol), Some(slot), None),
            Admission::Queued(place, max_wait) => {
                let stated = Stated::by(&request, &protocol);
                let waiter = Waiter {
                    place,
                    timer: Timer::default(),
                    until: Moment::now() + max_wait,
                    stated,
                };
                (Dispatch::later(inner.clone(), request), None, Some(Box::new(waiter)))
            }
            Admission::Full => {
                (Dispatch::refused(layer.slots.reject(ErrorKind::BulkheadFull)), None, None)
            }
        };
        Self { attempt, slot, waiter, protocol }
    }
}

impl<S, P, Req> Future for ResponseFuture<S, P, Req, S::Future>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
    P: Inspect<Req> + Classify<S::Response>,
{
    type Output = Result<P::Held<Slot>, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let protocol = &*this.protocol;
        if let (Some(waiter), None) = (&mut this.waiter, &this.slot) {
            match ready!(waiter.poll_slot(cx)) {
                Ok(slot) => (*this.slot, waiter.timer) = (Some(slot), Timer::default()),
                Err(rejection) => {
                    *this.waiter = None;
                    this.attempt.set(Dispatch::refused(rejection));
                }
            }
        }
        let stated = this.waiter.as_ref().map_or(Stated::NONE, |waiter| waiter.stated);
        let _scope = stated.enter();
        let poll = this.attempt.poll(cx, protocol);
        let hold = match &poll {
            Poll::Pending => return Poll::Pending,
            Poll::Ready(Ok(response)) => {
                let mut slot = this.slot.take().expect("the call was admitted");
                slot.head(|| protocol.classify(Ok(response)));
                protocol.settle_at_head(response, slot)
            }
            Poll::Ready(Err(error)) => {
                if let Some(mut slot) = this.slot.take() {
                    slot.head(|| Verdict::of(Err(error), |outcome| protocol.classify(outcome)));
                }
                None
            }
        };
        poll.map_ok(|response| protocol.carry(response, hold))
    }
}
