//! The rate limit service.

use std::task::{Context, Poll};

use tower_service::Service;

use super::{RateLimitLayer, ResponseFuture, layer::Cost};
use crate::{
    BoxError, Error, OnError, Standard,
    plumbing::{
        inner_accessors,
        keyed::{Key, KeyBy},
    },
    protocol::{Classify, Inspect},
};

/// The service of a [`RateLimitLayer`].
#[derive(Clone, Debug)]
pub struct RateLimit<S, P = OnError, W = Standard, K = Standard> {
    pub(super) inner: S,
    pub(super) layer: RateLimitLayer<P, W, K>,
}

inner_accessors!(RateLimit<S, P, W, K>);

impl<S, P, W, K, Req> Service<Req> for RateLimit<S, P, W, K>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Inspect<Req> + Classify<S::Response>,
    W: Cost<Req>,
    K: KeyBy<Req>,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S, P, Req, S::Future>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let RateLimitLayer { protocol, cost, key, buckets } = &self.layer;
        let own = |key| buckets.keyed.get(Key(key, None), &buckets.keyed.guard()).into_owned();
        let keyed = key.key(&request).map(own);
        let charge = (keyed.as_ref().unwrap_or(&buckets.unkeyed), cost.of(&request));
        ResponseFuture::new(&mut self.inner, request, protocol, Some(charge))
    }
}
