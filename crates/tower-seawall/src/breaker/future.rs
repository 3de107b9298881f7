//! One call through the breaker.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use pin_project::pin_project;
use tower_service::Service;

use super::{CircuitBreaker, Permit};
use crate::{
    BoxError, Error, Verdict,
    context::Stated,
    plumbing::{Dispatch, opaque_debug},
    protocol::{Classify, Inspect},
};

/// The future of [`CircuitBreaker`].
#[pin_project]
#[must_use = "futures do nothing unless awaited"]
pub struct ResponseFuture<S, P, Req, F> {
    #[pin]
    attempt: Dispatch<S, Req, F>,
    permit: Permit,
    protocol: P,
}

opaque_debug!(ResponseFuture<S, P, Req, F>);

impl<S, P, Req> ResponseFuture<S, P, Req, S::Future>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Inspect<Req>,
{
    #[inline(always)]
    pub(super) fn new(
        CircuitBreaker { inner, layer }: &mut CircuitBreaker<S, P>,
        request: Req,
    ) -> Self {
        let protocol = layer.protocol.clone();
        match layer.circuit.admit() {
            Ok(ticket) => {
                let mut permit =
                    Permit::new(&layer.circuit, ticket, Stated::by(&request, &protocol));
                let (progress, _scope) = permit.enter();
                let attempt = Dispatch::now(inner, request, &protocol);
                permit.leave(progress);
                Self { attempt, permit, protocol }
            }
            Err(rejection) => {
                Self { attempt: Dispatch::refused(rejection), permit: Permit::void(), protocol }
            }
        }
    }
}

impl<S, P, Req> Future for ResponseFuture<S, P, Req, S::Future>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
    P: Inspect<Req> + Classify<S::Response>,
{
    type Output = Result<P::Held<Permit>, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let protocol = &*this.protocol;
        let permit = this.permit;
        let (progress, _scope) = permit.enter();
        let mut poll = this.attempt.poll(cx, protocol);
        permit.leave(progress);
        let hold = match &mut poll {
            Poll::Pending => return Poll::Pending,
            Poll::Ready(Ok(response)) => {
                permit.head(|| protocol.classify(Ok(response)).health);
                protocol.settle_at_head(response, permit.take())
            }
            Poll::Ready(Err(error)) => {
                let health = Verdict::of(Err(error), |outcome| protocol.classify(outcome)).health;
                permit.fail(error, health);
                None
            }
        };
        poll.map_ok(|response| protocol.carry(response, hold))
    }
}
