//! The timeout service.

use std::task::{Context, Poll};

use tower_service::Service;

use super::{BodyWatch, ResponseFuture, TimeoutLayer, layer::PerRequest};
use crate::{
    BoxError, Error, OnError, Standard,
    context::{Deadline, Limits},
    plumbing::{after, clock, inner_accessors},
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

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let TimeoutLayer { protocol, limit, per_request, idle, deadline, restart } = &self.layer;
        let now = clock::take();
        let whole = [protocol.time_left(&request), *deadline].into_iter().flatten().min();
        let limits = Limits {
            head: Some(after(now, per_request.limit(&request).unwrap_or(*limit))),
            whole: whole.map(|left| Deadline::local(after(now, left))),
        };
        ResponseFuture::new(
            &mut self.inner,
            request,
            protocol.clone(),
            limits,
            *idle,
            restart.clone(),
            now,
        )
    }
}
