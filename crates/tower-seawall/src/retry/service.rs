//! The retry service.

use std::task::{Context, Poll};

use tower_service::Service;

use super::{ResponseFuture, RetryLayer, future::FutureOf};
use crate::{
    BoxError, Error, OnError,
    plumbing::inner_accessors,
    protocol::{Classify, Repeat},
};

/// The service of a [`RetryLayer`].
#[derive(Clone, Debug)]
pub struct Retry<S, P = OnError> {
    pub(super) inner: S,
    pub(super) layer: RetryLayer<P>,
}

inner_accessors!(Retry<S, P>);

impl<S, P, Req> Service<Req> for Retry<S, P>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Repeat<Req> + Classify<S::Response>,
{
    type Response = S::Response;
    type Error = Error;
    type Future = FutureOf<S, P, Req>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture::new(self.clone(), request)
    }
}

/// A call that uses up its service, which saves the retry from cloning it.
#[cfg(feature = "policy")]
pub trait CallOnce<Req>: Service<Req> {
    /// Makes the call.
    fn call_once(self, request: Req) -> Self::Future;
}

#[cfg(feature = "policy")]
impl<S, P, Req> CallOnce<Req> for Retry<S, P>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Repeat<Req> + Classify<S::Response>,
{
    #[inline(always)]
    fn call_once(self, request: Req) -> Self::Future {
        ResponseFuture::new(self, request)
    }
}
