//! The faulty service.

use std::task::{Context, Poll};

use tower_service::Service;

use super::{FaultLayer, ResponseFuture};
use crate::{BoxError, Error, plumbing::inner_accessors};

/// The service of a [`FaultLayer`].
#[derive(Clone, Debug)]
pub struct Faulty<S> {
    pub(super) inner: S,
    pub(super) layer: FaultLayer,
}

inner_accessors!(Faulty<S>);

impl<S, Req> Service<Req> for Faulty<S>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S, Req, S::Future>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        ResponseFuture::new(self, request)
    }
}
