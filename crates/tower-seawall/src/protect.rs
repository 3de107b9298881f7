//! The layers around plain async code.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use tower_layer::Layer;
use tower_service::Service;

use crate::{BoxError, OnError, attempt::Ungated, protocol::Inspect};

/// Runs a closure through a layer or a stack of layers, with no `Service` of your own.
///
/// The closure is called once for each attempt, and may borrow its arguments.
///
/// ```
/// use tower_seawall::{Protect, RetryLayer};
///
/// # async fn lookup(id: &str) -> std::io::Result<String> { Ok(id.to_uppercase()) }
/// # #[tokio::main] async fn main() -> Result<(), tower_seawall::Error> {
/// let retry = RetryLayer::on_error();
/// let id = String::from("c-17");
/// assert_eq!(retry.run(|| lookup(&id)).await?, "C-17");
/// # Ok(()) }
/// ```
pub trait Protect: Layer<Invoke> {
    /// Makes one call.
    fn run<F, Fut>(&self, call: F) -> Run<Self::Service, F, <Self::Service as Service<F>>::Future>
    where
        F: FnOnce() -> Fut,
        Fut: Future,
        Self::Service: Service<F, Error: Into<BoxError> + 'static>,
    {
        Run(Ungated::later(self.layer(Invoke), call), OnError::new())
    }
}

impl<L: Layer<Invoke>> Protect for L {}

/// Readies and calls a service. It is the future of [`Protect::run`], and of a fallback's service.
#[pin_project::pin_project]
#[must_use = "the call is made when this future is awaited"]
pub struct Run<S, Req, F, P = OnError>(#[pin] pub(crate) Ungated<S, Req, F>, pub(crate) P);

impl<S, Req, P: Inspect<Req>> Future for Run<S, Req, S::Future, P>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
{
    type Output = Result<S::Response, crate::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.0.poll(cx, this.1)
    }
}

crate::plumbing::opaque_debug!(Run<S, Req, F, P>);

/// The service whose requests are closures: it calls them.
#[derive(Clone, Copy, Debug)]
pub struct Invoke;

impl<F, Fut, T, E> Service<F> for Invoke
where
    F: FnOnce() -> Fut,
    Fut: Future<Output = Result<T, E>>,
{
    type Response = T;
    type Error = E;
    type Future = Fut;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: F) -> Fut {
        call()
    }
}
