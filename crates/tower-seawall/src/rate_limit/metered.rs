//! The rate limit inside a policy.

use std::{
    sync::Arc,
    task::{Context, Poll},
};

use tower_service::Service;

use super::{ResponseFuture, bucket::Bucket};
use crate::{
    BoxError, Error,
    protocol::{Classify, Inspect},
};

/// A policy has already found this call's bucket and cost, if any.
#[derive(Clone, Debug)]
pub struct Metered<S, P> {
    inner: S,
    protocol: P,
    charge: Option<(Arc<Bucket>, u32)>,
}

impl<S, P> Metered<S, P> {
    pub(crate) fn new(inner: S, protocol: P, charge: Option<(Arc<Bucket>, u32)>) -> Self {
        Self { inner, protocol, charge }
    }
}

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
