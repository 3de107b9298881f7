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

use super::{Respond, Server, ServerBody, ServerLayer, body::Timed};
use crate::{
    BoxError,
    attempt::{self, Attempt, Permit, Timeline},
    clock::{Moment, Span},
    context::{Deadlines, Signal, Signals},
    plumbing::opaque_debug,
    protocol::{Classify, Inspect},
    timeout::{Idle, TimeoutGate},
};

/// The future of [`Server`].
#[pin_project]
#[must_use = "futures do nothing unless awaited"]
pub struct ResponseFuture<S, P, Req, F> {
    /// The handler, under the caller's deadline.
    #[pin]
    work: attempt::ResponseFuture<S, P, Req, F, TimeoutGate>,
    /// The answer to a malformed deadline, in which case the handler is not called.
    refusal: Option<Box<Response<Bytes>>>,
    deadlines: Deadlines,
    signals: Signals,
    layer: ServerLayer<P>,
}

opaque_debug!(ResponseFuture<S, P, Req, F>);

impl<S, P, In> ResponseFuture<S, P, Request<In>, S::Future>
where
    S: Service<Request<In>, Error: Into<BoxError> + 'static> + Clone,
    P: Respond + Inspect<Request<In>>,
{
    pub(super) fn new(Server { inner, layer }: &mut Server<S, P>, request: Request<In>) -> Self {
        let (layer, mut signals) = (layer.clone(), Signals::NONE);
        let (left, refusal) = match layer.protocol.callers_time(request.headers()) {
            Ok(left) => (left, None),
            // With no time left, the handler is never called.
            Err(header) => (Some(Duration::ZERO), Some(Box::new(layer.protocol.malformed(header)))),
        };
        let (protocol, now) = (layer.protocol.clone(), Moment::now());
        let deadlines = Deadlines { remote: now + left, ..Deadlines::NONE };
        let gate = TimeoutGate { attempt: Span::UNLIMITED, idle: Idle::set(None), upload: None };
        let timeline = Timeline::new(now, Moment::NEVER, Moment::NEVER);
        let attempt = {
            let _context = (deadlines.enter(), signals.enter());
            Attempt::through(gate, timeline, inner, request, &protocol)
        };
        let work = attempt::ResponseFuture { attempt, protocol };
        Self { work, refusal, deadlines, signals, layer }
    }
}

impl<S, P, Req, Out> Future for ResponseFuture<S, P, Req, S::Future>
where
    S: Service<Req, Response = Response<Out>, Error: Into<BoxError> + 'static>,
    Out: Body,
    P: Respond + Inspect<Req>,
    P: Classify<Response<Out>, Held<Permit<TimeoutGate>> = Response<Timed<Out, P>>>,
{
    type Output = Result<Response<ServerBody<Out, P>>, Infallible>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Some(refusal) = this.refusal.take() {
            return Poll::Ready(Ok(refusal.map(ServerBody::own)));
        }
        let poll = {
            let _context = (this.deadlines.enter(), this.signals.enter());
            this.work.poll(cx)
        };
        let (layer, is_marked) = (&*this.layer, this.signals.has(Signal::GaveUp));
        // Only an extension can carry a handler's error, or say that a layer gave up.
        let is_plain =
            matches!(&poll, Poll::Ready(Ok(response)) if response.extensions().is_empty());
        Poll::Ready(Ok(match ready!(poll) {
            Ok(response) if is_plain && !is_marked => response.map(ServerBody::passed),
            outcome => layer.answer(outcome, is_marked),
        }))
    }
}
