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
    plan::{Failure, Progress},
    standby::Standby,
};
use crate::{
    BoxError, Error, Health, Resend, Verdict,
    context::{Mark, Scope},
    event::{Event, NoRetry},
    plumbing::{Dispatch, Timer, after, clock::Moment, opaque_debug},
    protocol::{Classify, Repeat, judge},
};

type Outcome<S, Req> = Result<<S as Service<Req>>::Response, Error>;

/// The future of [`Retry`](super::Retry).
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
    standby: Standby<S>,
    protocol: P,
    spare: Option<Spare>,
    idempotent: bool,
    scope: Scope,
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
    /// The first attempt goes to `inner` or, with none, to the standby's own service.
    #[inline(always)]
    pub(super) fn new(
        inner: Option<&mut S>,
        mut standby: Standby<S>,
        protocol: P,
        mut request: Req,
    ) -> Self {
        let may_retry = standby.core().plan.max_attempts > 1;
        let idempotent = protocol.is_idempotent(&request);
        let spare = if may_retry { protocol.keep(&mut request) } else { None };
        let mut scope = Scope::of(&request, &protocol);
        let attempt = {
            let _guard = scope.enter();
            let service = inner.or(standby.own()).expect("the caller gives one or the other");
            Dispatch::now(service, request, &protocol)
        };
        let (retrying, request) = (None, PhantomData);
        let call = Call { standby, protocol, spare, idempotent, scope, retrying, request };
        Self { attempt, call }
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
                    Ok(request) => call.resend(request, attempt.as_mut()),
                    Err(last) => return Poll::Ready(last),
                }
            }
            let poll = call.poll_attempt(attempt.as_mut(), cx);
            let Poll::Ready(outcome) = &poll else { return Poll::Pending };
            let verdict = call.judge(outcome.as_ref());
            if outcome.is_ok() && verdict == Verdict::SUCCESS && !call.scope.mark.is_set() {
                return poll;
            }
            let outcome = ready!(poll);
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
    #[cold]
    fn resend(&mut self, request: Req, mut attempt: Pin<&mut Dispatch<S, Req, S::Future>>) {
        self.scope.mark = Mark::CLEAR;
        let send = || Dispatch::now(self.standby.for_a_retry(), request, &self.protocol);
        attempt.set(self.scope.run(send));
    }

    #[inline(always)]
    fn poll_attempt(
        &mut self,
        attempt: Pin<&mut Dispatch<S, Req, S::Future>>,
        cx: &mut Context<'_>,
    ) -> Poll<Outcome<S, Req>> {
        let _guard = self.scope.enter();
        let poll = attempt.poll(cx, &self.protocol);
        if let (Poll::Pending, Some(retrying)) = (&poll, &mut self.retrying) {
            // The retry was admitted. An unread response could hold a connection that it needs.
            retrying.last.take_if(|last| last.is_ok());
        }
        poll
    }

    /// Classifies an outcome, and pays a success into the budget.
    #[inline(always)]
    fn judge(&self, outcome: Result<&S::Response, &Error>) -> Verdict {
        let verdict = judge::<S, _, _>(&self.protocol, outcome, || {
            Some(self.protocol.target(self.spare.as_ref()?))
        });
        if verdict.health == Health::Success {
            self.standby.core().reward();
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
        verdict.gave_up |= self.scope.mark.is_set();
        let (mut progress, last) = self
            .retrying
            .take()
            .map(|retrying| (retrying.progress, retrying.last))
            .unwrap_or_default();

        if progress.attempts > 0 && outcome.as_ref().is_err_and(Error::is_rejection) {
            self.standby.core().refund();
            // Even if its response is gone, an earlier attempt did run.
            let last = last.unwrap_or_else(|| outcome.map_err(Error::nested));
            return Some(self.stop(last, progress, NoRetry::Rejected));
        }
        if verdict.resend == Resend::Never {
            let retried_in_vain = progress.attempts > 0 && verdict.health == Health::Failure;
            return Some(self.finish(outcome, verdict.gave_up || retried_in_vain));
        }

        let core = self.standby.core();
        let mut random = core.fork_random();
        let failure = Failure {
            verdict,
            idempotent: self.idempotent,
            repeatable: self.spare.as_ref().is_some_and(|spare| self.protocol.can_repeat(spare)),
        };
        let planned = core.plan.permit(&mut progress, failure).and_then(|()| {
            let (now, deadline) = (Instant::now(), self.scope.stated.joined().earliest());
            let delay = core.plan.pay(&mut progress, verdict.hint, deadline, now, &mut random)?;
            Ok((now, delay))
        });
        match planned {
            Ok((now, delay)) => {
                core.gauge_budget();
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
        let repeat = |spare| self.protocol.repeat(spare, progress.attempts);
        Poll::Ready(match self.spare.as_mut().and_then(repeat) {
            Some(request) => Ok(request),
            None => {
                let last = retrying.last.take().expect("the outcome is kept through the backoff");
                self.standby.core().refund();
                Err(self.stop(last, progress, NoRetry::NotRepeatable))
            }
        })
    }

    fn stop(
        &self,
        outcome: Outcome<S, Req>,
        progress: Progress,
        reason: NoRetry,
    ) -> Outcome<S, Req> {
        self.standby.core().reporter.report(&Event::NotRetried(reason));
        self.finish(outcome, progress.is_giving_up(reason))
    }

    fn finish(&self, mut outcome: Outcome<S, Req>, gave_up: bool) -> Outcome<S, Req> {
        if gave_up {
            Mark::set_current();
            match &mut outcome {
                Ok(response) => self.protocol.give_up(response),
                Err(error) => error.give_up(),
            }
        }
        if let Err(error) = &mut outcome {
            error.name_after(self.standby.core().reporter.name());
        }
        outcome
    }
}
