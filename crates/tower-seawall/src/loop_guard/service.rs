//! One call through the loop guard.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use pin_project::pin_project;
use tower_service::Service;

use super::{
    LoopGuardLayer,
    fingerprint::{FindError, Identify},
    memory::Memory,
};
use crate::{
    BoxError, Error, OnError, Standard,
    attempt::Ungated,
    error::Stage,
    plumbing::{Shared, inner_accessors, opaque_debug},
};

/// The service of a [`LoopGuardLayer`].
#[derive(Clone)]
pub struct LoopGuard<S, I = Standard, E = Standard> {
    pub(super) inner: S,
    pub(super) layer: LoopGuardLayer<I, E>,
}

opaque_debug!(LoopGuard<S, I, E>);
inner_accessors!(LoopGuard<S, I, E>);

impl<S, I, E, Req> Service<Req> for LoopGuard<S, I, E>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    I: Identify<Req>,
    E: FindError<S::Response> + Clone,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S, E, Req, S::Future>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let LoopGuardLayer { identify, find_error, memory } = &self.layer;
        let call = identify.call(&request, &memory.fingerprints);
        let attempt = match memory.admit(call) {
            Ok(()) => Ungated::now(&mut self.inner, request, &OnError::new()),
            Err(refusal) => Ungated::refused(refusal),
        };
        ResponseFuture { attempt, call, find_error: find_error.clone(), memory: memory.clone() }
    }
}

/// The future of [`LoopGuard`].
#[pin_project]
#[must_use = "futures do nothing unless awaited"]
pub struct ResponseFuture<S, E, Req, F> {
    #[pin]
    attempt: Ungated<S, Req, F>,
    /// The call's fingerprint.
    call: u64,
    find_error: E,
    memory: Shared<Memory>,
}

opaque_debug!(ResponseFuture<S, E, Req, F>);

impl<S, E, Req> Future for ResponseFuture<S, E, Req, S::Future>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
    E: FindError<S::Response>,
{
    type Output = Result<S::Response, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let (call, memory) = (*this.call, &**this.memory);
        let mut outcome = ready!(this.attempt.poll(cx, &OnError::new()));
        match &mut outcome {
            Ok(response) => match this.find_error.error(response, &memory.fingerprints) {
                Some(error) => memory.fail(call, error, None),
                None => memory.succeed(call),
            },
            Err(error) => {
                error.name_after(memory.reporter.name());
                // Only an error that the tool gave says anything about the arguments.
                if error.stage() == Stage::Sent {
                    let name = error.name().map(Arc::from);
                    memory.fail(call, memory.fingerprints.of_error(error), name);
                }
            }
        }
        Poll::Ready(outcome)
    }
}
