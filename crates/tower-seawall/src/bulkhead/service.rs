//! The bulkhead service.

use std::task::{Context, Poll};

use tower_service::Service;

use super::{BulkheadLayer, ResponseFuture, Slot};
use crate::{
    BoxError, Error, OnError,
    plumbing::inner_accessors,
    protocol::{Classify, Inspect},
};

/// The service of a [`BulkheadLayer`].
#[derive(Clone, Debug)]
pub struct Bulkhead<S, P = OnError> {
    pub(super) inner: S,
    pub(super) layer: BulkheadLayer<P>,
}

inner_accessors!(Bulkhead<S, P>);

impl<S, P, Req> Service<Req> for Bulkhead<S, P>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Inspect<Req> + Classify<S::Response>,
{
    type Response = P::Held<Slot>;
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
