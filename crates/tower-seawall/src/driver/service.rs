//! The service of the retry and hedge layers.

use std::{
    convert::Infallible,
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use pin_project::pin_project;
use tower_service::Service;

use super::{
    Call, Core,
    spare::{SpareService, SpareSource},
};
use crate::{
    BoxError, Error, OnError,
    attempt::{Attempt, Permit, Timeline},
    plumbing::{Shared, opaque_debug},
    protocol::{Classify, Repeat},
};

/// The service of a [`RetryLayer`](crate::RetryLayer) or a [`HedgeLayer`](crate::HedgeLayer).
pub struct Retry<S, P = OnError> {
    inner: S,
    protocol: P,
    spares: SpareSource<S>,
}

impl<S, P> Retry<S, P> {
    pub(crate) fn new(inner: S, protocol: P, core: Shared<Core>) -> Self {
        Self { inner, protocol, spares: SpareSource::new(core) }
    }

    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The inner service, mutably.
    pub fn get_mut(&mut self) -> &mut S {
        // Or retries would go to a clone from before the change.
        self.spares = SpareSource::new(self.spares.core().clone());
        &mut self.inner
    }

    /// Gives back the inner service.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S: Clone, P: Clone> Clone for Retry<S, P> {
    #[inline(always)]
    fn clone(&self) -> Self {
        let Self { inner, protocol, spares } = self;
        Self { inner: inner.clone(), protocol: protocol.clone(), spares: spares.for_a_clone(inner) }
    }
}

impl<S: fmt::Debug, P: fmt::Debug> fmt::Debug for Retry<S, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Retry")
            .field("inner", &self.inner)
            .field("protocol", &self.protocol)
            .field("plan", &self.spares.core().plan)
            .finish_non_exhaustive()
    }
}

impl<S, P, Req> Service<Req> for Retry<S, P>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Repeat<Req> + Classify<S::Response>,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S, P, Req, S::Future, P::Spare, S::Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        let Self { inner, protocol, spares } = self;
        let (spare, timeline) = (spares.for_a_call(inner), Timeline::of(&request, protocol));
        ResponseFuture(Call::new(
            spare,
            None,
            protocol.clone(),
            request,
            timeline,
            #[inline(always)]
            |_, request, protocol, start| {
                let timeline = timeline.started_at(start);
                Attempt::start(inner, request, protocol, Permit::new(None, None, timeline))
            },
        ))
    }
}

/// The future of [`Retry`].
#[pin_project]
#[must_use = "futures do nothing unless awaited"]
pub struct ResponseFuture<S, P, Req, F, Spare, Res>(
    #[pin] Call<SpareService<S>, S, P, Req, F, Infallible, Spare, Res>,
);

opaque_debug!(ResponseFuture<S, P, Req, F, Spare, Res>);

impl<S, P, Req> Future for ResponseFuture<S, P, Req, S::Future, P::Spare, S::Response>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Repeat<Req> + Classify<S::Response>,
{
    type Output = Result<S::Response, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().0.poll(cx)
    }
}
