//! The rate limit service.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use tower_service::Service;

use super::{RateLimitLayer, ResponseFuture, bucket::Bucket, layer::Cost};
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

/// The rate limit inside a policy, which has already found one call's bucket and cost, if any.
#[cfg(feature = "policy")]
#[derive(Clone, Debug)]
pub struct Metered<S, P> {
    inner: S,
    protocol: P,
    charge: Option<(Arc<Bucket>, u32)>,
}

#[cfg(feature = "policy")]
impl<S, P> Metered<S, P> {
    pub(crate) fn new(inner: S, protocol: P, charge: Option<(Arc<Bucket>, u32)>) -> Self {
        Self { inner, protocol, charge }
    }
}

#[cfg(feature = "policy")]
impl<S, P, Req> Service<Req> for Metered<S, P>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Inspect<Req> + Classify<S::Response>,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S, P, Req, S::Future>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let charge = self.charge.as_ref().map(|(bucket, cost)| (bucket, *cost));
        ResponseFuture::new(&mut self.inner, request, &self.protocol, charge)
    }
}
