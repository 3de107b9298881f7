//! Calling an inner service by Tower's rules, from a layer that is always ready.

use std::{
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
    protocol::Inspect,
};

/// One attempt on an inner service: the wait for its readiness, if any, and then its future.
///
/// `F` is always `S::Future`. Here and in every future that holds this, it is a parameter of its own:
/// given a `Service` bound, the compiler cannot prove the future `Send` when the error is a `BoxError`.
#[pin_project(project = Projection, project_replace = Owned)]
pub(crate) enum Dispatch<S, Req, F> {
    Running(#[pin] F),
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
    pub(crate) fn now(service: &mut S, mut request: Req, protocol: &impl Inspect<Req>) -> Self
    where
        S: Clone,
    {
        // Before readiness, which may reserve something that only a call gives back.
        if !advertise_deadline(&mut request, protocol) {
            return Self::too_late();
        }
        match service.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => Self::call(service, request),
            Poll::Ready(Err(error)) => {
                // By Tower's contract, that instance must not be used again.
                *service = service.clone();
                Self::refused(Error::new(error).unready())
            }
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
        Self::Waiting(service, request)
    }

    /// Fails with `error` when polled.
    #[inline(always)]
    pub(crate) fn refused(error: Error) -> Self {
        Self::Refused(error)
    }

    #[inline(always)]
    fn call(service: &mut S, request: Req) -> Self {
        Self::Running(service.call(request))
    }

    #[inline(always)]
    pub(crate) fn too_late() -> Self {
        Self::refused(Error::rejection(ErrorKind::Timeout, None))
    }

    pub(crate) fn is_done(&self) -> bool {
        matches!(self, Self::Done)
    }

    #[inline(always)]
    pub(crate) fn poll<P: Inspect<Req>>(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        protocol: &P,
    ) -> Poll<Result<S::Response, Error>> {
        if !matches!(*self, Self::Running(..)) {
            ready!(self.as_mut().poll_call(cx, protocol))?;
        }
        let Projection::Running(future) = self.project() else {
            unreachable!("it has been called")
        };
        future.poll(cx).map_err(|error| protocol.explain(Error::from_service::<S>(error)))
    }

    /// Is ready once the service has been called, or the call has been refused.
    #[cold]
    fn poll_call(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        protocol: &impl Inspect<Req>,
    ) -> Poll<Result<(), Error>> {
        if let Projection::Waiting(service, _) = self.as_mut().project() {
            ready!(service.poll_ready(cx))
                .map_err(|error| protocol.explain(Error::new(error).unready()))?;
        }
        let (mut service, mut request) = match self.as_mut().project_replace(Self::Done) {
            Owned::Waiting(service, request) => (service, request),
            Owned::Refused(error) => return Poll::Ready(Err(protocol.explain(error))),
            Owned::Running(..) | Owned::Done => {
                panic!("a response future was polled after it ended")
            }
        };
        if context::is_out_of_time() || !advertise_deadline(&mut request, protocol) {
            return Poll::Ready(Err(protocol.explain(Error::rejection(ErrorKind::Timeout, None))));
        }
        self.set(Self::call(&mut service, request));
        Poll::Ready(Ok(()))
    }
}

/// Writes the whole-call deadline into the request, if there is one. Says whether any time is left.
#[inline(always)]
fn advertise_deadline<Req>(request: &mut Req, protocol: &impl Inspect<Req>) -> bool {
    let deadline = Limits::current().whole_call();
    if deadline.is_never() {
        return true;
    }
    let left = deadline.since(Moment::now());
    if protocol.time_left(request).is_none_or(|stated| stated > left) {
        protocol.advertise(request, left);
    }
    !left.is_zero()
}
