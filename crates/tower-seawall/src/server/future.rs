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

use super::{
    Respond, Server, ServerBody, ServerLayer,
    respond::{Cause, log},
};
use crate::{
    BoxError, Error,
    context::{Limits, Mark},
    http::{GaveUp, ResponseBody},
    plumbing::{
        clock::{Moment, Span},
        opaque_debug,
    },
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
            Err(header) => (Some(Duration::ZERO), Some(Box::new(layer.protocol.malformed(header)))),
        };
        let (protocol, idle) = (layer.protocol.clone(), Idle(Some(Span::UNLIMITED)));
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
        let is_plain =
            matches!(&poll, Poll::Ready(Ok(response)) if response.extensions().is_empty());
        Poll::Ready(Ok(match ready!(poll) {
            Ok(response) if is_plain && !is_marked => layer.pass(response),
            outcome => layer.answer(outcome, is_marked),
        }))
    }
}

type Handled<B, P> = Response<ResponseBody<B, P, BodyWatch>>;

impl<P: Respond> ServerLayer<P> {
    #[inline(always)]
    fn pass<B>(&self, response: Handled<B, P>) -> Response<ServerBody<B, P>> {
        response.map(ServerBody::passed)
    }

    /// The response to an outcome that may be a failure, or need to say "do not retry".
    fn answer<B>(
        &self,
        outcome: Result<Handled<B, P>, Error>,
        is_marked: bool,
    ) -> Response<ServerBody<B, P>> {
        let custom = |error: &Error| self.responder.as_ref()?(error);
        let (response, gave_up) = match outcome {
            Ok(response) => {
                let gave_up = response.extensions().get::<GaveUp>().is_some();
                match response.extensions().get().and_then(|Cause(error)| custom(error)) {
                    Some(replaced) => (replaced.map(ServerBody::own), gave_up),
                    None => (self.pass(response), gave_up),
                }
            }
            Err(error) => {
                log(&error);
                let response = custom(&error).unwrap_or_else(|| self.protocol.respond(&error));
                (response.map(ServerBody::own), error.gave_up())
            }
        };
        let (mut head, body) = response.into_parts();
        if self.signals_give_up && (gave_up || is_marked) {
            self.protocol.forbid_retry(&mut head);
        }
        Response::from_parts(head, body)
    }
}
