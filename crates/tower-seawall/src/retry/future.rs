//! The attempts of one call, and the waits between them.

use std::{
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll, ready},
};

use pin_project::pin_project;
use tokio::time::Instant;
use tower_service::Service;

use super::{
    Budget, Retry, RetryLayer,
    plan::{Failure, Progress},
};
use crate::{
    BoxError, Error, Health, Resend, Verdict,
    context::{Mark, Stated},
    event::{Event, Level, NoRetry},
    plumbing::{Dispatch, Timer, after, clock::Moment, opaque_debug},
    protocol::{Classify, Repeat},
};

type Outcome<S, Req> = Result<<S as Service<Req>>::Response, Error>;

pub(super) type FutureOf<S, P, Req> = ResponseFuture<
    S,
    P,
    Req,
    <S as Service<Req>>::Future,
    <P as Repeat<Req>>::Spare,
    <S as Service<Req>>::Response,
>;

/// The future of [`Retry`].
#[pin_project]
#[must_use = "futures do nothing unless awaited"]
pub struct ResponseFuture<S, P, Req, F, Spare, Res> {
    #[pin]
    attempt: Dispatch<S, Req, F>,
    call: Call<S, P, Req, Spare, Res>,
}

opaque_debug!(ResponseFuture<S, P, Req, F, Spare, Res>);

/// What outlasts one attempt.
struct Call<S, P, Req, Spare, Res> {
    service: S,
    layer: RetryLayer<P>,
    spare: Option<Spare>,
    idempotent: bool,
    /// The request's own deadline, which spans all attempts.
    stated: Stated,
    /// Set if something inside the current attempt gave up.
    mark: Mark,
    /// Boxed, so that a healthy call does not carry its size.
    retrying: Option<Box<Retrying<Result<Res, Error>>>>,
    request: PhantomData<fn(Req)>,
}

struct Retrying<T> {
    progress: Progress,
    /// What the caller gets if the next attempt cannot be sent.
    last: Option<T>,
    backoff: Option<(Timer, Moment)>,
}

impl<S, P, Req> ResponseFuture<S, P, Req, S::Future, P::Spare, S::Response>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Repeat<Req> + Classify<S::Response>,
{
    #[inline(always)]
    pub(crate) fn new(Retry { inner, layer }: Retry<S, P>, mut request: Req) -> Self {
        let protocol = &layer.protocol;
        let mut call = Call {
            idempotent: protocol.is_idempotent(&request),
            stated: Stated::by(&request, protocol),
            spare: (layer.core.plan.max_attempts > 1)
                .then(|| protocol.keep(&mut request))
                .flatten(),
            service: inner,
            layer,
            mark: Mark::CLEAR,
            retrying: None,
            request: PhantomData,
        };
        Self { attempt: call.send(request), call }
    }
}

impl<S, P, Req> Future for ResponseFuture<S, P, Req, S::Future, P::Spare, S::Response>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Repeat<Req> + Classify<S::Response>,
{
    type Output = Outcome<S, Req>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let (mut attempt, call) = (this.attempt, this.call);
        loop {
            if call.retrying.as_ref().is_some_and(|retrying| retrying.backoff.is_some()) {
                match ready!(call.poll_backoff(cx)) {
                    Ok(request) => attempt.set(call.send(request)),
                    Err(last) => return Poll::Ready(last),
                }
            }
            let (outcome, verdict) = match ready!(call.poll_attempt(attempt.as_mut(), cx)) {
                Ok(response) => match call.judge(Ok(&response)) {
                    Verdict::SUCCESS if !call.mark.is_set() => return Poll::Ready(Ok(response)),
                    verdict => (Ok(response), verdict),
                },
                Err(error) => {
                    let verdict = call.judge(Err(&error));
                    (Err(error), verdict)
                }
            };
            attempt.set(Dispatch::Done);
            if let Some(outcome) = call.after_failure(outcome, verdict) {
                return Poll::Ready(outcome);
            }
        }
    }
}

impl<S, P, Req> Call<S, P, Req, P::Spare, S::Response>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Repeat<Req> + Classify<S::Response>,
{
    #[inline(always)]
    fn send(&mut self, request: Req) -> Dispatch<S, Req, S::Future> {
        let _scope = (self.mark.enter(), self.stated.enter());
        Dispatch::now(&mut self.service, request, &self.layer.protocol)
    }

    #[inline(always)]
    fn poll_attempt(
        &mut self,
        attempt: Pin<&mut Dispatch<S, Req, S::Future>>,
        cx: &mut Context<'_>,
    ) -> Poll<Outcome<S, Req>> {
        let _scope = (self.mark.enter(), self.stated.enter());
        let poll = attempt.poll(cx, &self.layer.protocol);
        if let (Poll::Pending, Some(retrying)) = (&poll, &mut self.retrying) {
            // The retry was admitted. An unread response could hold a connection that it needs.
            retrying.last.take_if(|last| last.is_ok());
        }
        poll
    }

    /// Classifies an outcome, and pays a success into the budget.
    #[inline(always)]
    fn judge(&self, outcome: Result<&S::Response, &Error>) -> Verdict {
        let verdict = self.layer.protocol.classify(outcome);
        if verdict.health == Health::Success && self.layer.budget().is_some_and(Budget::reward) {
            self.gauge_budget();
        }
        verdict
    }

    /// Starts a backoff, or returns what the caller gets.
    #[cold]
    fn after_failure(
        &mut self,
        outcome: Outcome<S, Req>,
        mut verdict: Verdict,
    ) -> Option<Outcome<S, Req>> {
        verdict.gave_up |= self.mark.is_set();
        let (mut progress, last) = self
            .retrying
            .take()
            .map(|retrying| (retrying.progress, retrying.last))
            .unwrap_or_default();

        if progress.attempts > 0 && outcome.as_ref().is_err_and(Error::is_rejection) {
            self.refund();
            // Even if its response is gone, an earlier attempt did run.
            let last = last.unwrap_or_else(|| outcome.map_err(Error::nested));
            return Some(self.stop(last, progress, NoRetry::Rejected));
        }
        if verdict.resend == Resend::Never {
            let retried_in_vain = progress.attempts > 0 && verdict.health == Health::Failure;
            return Some(self.finish(outcome, verdict.gave_up || retried_in_vain));
        }

        let core = &self.layer.core;
        let failure = Failure {
            verdict,
            idempotent: self.idempotent,
            repeatable: self
                .spare
                .as_ref()
                .is_some_and(|spare| self.layer.protocol.can_repeat(spare)),
            deadline: Some(self.stated.joined().earliest())
                .filter(|at| !at.is_never())
                .map(Moment::instant),
        };
        let now = Instant::now();
        match core.plan.decide(&mut progress, failure, now, &mut core.fork_random()) {
            Ok(delay) => {
                self.gauge_budget();
                core.reporter.report(&Event::Retrying { attempt: progress.attempts, delay });
                let backoff = Some((Timer::default(), after(now, delay).into()));
                self.retrying = Some(Box::new(Retrying { progress, last: Some(outcome), backoff }));
                None
            }
            Err(reason) => Some(self.stop(outcome, progress, reason)),
        }
    }

    /// The next request or, if it can no longer be made, what the caller gets.
    #[cold]
    fn poll_backoff(&mut self, cx: &mut Context<'_>) -> Poll<Result<Req, Outcome<S, Req>>> {
        let retrying = self.retrying.as_mut().expect("the call is backing off");
        if let Some((timer, until)) = &mut retrying.backoff {
            // With no wait and instant failures, nothing else would make this task yield.
            let turn = ready!(tokio::task::coop::poll_proceed(cx));
            ready!(timer.poll_until(*until, cx));
            turn.made_progress();
        }
        retrying.backoff = None;
        let progress = retrying.progress;
        let repeat = |spare| self.layer.protocol.repeat(spare, progress.attempts);
        Poll::Ready(match self.spare.as_mut().and_then(repeat) {
            Some(request) => {
                self.mark = Mark::CLEAR;
                Ok(request)
            }
            None => {
                let last = retrying.last.take().expect("the outcome is kept through the backoff");
                self.refund();
                Err(self.stop(last, progress, NoRetry::NotRepeatable))
            }
        })
    }

    fn refund(&self) {
        if let Some(budget) = self.layer.budget() {
            budget.refund();
            self.gauge_budget();
        }
    }

    fn gauge_budget(&self) {
        if let Some(budget) = self.layer.budget() {
            self.layer.core.reporter.gauge(|| Level::BudgetLeft(budget.available()));
        }
    }

    fn stop(
        &self,
        outcome: Outcome<S, Req>,
        progress: Progress,
        reason: NoRetry,
    ) -> Outcome<S, Req> {
        self.layer.core.reporter.report(&Event::NotRetried(reason));
        self.finish(outcome, progress.is_giving_up(reason))
    }

    fn finish(&self, mut outcome: Outcome<S, Req>, gave_up: bool) -> Outcome<S, Req> {
        if gave_up {
            Mark::set_current();
            match &mut outcome {
                Ok(response) => self.layer.protocol.give_up(response),
                Err(error) => error.give_up(),
            }
        }
        if let Err(error) = &mut outcome {
            error.name_after(self.layer.core.reporter.name.as_ref());
        }
        outcome
    }
}
