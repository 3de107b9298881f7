//! What follows a failed attempt: a backoff and a retry, or the end of the call.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use tower_service::Service;

use super::{
    Core, Source,
    call::{AttemptOf, Ended, StateOf},
    hedging::Race,
    plan::{Retries, unless},
};
use crate::{
    BoxError, Error, Gate, Health, Resend, Verdict,
    clock::Moment,
    context::{Signal, Signals},
    event::{Event, NoRetry},
    plumbing::{FOREVER, Timer},
    protocol::{Classify, Repeat},
};

const UNKNOWN_EFFECT: &str =
    "an attempt failed but may have taken effect, since its retry met a conflict";

impl<Src, S, P, Req, G> StateOf<Src, S, P, Req, G>
where
    Src: Source<S, G>,
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Repeat<Req> + Classify<S::Response>,
    G: Gate + Clone + 'static,
{
    /// Pays for a retry and says when it is due, or else marks `outcome` as the call's last.
    #[inline(never)]
    pub(super) fn plan_retry(
        &mut self,
        gate: Option<&G>,
        outcome: &mut Result<S::Response, Error>,
        mut verdict: Verdict,
    ) -> Option<(Retries, Moment)> {
        verdict.gave_up |= self.signals.has(Signal::GaveUp);
        self.idempotent &= !self.signals.has(Signal::NotIdempotent);
        if verdict.health == Health::Success {
            self.count_success(gate);
        }
        let core = self.source.core_with(gate);
        let mut retries = self.repeats.as_ref().map(|repeats| repeats.retries).unwrap_or_default();
        let Some(plan) = core.plan.as_ref().filter(|_| verdict.resend != Resend::Never) else {
            let retried_in_vain = retries.attempts > 0 && verdict.health == Health::Failure;
            self.finish(core, outcome, verdict.gave_up || retried_in_vain);
            return None;
        };
        let repeatable = self.spare.as_ref().is_some_and(|spare| self.protocol.can_repeat(spare));
        let due = plan.permit(&mut retries, &verdict, self.idempotent, repeatable).and_then(|()| {
            let delay = plan.delay(&mut retries, verdict.hint, &mut core.fork_random());
            let due = Moment::now() + delay.min(FOREVER);
            unless(due >= self.timeline(gate).latest(), NoRetry::Deadline)?;
            unless(!core.pay(), NoRetry::BudgetSpent)?;
            core.reporter.report(&Event::Retrying { attempt: retries.attempts, delay });
            Ok((retries, due))
        });
        due.map_err(|reason| self.stop(core, outcome, retries, reason)).ok()
    }

    pub(super) fn back_off(
        &mut self,
        ended: Ended<G, S::Response>,
        (retries, due): (Retries, Moment),
    ) {
        let repeats = self.repeats();
        repeats.may_have_run |= ended.may_have_run();
        (repeats.retries, repeats.last) = (retries, Some(ended));
        repeats.backoff = Some((Timer::default(), due));
    }

    /// Starts another backoff, or returns what the caller gets.
    pub(super) fn retry_or_end(
        &mut self,
        mut ended: Ended<G, S::Response>,
    ) -> Option<Ended<G, S::Response>> {
        let (retries, last, may_have_run) = (self.repeats.as_mut())
            .map(|repeats| (repeats.retries, repeats.last.take(), repeats.may_have_run))
            .unwrap_or_default();
        let is_refused = retries.attempts > 0 && ended.is_rejection();
        if !(is_refused || may_have_run && self.is_conflict(&ended)) {
            let Some(backoff) = self.plan_retry(None, &mut ended.outcome, ended.verdict) else {
                return Some(ended);
            };
            self.back_off(ended, backoff);
            return None;
        }
        let mut end = last.unwrap_or_else(|| {
            let outcome = ended.outcome.and_then(|_| Err(Error::new(UNKNOWN_EFFECT)));
            Ended { outcome, verdict: ended.verdict, permit: None }
        });
        // Whatever this error says of itself, an earlier attempt did run.
        if end.is_rejection() || may_have_run {
            end.outcome = end.outcome.map_err(Error::nested);
        }
        if is_refused {
            self.source.core().refund();
        }
        let reason = if is_refused { NoRetry::Rejected } else { NoRetry::Conflict };
        self.stop(self.source.core(), &mut end.outcome, retries, reason);
        Some(end)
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
            let mut last = last.expect("the outcome is kept through the backoff");
            self.stop(self.source.core(), &mut last.outcome, retries, NoRetry::NotRepeatable);
            return Poll::Ready(Some(last));
        };
        (self.signals, self.race) =
            (Signals::NONE, Race::start(self.source.core(), self.idempotent));
        attempt.set(self.send(request));
        Poll::Ready(None)
    }

    fn stop(
        &self,
        core: &Core,
        outcome: &mut Result<S::Response, Error>,
        retries: Retries,
        reason: NoRetry,
    ) {
        core.reporter.report(&Event::NotRetried(reason));
        self.finish(core, outcome, retries.is_giving_up(reason));
    }

    fn finish(&self, core: &Core, outcome: &mut Result<S::Response, Error>, gave_up: bool) {
        if gave_up {
            Signal::GaveUp.raise();
            match outcome {
                Ok(response) => self.protocol.give_up(response),
                Err(error) => error.give_up(),
            }
        }
        if let Err(error) = outcome {
            error.name_after(core.reporter.name());
        }
    }
}
