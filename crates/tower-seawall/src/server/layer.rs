//! The server layer and its service.

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{Request, Response};
use http_body::Body;
use tower_layer::Layer;
use tower_service::Service;

use super::{Respond, ResponseFuture, ServerBody, body::Timed};
use crate::{
    BoxError, Error,
    attempt::Permit,
    plumbing::{inner_accessors, opaque_debug},
    protocol::{Classify, Inspect},
    timeout::TimeoutGate,
};

type Responder = dyn Fn(&Error) -> Option<Response<Bytes>> + Send + Sync;

/// The outermost layer of a server. See the [module's docs](super).
#[derive(Clone)]
pub struct ServerLayer<P> {
    pub(super) protocol: P,
    pub(super) signals_give_up: bool,
    pub(super) responder: Option<Arc<Responder>>,
}

opaque_debug!(ServerLayer<P>);

impl<P: Respond> ServerLayer<P> {
    /// For a protocol with your own settings, such as a deadline header.
    pub fn new(protocol: P) -> Self {
        Self { protocol, signals_give_up: true, responder: None }
    }

    /// Whether failed responses say "do not retry" once a call below has given up. They do by default.
    #[must_use]
    pub fn signal_give_up(self, signal: bool) -> Self {
        Self { signals_give_up: signal, ..self }
    }

    /// Replaces the response to an error, including one that an axum handler returns. Return `None`
    /// to keep the standard response.
    ///
    /// ```
    /// use tower_seawall::{ErrorKind, ServerLayer};
    ///
    /// let layer = ServerLayer::http().respond_with(|error| {
    ///     let busy = http::Response::builder().status(429).body("Try again soon.".into());
    ///     busy.ok().filter(|_| error.kind() == ErrorKind::BulkheadFull)
    /// });
    /// ```
    #[must_use]
    pub fn respond_with(
        self,
        respond: impl Fn(&Error) -> Option<Response<Bytes>> + Send + Sync + 'static,
    ) -> Self {
        Self { responder: Some(Arc::new(respond)), ..self }
    }
}

impl<S, P: Clone> Layer<S> for ServerLayer<P> {
    type Service = Server<S, P>;

    fn layer(&self, inner: S) -> Self::Service {
        Server { inner, layer: self.clone() }
    }
}

/// The service of a [`ServerLayer`].
#[derive(Clone, Debug)]
pub struct Server<S, P> {
    pub(super) inner: S,
    pub(super) layer: ServerLayer<P>,
}

inner_accessors!(Server<S, P>);

impl<S, P, In, Out> Service<Request<In>> for Server<S, P>
where
    S: Service<Request<In>, Response = Response<Out>, Error: Into<BoxError> + 'static> + Clone,
    Out: Body,
    P: Respond + Inspect<Request<In>>,
    P: Classify<Response<Out>, Held<Permit<TimeoutGate>> = Response<Timed<Out, P>>>,
{
    type Response = Response<ServerBody<Out, P>>;
    type Error = Infallible;
    type Future = ResponseFuture<S, P, Request<In>, S::Future>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        ResponseFuture::new(self, request)
    }
}
