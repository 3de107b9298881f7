//! Calls as HTTP requests, so that a policy sees their methods, paths and statuses.

use std::{
    fmt,
    task::{Context, Poll},
};

use futures_util::{FutureExt, future::Map};
use http::{Method, StatusCode};
use tower_layer::Layer;
use tower_seawall::{BoxError, Error, Http, Replicas, Verdict, policy::PolicyLayer};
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

/// A connection that was refused.
#[derive(Clone, Copy, Debug)]
pub(super) struct Refused;

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("connection refused")
    }
}

impl std::error::Error for Refused {}

/// HTTP, where a refused connection shows that a write was never sent.
pub(super) fn protocol() -> Http {
    Http::new().classify(|outcome| outcome.err()?.downcast_ref().map(|Refused| Verdict::UNSENT))
}

/// Each replica's port is its number, from 1.
pub(super) fn replicas(count: u32) -> Replicas {
    Replicas::list((1..=count).map(|port| format!("http://replica:{port}")))
}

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

type Response = Result<http::Response<String>, BoxError>;

impl Service<http::Request<()>> for Endpoint {
    type Response = http::Response<String>;
    type Error = BoxError;
    type Future = Map<Answer, fn(Result<(), Error>) -> Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, message: http::Request<()>) -> Self::Future {
        let replica = message.uri().port_u16().map_or(self.1.replica, |port| u32::from(port) - 1);
        self.0.send(Request { replica, ..self.1 }).map(respond)
    }
}

fn respond(outcome: Result<(), Error>) -> Response {
    let mut response = http::Response::default();
    if let Err(error) = outcome {
        // As a client would report it. An error of the library's would count as a nested call's.
        if error.downcast_ref::<Refused>().is_some() {
            return Err(Refused.into());
        }
        *response.status_mut() = error.downcast_ref::<Failed>().map(|it| it.0).ok_or(error)?;
    }
    Ok(response)
}
