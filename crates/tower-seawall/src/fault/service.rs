//! One attempt, and what is done to it.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project::pin_project;
use tokio::time::Instant;
use tower_service::Service;

use super::{
    FaultLayer, InjectedError,
    rule::{Effect, Ending},
};
use crate::{
    BoxError, Error, OnError,
    attempt::Ungated,
    context::Progress,
    plumbing::{Timer, after, inner_accessors, opaque_debug},
};

/// The service of a [`FaultLayer`].
#[derive(Clone, Debug)]
pub struct Faulty<S> {
    pub(super) inner: S,
    pub(super) layer: FaultLayer,
}

inner_accessors!(Faulty<S>);

impl<S, Req> Service<Req> for Faulty<S>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S, Req, S::Future>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let Self { inner, layer } = self;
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
        ResponseFuture {
            wait: (!wait.is_zero()).then(|| (Timer::default(), after(now, wait))),
            attempt,
        }
    }
}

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
