//! The retry service.

use std::{
    fmt,
    task::{Context, Poll},
};

use tower_service::Service;

use super::{ResponseFuture, standby::Supply};
#[cfg(feature = "policy")]
use super::{RetryLayer, standby::Standby};
use crate::{
    BoxError, Error, OnError,
    protocol::{Classify, Repeat},
};

/// The service of a [`RetryLayer`](super::RetryLayer).
pub struct Retry<S, P = OnError> {
    pub(super) inner: S,
    pub(super) protocol: P,
    pub(super) supply: Supply<S>,
}

impl<S, P> Retry<S, P> {
    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The inner service, mutably.
    pub fn get_mut(&mut self) -> &mut S {
        // Or retries would go to a clone from before the change.
        self.supply = Supply::new(self.supply.core().clone());
        &mut self.inner
    }

    /// Gives back the inner service.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S: Clone, P: Clone> Clone for Retry<S, P> {
    #[inline]
    fn clone(&self) -> Self {
        let Self { inner, protocol, supply } = self;
        Self { inner: inner.clone(), protocol: protocol.clone(), supply: supply.for_a_clone(inner) }
    }
}

impl<S: fmt::Debug, P: fmt::Debug> fmt::Debug for Retry<S, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Retry")
            .field("inner", &self.inner)
            .field("protocol", &self.protocol)
            .field("plan", &self.supply.core().plan)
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
        let standby = self.supply.for_a_call(&self.inner);
        ResponseFuture::new(Some(&mut self.inner), standby, self.protocol.clone(), request)
    }
}

/// A call that uses up its inner service, which saves the retry from cloning it.
#[cfg(feature = "policy")]
pub trait CallOnce<S, P, Req>: Service<Req> {
    /// Makes the call with the settings and budget of `layer`.
    fn call_once(layer: &RetryLayer, inner: S, protocol: P, request: Req) -> Self::Future;
}

#[cfg(feature = "policy")]
impl<S, P, Req> CallOnce<S, P, Req> for Retry<S, P>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Repeat<Req> + Classify<S::Response>,
{
    #[inline(always)]
    fn call_once(layer: &RetryLayer, inner: S, protocol: P, request: Req) -> Self::Future {
        ResponseFuture::new(None, Standby::Own(inner, layer.core.clone()), protocol, request)
    }
}
