//! The rungs that keep no state: a service, a function and a value.

use std::future::Pending;

use futures_util::future::{FutureExt, Map, MapOk, TryFutureExt};
use tower_service::Service;

use super::{
    Failure, Miss, StandIn,
    ladder::{Ladder, Outcome, Started, Turn},
};
use crate::{BoxError, Error, Run, attempt::Ungated, protocol::Inspect};

/// A rung that calls another service.
#[derive(Debug)]
pub struct ServiceRung<S>(pub(super) S);

impl<S, P, Req, Res> Ladder<P, Req, Res> for ServiceRung<S>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Inspect<Req> + StandIn<Res, S::Response>,
{
    type Note = ();
    type Attempt = MapOk<Run<S, Req, S::Future, P>, fn(S::Response) -> P::Answer>;

    fn note(&self, _: &P, _: &Req) {}

    fn start(&self, (): &(), turn: Turn<'_, P, Req>) -> Option<Started<Self::Attempt, P::Answer>> {
        let call = Run(Ungated::later(self.0.clone(), (turn.request)()?), turn.protocol.clone());
        Some(Started::Working(call.map_ok(P::stand_in as fn(_) -> _)))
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
    type Attempt = Map<Fut, fn(Result<T, Miss>) -> Outcome<P, Res>>;

    fn note(&self, _: &P, _: &Req) {}

    fn start(&self, (): &(), turn: Turn<'_, P, Req>) -> Option<Started<Self::Attempt, P::Answer>> {
        let finish: fn(Result<T, Miss>) -> _ =
            |result| result.map(P::stand_in).map_err(|Miss(error)| Error::from_service::<F>(error));
        Some(Started::Working(self.0((turn.request)()?, turn.previous.clone()).map(finish)))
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
    type Attempt = Pending<Outcome<P, Res>>;

    fn note(&self, _: &P, _: &Req) {}

    fn start(&self, (): &(), turn: Turn<'_, P, Req>) -> Option<Started<Self::Attempt, P::Answer>> {
        Some(Started::Answered { answer: P::stand_in(self.0(turn.previous)), age: None })
    }
}
