//! The rungs that keep no state: a service, a function and a value.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll},
};

use pin_project::pin_project;
use tower_service::Service;

use super::{
    Failure, Miss, StandIn,
    ladder::{Ladder, Outcome, Started, Turn},
};
use crate::{BoxError, Error, attempt::Ungated, plumbing::opaque_debug, protocol::Inspect};

/// A rung that calls another service.
#[derive(Debug)]
pub struct ServiceRung<S>(pub(super) S);

/// A [`ServiceRung`]'s call.
#[pin_project]
pub struct ServiceAttempt<S, Req, F>(#[pin] Ungated<S, Req, F>);

opaque_debug!(ServiceAttempt<S, Req, F>);

impl<S, P, Req, Res> Ladder<P, Req, Res> for ServiceRung<S>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Inspect<Req> + StandIn<Res, S::Response>,
{
    type Note = ();
    type Attempt = ServiceAttempt<S, Req, S::Future>;

    fn note(&self, _: &P, _: &Req) {}

    fn start(&self, (): &(), turn: Turn<'_, P, Req>) -> Option<Started<Self::Attempt, P::Answer>> {
        let request = (turn.request)()?;
        Some(Started::Working(ServiceAttempt(Ungated::later(self.0.clone(), request))))
    }

    fn poll(
        attempt: Pin<&mut Self::Attempt>,
        cx: &mut Context<'_>,
        protocol: &P,
    ) -> Poll<Outcome<P, Res>> {
        attempt.project().0.poll(cx, protocol).map_ok(|response| protocol.stand_in(response))
    }
}

/// A rung that calls an async function.
#[derive(Debug)]
pub struct FunctionRung<F>(pub(super) F);

impl<F, Fut, T, P, Req, Res> Ladder<P, Req, Res> for FunctionRung<F>
where
    F: Fn(Req, Failure) -> Fut,
    Fut: Future<Output = Result<T, Miss>>,
    P: StandIn<Res, T>,
{
    type Note = ();
    type Attempt = Fut;

    fn note(&self, _: &P, _: &Req) {}

    fn start(&self, (): &(), turn: Turn<'_, P, Req>) -> Option<Started<Fut, P::Answer>> {
        Some(Started::Working(self.0((turn.request)()?, turn.previous.clone())))
    }

    fn poll(attempt: Pin<&mut Fut>, cx: &mut Context<'_>, protocol: &P) -> Poll<Outcome<P, Res>> {
        attempt
            .poll(cx)
            .map_ok(|value| protocol.stand_in(value))
            .map_err(|Miss(error)| protocol.explain(Error::from_service::<F>(error)))
    }
}

/// A rung that makes a default value.
#[derive(Debug)]
pub struct ValueRung<F>(pub(super) F);

impl<F, T, P, Req, Res> Ladder<P, Req, Res> for ValueRung<F>
where
    F: Fn(&Failure) -> T,
    P: StandIn<Res, T>,
{
    type Note = ();
    type Attempt = Infallible;

    fn note(&self, _: &P, _: &Req) {}

    fn start(&self, (): &(), turn: Turn<'_, P, Req>) -> Option<Started<Infallible, P::Answer>> {
        Some(Started::Answered { answer: turn.protocol.stand_in(self.0(turn.previous)), age: None })
    }

    fn poll(never: Pin<&mut Infallible>, _: &mut Context<'_>, _: &P) -> Poll<Outcome<P, Res>> {
        match *never {}
    }
}
