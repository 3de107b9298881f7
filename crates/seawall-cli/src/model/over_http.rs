//! Calls as HTTP requests, so that a policy sees their methods, paths and statuses.

use std::{
    fmt,
    task::{Context, Poll},
};

use futures_util::{FutureExt, future::Map};
use http::{Method, StatusCode};
use tower_layer::Layer;
use tower_seawall::{Error, Http, policy::PolicyLayer};
use tower_service::Service;

use super::{Link, Request, link::Answer};

/// An answer with a failed status.
#[derive(Clone, Copy, Debug)]
pub(super) struct Failed(pub(super) StatusCode);

impl fmt::Display for Failed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Failed {}

/// Puts `layer` around `inner`.
pub(super) fn protect(layer: PolicyLayer<Http>, inner: Link) -> Link {
    Link::new(move |request| {
        let mut message = http::Request::new(());
        let path = format!("/v1/route{}/{}", request.route, request.record);
        *message.uri_mut() = path.try_into().expect("the path is valid");
        *message.method_mut() = if request.is_write { Method::POST } else { Method::GET };
        layer.layer(Endpoint(inner.clone(), request)).call(message).map(|response| {
            let status = response?.status();
            if status.is_success() { Ok(()) } else { Err(Error::new(Failed(status))) }
        })
    })
}

/// Sends each attempt of one call.
#[derive(Clone)]
struct Endpoint(Link, Request);

type Response = Result<http::Response<String>, Error>;

impl Service<http::Request<()>> for Endpoint {
    type Response = http::Response<String>;
    type Error = Error;
    type Future = Map<Answer, fn(Result<(), Error>) -> Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: http::Request<()>) -> Self::Future {
        self.0.send(self.1).map(respond)
    }
}

fn respond(outcome: Result<(), Error>) -> Response {
    let mut response = http::Response::default();
    if let Err(error) = outcome {
        *response.status_mut() = error.downcast_ref::<Failed>().map(|it| it.0).ok_or(error)?;
    }
    Ok(response)
}
