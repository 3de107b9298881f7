//! The hedge service.

use std::task::{Context, Poll};

use tower_service::Service;

use super::{ResponseFuture, layer::Core};
use crate::{
    BoxError, Error, OnError,
    plumbing::{Shared, inner_accessors},
    protocol::{Classify, Repeat},
};

/// The service of a [`HedgeLayer`](super::HedgeLayer).
#[derive(Clone, Debug)]
pub struct Hedge<S, P = OnError> {
    pub(super) inner: S,
    pub(super) protocol: P,
    /// `None` in a policy that does not hedge.
    pub(super) core: Option<Shared<Core>>,
}

inner_accessors!(Hedge<S, P>);

#[cfg(feature = "policy")]
impl<S, P> Hedge<S, P> {
    pub(crate) fn with(layer: Option<&super::HedgeLayer>, inner: S, protocol: P) -> Self {
        Self { inner, protocol, core: layer.map(|layer| layer.core.clone()) }
    }
}

impl<S, P, Req> Service<Req> for Hedge<S, P>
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

    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture::new(self, request)
    }
}
