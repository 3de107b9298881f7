//! The timeout service.

use std::task::{Context, Poll};

use tower_service::Service;

use super::{TimeoutGate, TimeoutLayer};
use crate::{
    BoxError, Error, OnError, Standard,
    attempt::{Attempt, Permit, ResponseFuture, Timeline},
    closure::Extract,
    plumbing::inner_accessors,
    protocol::{Classify, Inspect},
};

/// The service of a [`TimeoutLayer`].
#[derive(Clone, Debug)]
pub struct Timeout<S, P = OnError, F = Standard> {
    pub(super) inner: S,
    pub(super) layer: TimeoutLayer<P, F>,
}

inner_accessors!(Timeout<S, P, F>);

impl<S, P, F, Req> Service<Req> for Timeout<S, P, F>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Inspect<Req> + Classify<S::Response>,
    F: Extract<Req, Option<std::time::Duration>>,
{
    type Response = P::Held<Permit<TimeoutGate>>;
    type Error = Error;
    type Future = ResponseFuture<S, P, Req, S::Future, TimeoutGate>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        let TimeoutLayer { protocol, limit, per_request, idle, deadline } = &self.layer;
        let gate = TimeoutGate {
            attempt: per_request.extract(&request).flatten().map_or(*limit, Into::into),
            idle: idle.for_request(protocol.own_timeout(&request)),
            upload: None,
        };
        let mut timeline = Timeline::of(&request, protocol);
        timeline.limit(*deadline);
        let attempt = Attempt::through(gate, timeline, &mut self.inner, request, protocol);
        ResponseFuture { attempt, protocol: protocol.clone() }
    }
}
