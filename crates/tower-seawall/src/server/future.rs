//! One request to a server.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use pin_project::pin_project;
use tower_service::Service;

use super::{Respond, Server, ServerBody, ServerLayer};
use crate::{
    BoxError,
    context::{Limits, Mark},
    http::ResponseBody,
    plumbing::{clock::Moment, opaque_debug},
    protocol::{Classify, Inspect},
    timeout::{self, BodyWatch, Idle},
};

/// The future of [`Server`].
#[pin_project]
#[must_use = "futures do nothing unless awaited"]
pub struct ResponseFuture<S, P, Req, F> {
    /// The handler, under the caller's deadline.
    #[pin]
    work: timeout::ResponseFuture<S, P, Req, F>,
    /// The answer to a malformed deadline, in which case the handler is not called.
    refusal: Option<Box<Response<Bytes>>>,
    mark: Mark,
    layer: ServerLayer<P>,
}

opaque_debug!(ResponseFuture<S, P, Req, F>);

impl<S, P, In> ResponseFuture<S, P, Request<In>, S::Future>
where
    S: Service<Request<In>, Error: Into<BoxError> + 'static> + Clone,
    P: Respond + Inspect<Request<In>>,
{
    pub(super) fn new(Server { inner, layer }: &mut Server<S, P>, request: Request<In>) -> Self {
        let (layer, mut mark) = (layer.clone(), Mark::CLEAR);
        let (left, refusal) = match layer.protocol.callers_time(request.headers()) {
            Ok(left) => (left, None),
            // With no time left, the handler is never called.
            Err(header) => (Some(Duration::ZERO), Some(Box::new(layer.protocol.malformed(header)))),
        };
        let (protocol, idle) = (layer.protocol.clone(), Idle::set(None));
        let now = Moment::now();
        let limits = Limits { remote: now + left, ..Limits::NONE };
        let work = {
            let _guard = mark.enter();
            timeout::ResponseFuture::new(inner, request, protocol, limits, idle, None, now)
        };
        Self { work, refusal, mark, layer }
    }
}

impl<S, P, Req, Out> Future for ResponseFuture<S, P, Req, S::Future>
where
    S: Service<Req, Response = Response<Out>, Error: Into<BoxError> + 'static>,
    Out: Body,
    P: Respond + Inspect<Req>,
    P: Classify<Response<Out>, Held<BodyWatch> = Response<ResponseBody<Out, P, BodyWatch>>>,
{
    type Output = Result<Response<ServerBody<Out, P>>, Infallible>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Some(refusal) = this.refusal.take() {
            return Poll::Ready(Ok(refusal.map(ServerBody::own)));
        }
        let poll = {
            let _guard = this.mark.enter();
            this.work.poll(cx)
        };
        let (layer, is_marked) = (&*this.layer, this.mark.is_set());
        // Only an extension can carry a handler's error, or say that a layer gave up.
        let is_plain =
            matches!(&poll, Poll::Ready(Ok(response)) if response.extensions().is_empty());
        Poll::Ready(Ok(match ready!(poll) {
            Ok(response) if is_plain && !is_marked => layer.pass(response),
            outcome => layer.answer(outcome, is_marked),
        }))
    }
}
