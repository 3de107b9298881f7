//! One call through the loop guard.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use pin_project::pin_project;
use tower_service::Service;

use super::{fingerprint::FindError, memory::Memory};
use crate::{
    BoxError, Error, OnError,
    attempt::Ungated,
    error::Stage,
    plumbing::{Shared, opaque_debug},
};

/// The future of [`LoopGuard`](super::LoopGuard).
#[pin_project]
#[must_use = "futures do nothing unless awaited"]
pub struct ResponseFuture<S, E, Req, F> {
    #[pin]
    pub(super) attempt: Ungated<S, Req, F>,
    /// The call's fingerprint.
    pub(super) call: u64,
    pub(super) find_error: E,
    pub(super) memory: Shared<Memory>,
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
