//! One call against the clock.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use pin_project::pin_project;
use tower_service::Service;

use super::{BodyWatch, Upload, watch::Idle};
use crate::{
    BoxError, Error,
    context::{Limits, Origin},
    plumbing::{Dispatch, Timer, clock::Moment, opaque_debug},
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
    upload: Option<Arc<Upload>>,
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
    #[inline(always)]
    pub(crate) fn new(
        inner: &mut S,
        request: Req,
        protocol: P,
        limits: Limits,
        idle: Idle,
        upload: Option<Arc<Upload>>,
        now: Moment,
    ) -> Self {
        let joined = limits.joined();
        let attempt = if now >= joined.earliest() {
            Dispatch::too_late()
        } else {
            let _scope = joined.enter();
            Dispatch::now(inner, request, &protocol)
        };
        Self { attempt, limits, upload, timer: Timer::default(), idle, protocol }
    }
}

impl<S, P, Req> Future for ResponseFuture<S, P, Req, S::Future>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
    P: Inspect<Req> + Classify<S::Response>,
{
    type Output = Result<P::Held<BodyWatch>, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some(upload) = this.upload {
            this.limits.head = upload.extend_attempt(this.limits.head);
        }
        let (protocol, limits) = (&*this.protocol, this.limits.joined());
        let _scope = limits.enter();
        let poll = this.attempt.as_mut().poll(cx, protocol);
        if poll.is_ready() {
            let mut hold = None;
            if let Poll::Ready(Ok(response)) = &poll {
                let idle = this.idle.limit(|| protocol.may_be_quiet(response));
                hold = protocol.settle_at_head(response, BodyWatch::new(idle, limits));
            }
            return poll.map_ok(|response| protocol.carry(response, hold));
        }
        ready!(this.timer.poll_until(limits.earliest(), cx));
        // Dropped in context, so that a breaker inside sees whose limit the call ran to.
        this.attempt.set(Dispatch::Done);
        // Or callers who stall their uploads could trip the breaker of a healthy dependency.
        let is_callers_fault =
            this.upload.as_deref().is_some_and(Upload::is_waiting_for_the_caller);
        let origin = if is_callers_fault { Origin::Remote } else { limits.origin() };
        Poll::Ready(Err(protocol.explain(origin.timeout())))
    }
}
