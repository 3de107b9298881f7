//! Calling an inner service by Tower's rules, from a layer that is always ready.

use std::{
    cell::Cell,
    mem,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use pin_project::pin_project;
use tower_service::Service;

use super::clock::Moment;
use crate::{
    BoxError, Error, ErrorKind,
    context::{self, Limits},
    error::Via,
    protocol::Inspect,
};

thread_local! {
    /// Set by every `Dispatch` that is made, and so by every one of our layers' `call`.
    static REACHED_A_LAYER: Cell<bool> = const { Cell::new(false) };
}

/// One attempt on an inner service: the wait for its readiness, if any, and then its future.
///
/// `F` is always `S::Future`. Here and in every future that holds this, it is a parameter of its own:
/// given a `Service` bound, the compiler cannot prove the future `Send` when the error is a `BoxError`.
#[pin_project(project = Projection, project_replace = Owned)]
#[repr(usize)] // A word for the tag keeps the inner future aligned, so that moving it does not stall.
pub(crate) enum Dispatch<S, Req, F> {
    /// The inner service is another of our layers.
    InLayer(#[pin] F),
    /// The inner service is the user's own code.
    InService(#[pin] F),
    Waiting(S, Req),
    Refused(Error),
    Done,
}

impl<S, Req> Dispatch<S, Req, S::Future>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
{
    /// Calls `service` now if it is ready, which it nearly always is.
    #[inline(always)]
    pub(crate) fn now(service: &mut S, request: Req, protocol: &impl Inspect<Req>) -> Self
    where
        S: Clone,
    {
        match service.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => Self::call(service, request, protocol),
            Poll::Ready(Err(error)) => Self::refused(Error::new(error).unready()),
            Poll::Pending => {
                // The polled instance may hold a place in a queue, so it is the one that waits.
                let fresh = service.clone();
                Self::later(mem::replace(service, fresh), request)
            }
        }
    }

    /// Readies and calls `service` when first polled.
    #[inline(always)]
    pub(crate) fn later(service: S, request: Req) -> Self {
        REACHED_A_LAYER.set(true);
        Self::Waiting(service, request)
    }

    /// Fails with `error` when polled.
    #[inline(always)]
    pub(crate) fn refused(error: Error) -> Self {
        REACHED_A_LAYER.set(true);
        Self::Refused(error)
    }

    #[inline(always)]
    fn call(service: &mut S, mut request: Req, protocol: &impl Inspect<Req>) -> Self {
        let deadline = Limits::current().whole_call();
        if !deadline.is_never() {
            let left = deadline.since(Moment::now());
            if left.is_zero() {
                return Self::too_late();
            }
            if protocol.time_left(&request).is_none_or(|stated| stated > left) {
                protocol.advertise(&mut request, left);
            }
        }
        REACHED_A_LAYER.set(false);
        let future = service.call(request);
        if REACHED_A_LAYER.replace(true) { Self::InLayer(future) } else { Self::InService(future) }
    }

    #[inline(always)]
    pub(crate) fn too_late() -> Self {
        Self::refused(Error::rejection(ErrorKind::Timeout, None))
    }

    /// The error of a call that its layer refused.
    #[cold]
    fn into_refusal(self: Pin<&mut Self>, protocol: &impl Inspect<Req>) -> Error {
        match self.project_replace(Self::Done) {
            Owned::Refused(error) => protocol.explain(error),
            _ => panic!("a response future was polled after it ended"),
        }
    }

    #[inline(always)]
    pub(crate) fn poll<P: Inspect<Req>>(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        protocol: &P,
    ) -> Poll<Result<S::Response, Error>> {
        loop {
            let (future, is_users_code) = match self.as_mut().project() {
                Projection::InLayer(future) => (future, false),
                Projection::InService(future) => (future, true),
                _ => {
                    ready!(self.as_mut().poll_call(cx, protocol))?;
                    continue;
                }
            };
            return Poll::Ready(match ready!(future.poll(cx)) {
                Ok(response) => Ok(response),
                Err(error) => {
                    let via = || if P::is_client::<S>() { Via::Client } else { Via::Service };
                    Err(protocol.explain(Error::from_inner(error, is_users_code.then(via))))
                }
            });
        }
    }

    #[cold]
    fn poll_call(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        protocol: &impl Inspect<Req>,
    ) -> Poll<Result<(), Error>> {
        let Projection::Waiting(service, _) = self.as_mut().project() else {
            return Poll::Ready(Err(self.into_refusal(protocol)));
        };
        ready!(service.poll_ready(cx))
            .map_err(|error| protocol.explain(Error::new(error).unready()))?;
        let next = match self.as_mut().project_replace(Self::Done) {
            Owned::Waiting(..) if context::is_out_of_time() => Self::too_late(),
            Owned::Waiting(mut service, request) => Self::call(&mut service, request, protocol),
            _ => unreachable!("it was waiting a moment ago"),
        };
        self.set(next);
        Poll::Ready(Ok(()))
    }
}
