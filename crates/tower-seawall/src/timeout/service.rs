//! The timeout service.

use std::task::{Context, Poll};

use tower_service::Service;

use super::{BodyWatch, ResponseFuture, TimeoutLayer, layer::PerRequest};
use crate::{
    BoxError, Error, OnError, Standard,
    context::Limits,
    plumbing::{
        clock::{self, Span},
        inner_accessors,
    },
    protocol::{Classify, Inspect},
};

/// The service of a [`TimeoutLayer`].
#[derive(Clone, Debug)]
pub struct Timeout<S, P = OnError, F = Standard> {
    pub(super) inner: S,
    pub(super) layer: TimeoutLayer<P, F>,
}

inner_accessors!(Timeout<S, P, F>);

impl<S, P, F, Req> Service<Req> for Timeout<S, P, F>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Inspect<Req> + Classify<S::Response>,
    F: PerRequest<Req>,
{
    type Response = P::Held<BodyWatch>;
    type Error = Error;
    type Future = ResponseFuture<S, P, Req, S::Future>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        let TimeoutLayer { protocol, limit, per_request, idle, deadline, upload } = &self.layer;
        let now = clock::take();
        let limits = Limits {
            head: now + per_request.limit(&request).map_or(*limit, Span::from),
            whole: now + Span::from(protocol.time_left(&request)).min(*deadline),
            ..Limits::NONE
        };
        let idle = idle.for_request(protocol.own_timeout(&request));
        ResponseFuture::new(
            &mut self.inner,
            request,
            protocol.clone(),
            limits,
            idle,
            upload.clone(),
            now,
        )
    }
}
