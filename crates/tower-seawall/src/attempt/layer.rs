//! A gate as a layer.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use pin_project::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::{Attempt, Gate, Permit, Timeline, path_of};
use crate::{
    BoxError, Error, Verdict,
    plumbing::{inner_accessors, opaque_debug},
    protocol::{Classify, Inspect},
};

/// Passes each call through a [`Gate`]. See the [module's docs](super).
#[derive(Clone, Debug)]
pub struct GateLayer<P, G> {
    protocol: P,
    gate: G,
}

impl<P, G: Gate> GateLayer<P, G> {
    /// The [protocol](crate::protocol) judges the outcomes that `gate` hears of.
    pub fn new(protocol: P, gate: G) -> Self {
        Self { protocol, gate }
    }
}

impl<S, P: Clone, G: Clone> Layer<S> for GateLayer<P, G> {
    type Service = Gated<S, P, G>;

    fn layer(&self, inner: S) -> Self::Service {
        Gated { inner, protocol: self.protocol.clone(), gate: self.gate.clone() }
    }
}

/// The service of a [`GateLayer`], a breaker or a bulkhead.
#[derive(Debug)]
pub struct Gated<S, P, G> {
    pub(crate) inner: S,
    pub(crate) protocol: P,
    pub(crate) gate: G,
}

inner_accessors!(Gated<S, P, G>);

impl<S: Clone, P: Clone, G: Clone> Clone for Gated<S, P, G> {
    #[inline(always)]
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), protocol: self.protocol.clone(), gate: self.gate.clone() }
    }
}

impl<S, P, G, Req> Service<Req> for Gated<S, P, G>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Inspect<Req> + Classify<S::Response>,
    G: Gate + Clone + Send + Sync + Unpin + 'static,
{
    type Response = P::Held<Permit<G>>;
    type Error = Error;
    type Future = ResponseFuture<S, P, Req, S::Future, G>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        let Self { inner, protocol, gate } = self;
        let mut timeline = Timeline::of(&request, protocol);
        let attempt = match gate.admit(path_of(&request, protocol), &mut timeline) {
            Ok(ticket) => Attempt::start(
                inner,
                request,
                protocol,
                Permit::new(Some(gate.clone()), Some(ticket), timeline),
            ),
            Err(rejection) => Attempt::refused(rejection),
        };
        ResponseFuture { attempt, protocol: protocol.clone() }
    }
}

/// The future of one attempt through a gate.
#[pin_project]
#[must_use = "futures do nothing unless awaited"]
pub struct ResponseFuture<S, P, Req, F, G: Gate> {
    #[pin]
    pub(crate) attempt: Attempt<S, Req, F, G>,
    pub(crate) protocol: P,
}

opaque_debug!(ResponseFuture<S, P, Req, F, G> where G: Gate);

impl<S, P, Req, G: Gate> ResponseFuture<S, P, Req, S::Future, G>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
    P: Inspect<Req> + Classify<S::Response>,
{
    /// Polls the attempt, and tells the gate its outcome. A response is moved only once, by `finish`.
    #[inline(always)]
    pub(crate) fn poll_with<T>(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        finish: impl FnOnce(S::Response, &P, &mut Permit<G>) -> T,
    ) -> Poll<Result<T, Error>> {
        let mut this = self.project();
        let protocol = &*this.protocol;
        let mut poll = this.attempt.as_mut().poll(cx, protocol);
        let (Poll::Ready(outcome), permit) = (&mut poll, this.attempt.permit()) else {
            return Poll::Pending;
        };
        let verdict = Verdict::of(outcome.as_ref(), |outcome| protocol.classify(outcome));
        permit.head(outcome, &verdict, protocol);
        poll.map_ok(|response| finish(response, protocol, permit))
    }
}

impl<S, P, Req, G> Future for ResponseFuture<S, P, Req, S::Future, G>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
    P: Inspect<Req> + Classify<S::Response>,
    G: Gate + Send + Sync + Unpin + 'static,
{
    type Output = Result<P::Held<Permit<G>>, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_with(cx, |response, protocol, permit| protocol.carry(response, permit.take()))
    }
}
