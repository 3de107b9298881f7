//! One type for every stack, so that they can be chained to any depth.

use std::{
    fmt,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use tower_seawall::Error;
use tower_service::Service;

use super::Request;

pub(super) type Answer = BoxFuture<'static, Result<(), Error>>;

/// Something to call: the dependency, or a stack of layers around it. It is always ready.
#[derive(Clone)]
pub struct Link(Arc<dyn Fn(Request) -> Answer + Send + Sync>);

impl Link {
    /// Makes each call with `call`.
    pub fn new<F>(call: impl Fn(Request) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        Self(Arc::new(move |request| Box::pin(call(request))))
    }

    pub(super) fn send(&self, request: Request) -> Answer {
        self.0(request)
    }
}

impl Service<Request> for Link {
    type Response = ();
    type Error = Error;
    type Future = Answer;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Answer {
        self.send(request)
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").finish_non_exhaustive()
    }
}
