//! What follows a failed attempt: a backoff and a retry, or the end of the call.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use tower_service::Service;

use super::{
    Source,
    call::{AttemptOf, Ended, StateOf, timeline},
    hedging::Race,
    plan::{Failure, Retries},
};
use crate::{
    BoxError, Error, Gate, Health, Resend,
    clock::Moment,
    context::{Signal, Signals},
    event::{Event, NoRetry},
    plumbing::Timer,
    protocol::{Classify, Repeat},
};

const UNKNOWN_EFFECT: &str =
    "an attempt failed but may have taken effect, since its retry met a conflict";

impl<Src, S, P, Req, G> StateOf<Src, S, P, Req, G>
where
    Src: Source<S, G>,
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Repeat<Req> + Classify<S::Response>,
    G: Gate + Clone,
{
    /// Starts a backoff, or returns what the caller gets.
    pub(super) fn retry_or_end(
        &mut self,
        mut ended: Ended<G, S::Response>,
    ) -> Option<Ended<G, S::Response>> {
        ended.verdict.gave_up |= self.signals.has(Signal::GaveUp);
        let verdict = ended.verdict;
        if verdict.health == Health::Success {
            self.count_success();
        }
        let (mut retries, last, may_have_run) = (self.repeats.as_mut())
            .map(|repeats| (repeats.retries, repeats.last.take(), repeats.may_have_run))
            .unwrap_or_default();
        let core = self.source.core();

        let is_refused = retries.attempts > 0 && ended.is_rejection();
        if is_refused || (may_have_run && self.is_conflict(&ended)) {
            let mut end = last.unwrap_or_else(|| {
                let outcome = ended.outcome.and_then(|_| Err(Error::new(UNKNOWN_EFFECT)));
                Ended { outcome, verdict, permit: None }
            });
            if is_refused {
                core.refund();
            }
            // Whatever this error says of itself, an earlier attempt did run.
            if end.is_rejection() || may_have_run {
                end.outcome = end.outcome.map_err(Error::nested);
            }
            let reason = if is_refused { NoRetry::Rejected } else { NoRetry::Conflict };
            return Some(self.stop(end, retries, reason));
        }
        let Some(plan) = core.plan.as_ref().filter(|_| verdict.resend != Resend::Never) else {
            let retried_in_vain = retries.attempts > 0 && verdict.health == Health::Failure;
            return Some(self.finish(ended, verdict.gave_up || retried_in_vain));
        };

        let now = Moment::now();
        let failure = Failure {
            verdict,
            idempotent: self.idempotent,
            repeatable: self.spare.as_ref().is_some_and(|spare| self.protocol.can_repeat(spare)),
            time_left: timeline(&self.source, self.deadline).latest().since(now),
        };
        let next = plan.next(&mut retries, failure, &mut core.fork_random());
        match next.and_then(|delay| core.pay().then_some(delay).ok_or(NoRetry::BudgetSpent)) {
            Ok(delay) => {
                core.reporter.report(&Event::Retrying { attempt: retries.attempts, delay });
                let repeats = self.repeats();
                repeats.may_have_run |= ended.may_have_run();
                (repeats.retries, repeats.last) = (retries, Some(ended));
                repeats.backoff = Some((Timer::default(), now + delay));
                None
            }
            Err(reason) => Some(self.stop(ended, retries, reason)),
        }
    }

    /// Sends the retry once its backoff is over. If it can no longer be made, gives what the caller gets.
    pub(super) fn poll_backoff(
        &mut self,
        mut attempt: Pin<&mut AttemptOf<S, Req, G>>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Ended<G, S::Response>>> {
        let Some((timer, until)) = self.repeats.as_mut().and_then(|it| it.backoff.as_mut()) else {
            return Poll::Ready(None);
        };
        // With no wait and instant failures, nothing else would make this task yield.
        let turn = ready!(tokio::task::coop::poll_proceed(cx));
        ready!(timer.poll_until(*until, cx));
        turn.made_progress();
        self.repeats().backoff = None;

        let Some(request) = self.next_request() else {
            self.source.core().refund();
            let (retries, last) = (self.repeats().retries, self.repeats().last.take());
            return Poll::Ready(last.map(|last| self.stop(last, retries, NoRetry::NotRepeatable)));
        };
        (self.signals, self.race) =
            (Signals::NONE, Race::start(self.source.core(), self.idempotent));
        attempt.set(self.send(request));
        Poll::Ready(None)
    }

    fn stop(
        &self,
        ended: Ended<G, S::Response>,
        retries: Retries,
        reason: NoRetry,
    ) -> Ended<G, S::Response> {
        self.source.core().reporter.report(&Event::NotRetried(reason));
        self.finish(ended, retries.is_giving_up(reason))
    }

    fn finish(&self, mut ended: Ended<G, S::Response>, gave_up: bool) -> Ended<G, S::Response> {
        if gave_up {
            Signal::GaveUp.raise();
            match &mut ended.outcome {
                Ok(response) => self.protocol.give_up(response),
                Err(error) => error.give_up(),
            }
        }
        if let Err(error) = &mut ended.outcome {
            error.name_after(self.source.core().reporter.name());
        }
        ended
    }
}
