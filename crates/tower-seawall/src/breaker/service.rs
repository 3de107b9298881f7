//! The breaker service.

use std::task::{Context, Poll};

use tower_service::Service;

use super::{CircuitBreakerLayer, Permit, ResponseFuture};
use crate::{
    BoxError, Error, OnError,
    plumbing::inner_accessors,
    protocol::{Classify, Inspect},
};

/// The service of a [`CircuitBreakerLayer`].
#[derive(Clone, Debug)]
pub struct CircuitBreaker<S, P = OnError> {
    pub(super) inner: S,
    pub(super) layer: CircuitBreakerLayer<P>,
}

inner_accessors!(CircuitBreaker<S, P>);

impl<S, P, Req> Service<Req> for CircuitBreaker<S, P>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Inspect<Req> + Classify<S::Response>,
{
    type Response = P::Held<Permit>;
    type Error = Error;
    type Future = ResponseFuture<S, P, Req, S::Future>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture::new(self, request)
    }
}
