//! One attempt, and what was done to it.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project::pin_project;
use tokio::time::Instant;
use tower_service::Service;

use super::{
    Faulty, InjectedError,
    rule::{Effect, Ending},
};
use crate::{
    BoxError, Error, OnError,
    attempt::Ungated,
    context::Progress,
    plumbing::{Timer, after, opaque_debug},
};

/// The future of [`Faulty`].
#[pin_project]
#[must_use = "futures do nothing unless awaited"]
pub struct ResponseFuture<S, Req, F> {
    wait: Option<(Timer, Instant)>,
    /// `None` if it hangs.
    #[pin]
    attempt: Option<Ungated<S, Req, F>>,
}

opaque_debug!(ResponseFuture<S, Req, F>);

impl<S, Req> ResponseFuture<S, Req, S::Future>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
{
    pub(super) fn new(Faulty { inner, layer }: &mut Faulty<S>, request: Req) -> Self {
        let now = Instant::now();
        let Effect { wait, ending } = layer.draw(now);
        let attempt = match ending {
            Ending::Send if wait.is_zero() => Some(Ungated::now(inner, request, &OnError::new())),
            Ending::Send => Some(Ungated::later(inner.clone(), request)),
            Ending::Fail => Some(Ungated::refused(Error::new(InjectedError))),
            Ending::Hang => None,
        };
        // An injected fault stands for the dependency's own, so the attempt counts as sent.
        Progress::Sent.report();
        Self { wait: (!wait.is_zero()).then(|| (Timer::default(), after(now, wait))), attempt }
    }
}

impl<S, Req> Future for ResponseFuture<S, Req, S::Future>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
{
    type Output = Result<S::Response, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        if let Some((timer, until)) = this.wait {
            ready!(timer.poll_until((*until).into(), cx));
            *this.wait = None;
        }
        this.attempt.as_pin_mut().map_or(Poll::Pending, |attempt| attempt.poll(cx, &OnError::new()))
    }
}
