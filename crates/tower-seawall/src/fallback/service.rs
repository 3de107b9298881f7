//! The fallback service.

use std::task::{Context, Poll};

use tower_service::Service;

use super::{
    Degrade, FallbackLayer, ResponseFuture, future::CallOf, ladder::Ladder, spare::Copying,
};
use crate::{
    BoxError, Error,
    plumbing::{inner_accessors, opaque_debug},
    protocol::Inspect,
};

/// The service of a [`FallbackLayer`].
pub struct Fallback<S, P, L, K = super::WithCopy> {
    pub(super) inner: S,
    pub(super) layer: FallbackLayer<P, L, K>,
}

opaque_debug!(Fallback<S, P, L, K>);
inner_accessors!(Fallback<S, P, L, K>);

impl<S: Clone, P, L, K> Clone for Fallback<S, P, L, K> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: self.layer.clone() }
    }
}

impl<S, P, L, K, Req> Service<Req> for Fallback<S, P, L, K>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Inspect<Req> + Degrade<S::Response>,
    L: Ladder<P, Req, S::Response>,
    K: Copying<P, Req>,
{
    type Response = P::Answer;
    type Error = Error;
    type Future = ResponseFuture<S, Req, S::Future, CallOf<P, L, K, Req, S::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture::new(&mut self.inner, &self.layer.core, request)
    }
}
