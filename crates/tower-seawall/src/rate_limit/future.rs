//! One call through the rate limit.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use futures_core::future::BoxFuture;
use pin_project::pin_project;
use tower_service::Service;

use super::bucket::{Admission, Bucket};
use crate::{
    BoxError, Error, Verdict,
    context::Stated,
    plumbing::{Dispatch, clock::Moment, opaque_debug},
    protocol::{Classify, Inspect},
};

/// The future of [`RateLimit`](super::RateLimit).
#[pin_project]
#[must_use = "futures do nothing unless awaited"]
pub struct ResponseFuture<S, P, Req, F> {
    #[pin]
    attempt: Dispatch<S, Req, F>,
    turn: Option<BoxFuture<'static, Result<(), Error>>>,
    /// The request's own deadline, which a wait eats into.
    stated: Stated,
    /// The bucket that a hint in the outcome would pause.
    pauses: Option<Arc<Bucket>>,
    protocol: P,
}

opaque_debug!(ResponseFuture<S, P, Req, F>);

impl<S, P, Req> ResponseFuture<S, P, Req, S::Future>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Inspect<Req>,
{
    pub(super) fn new(
        inner: &mut S,
        request: Req,
        protocol: &P,
        charge: Option<(&Arc<Bucket>, u32)>,
    ) -> Self {
        let stated = Stated::by(&request, protocol);
        let time_left = || stated.joined().earliest().since(Moment::now());
        let (attempt, turn) =
            match charge.map_or(Admission::Now, |(bucket, cost)| bucket.admit(cost, time_left)) {
                Admission::Now => (Dispatch::now(inner, request, protocol), None),
                Admission::After(turn) => (Dispatch::later(inner.clone(), request), Some(turn)),
                Admission::Refused(rejection) => (Dispatch::refused(rejection), None),
            };
        let pauses = charge.map(|(bucket, _)| bucket).filter(|bucket| bucket.pauses()).cloned();
        Self { attempt, turn, stated, pauses, protocol: protocol.clone() }
    }
}

impl<S, P, Req> Future for ResponseFuture<S, P, Req, S::Future>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
    P: Inspect<Req> + Classify<S::Response>,
{
    type Output = Result<S::Response, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let protocol = &*this.protocol;
        if let Some(turn) = this.turn {
            let admitted = ready!(turn.as_mut().poll(cx));
            *this.turn = None;
            admitted.map_err(|rejection| protocol.explain(rejection))?;
        }
        let _guard = this.stated.enter();
        let outcome = ready!(this.attempt.poll(cx, protocol));
        if let Some(bucket) = this.pauses
            && let Some(hint) =
                Verdict::of(outcome.as_ref(), |outcome| protocol.classify(outcome)).hint
        {
            bucket.pause(hint.duration());
        }
        Poll::Ready(outcome)
    }
}
