//! One request to a server.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll, ready},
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
    /// The handler, under the caller's deadline. It is `None` if the request was refused.
    #[pin]
    work: Option<timeout::ResponseFuture<S, P, Req, F>>,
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
        let (protocol, mut mark) = (&layer.protocol, Mark::CLEAR);
        let (work, refusal) = match protocol.callers_time(request.headers()) {
            Ok(left) => {
                let now = Moment::now();
                let limits = Limits { remote: now + left, ..Limits::NONE };
                let start = || {
                    timeout::ResponseFuture::new(
                        inner,
                        request,
                        protocol.clone(),
                        limits,
                        Idle(Some(Span::UNLIMITED)),
                        None,
                        now,
                    )
                };
                (Some(mark.install(start)), None)
            }
            Err(header) => (None, Some(Box::new(protocol.malformed(header)))),
        };
        Self { work, refusal, mark, layer: layer.clone() }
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
        let Some(work) = this.work.as_pin_mut() else {
            let refusal = this.refusal.take().expect("a response future was polled after it ended");
            return Poll::Ready(Ok(refusal.map(ServerBody::own)));
        };
        let ServerLayer { protocol, signals_give_up, responder } = &*this.layer;
        let custom = |error: &Error| responder.as_ref()?(error);

        let (response, gave_up) = match ready!(this.mark.install(|| work.poll(cx))) {
            Ok(response) => {
                let gave_up = response.extensions().get::<GaveUp>().is_some();
                let replaced = response.extensions().get().and_then(|Cause(error)| custom(error));
                let pass = || response.map(|body| ServerBody::passed(body, protocol.clone()));
                (replaced.map_or_else(pass, |replaced| replaced.map(ServerBody::own)), gave_up)
            }
            Err(error) => {
                log(&error);
                let response = custom(&error).unwrap_or_else(|| protocol.respond(&error));
                (response.map(ServerBody::own), error.gave_up())
            }
        };
        if !(*signals_give_up && (gave_up || this.mark.is_set())) {
            return Poll::Ready(Ok(response));
        }
        let (mut head, body) = response.into_parts();
        protocol.forbid_retry(&mut head);
        Poll::Ready(Ok(Response::from_parts(head, body)))
    }
}
