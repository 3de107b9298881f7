//! One call against the clock.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use pin_project::pin_project;
use tokio::time::Instant;
use tower_service::Service;

use super::{BodyWatch, Restart, watch::Idle};
use crate::{
    BoxError, Error,
    context::Limits,
    plumbing::{Dispatch, Timer, opaque_debug},
    protocol::{Classify, Inspect},
};

/// The future of [`Timeout`](super::Timeout).
#[pin_project]
#[must_use = "futures do nothing unless awaited"]
pub struct ResponseFuture<S, P, Req, F> {
    #[pin]
    attempt: Dispatch<S, Req, F>,
    /// This layer's own. They are joined with the context's at each poll.
    limits: Limits,
    restart: Option<Arc<Restart>>,
    timer: Timer,
    idle: Idle,
    protocol: P,
}

opaque_debug!(ResponseFuture<S, P, Req, F>);

impl<S, P, Req> ResponseFuture<S, P, Req, S::Future>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Inspect<Req>,
{
    #[inline]
    pub(crate) fn new(
        inner: &mut S,
        request: Req,
        protocol: P,
        limits: Limits,
        idle: Idle,
        restart: Option<Arc<Restart>>,
        now: Instant,
    ) -> Self {
        let joined = limits.joined();
        let attempt = if joined.earliest().is_some_and(|deadline| now >= deadline.at) {
            Dispatch::too_late()
        } else {
            joined.install(|| Dispatch::now(inner, request, &protocol))
        };
        Self { attempt, limits, restart, timer: Timer::default(), idle, protocol }
    }
}

impl<S, P, Req> Future for ResponseFuture<S, P, Req, S::Future>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
    P: Inspect<Req> + Classify<S::Response>,
{
    type Output = Result<P::Held<BodyWatch>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(restart) = this.restart {
            restart.extend(&mut this.limits.head);
        }
        let (protocol, limits) = (&*this.protocol, this.limits.joined());
        if let Poll::Ready(outcome) = limits.install(|| this.attempt.as_mut().poll(cx, protocol)) {
            *this.timer = Timer::default();
            let response = outcome?;
            let watch =
                BodyWatch::new(this.idle.limit(|| protocol.may_be_quiet(&response)), limits.whole);
            return Poll::Ready(Ok(protocol.hold(response, watch)));
        }
        let Some(deadline) = limits.earliest() else { return Poll::Pending };
        ready!(this.timer.poll_until(deadline.at, cx));
        // Dropped in context, so that a breaker inside sees whose limit the call ran to.
        limits.install(|| this.attempt.set(Dispatch::Done));
        Poll::Ready(Err(protocol.explain(deadline.origin.timeout())))
    }
}
