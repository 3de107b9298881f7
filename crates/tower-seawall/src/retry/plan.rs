//! The decision to retry.

use std::time::Duration;

use rand::Rng;
use tokio::time::Instant;

use super::{Backoff, Budget};
use crate::{
    Hint, Resend, Verdict,
    event::NoRetry,
    plumbing::{after, clock::Moment},
};

/// A layer's settings.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) max_attempts: u32,
    pub(crate) backoff: Backoff,
    pub(crate) budget: Option<Budget>,
    pub(crate) max_hint: Duration,
}

/// How far one call has got.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Progress {
    /// The attempts that have failed.
    pub(super) attempts: u32,
    /// The place on the backoff's curve, which an exact hint takes back to the start.
    step: u32,
    last_delay: Option<Duration>,
}

/// An attempt that failed in a way that may pass.
#[derive(Clone, Copy, Debug)]
pub(super) struct Failure {
    pub(super) verdict: Verdict,
    pub(super) idempotent: bool,
    pub(super) repeatable: bool,
}

impl Plan {
    /// Counts a failed attempt, and says whether the call may have another.
    pub(super) fn permit(&self, progress: &mut Progress, failure: Failure) -> Result<(), NoRetry> {
        let Failure { verdict, idempotent, repeatable } = failure;
        progress.attempts += 1;

        unless(verdict.gave_up, NoRetry::GaveUpBelow)?;
        unless(verdict.resend != Resend::Always && !idempotent, NoRetry::NotIdempotent)?;
        unless(progress.attempts >= self.max_attempts, NoRetry::AttemptsSpent)?;
        unless(!repeatable, NoRetry::NotRepeatable)?;
        unless(
            verdict.hint.is_some_and(|hint| hint.duration() > self.max_hint),
            NoRetry::HintTooLong,
        )
    }

    /// The wait before that attempt, which is then paid for, or the reason to stop.
    pub(super) fn pay(
        &self,
        progress: &mut Progress,
        hint: Option<Hint>,
        deadline: Moment,
        now: Instant,
        random: &mut impl Rng,
    ) -> Result<Duration, NoRetry> {
        let delay = self.delay(progress, hint, random);
        unless(Moment::from(after(now, delay)) >= deadline, NoRetry::Deadline)?;
        unless(
            self.budget.as_ref().is_some_and(|budget| !budget.withdraw(now)),
            NoRetry::BudgetSpent,
        )?;
        Ok(delay)
    }

    fn delay(
        &self,
        progress: &mut Progress,
        hint: Option<Hint>,
        random: &mut impl Rng,
    ) -> Duration {
        if let Some(Hint::Exactly(wait)) = hint {
            (progress.step, progress.last_delay) = (0, None);
            return wait;
        }
        progress.step += 1;
        let delay = self.backoff.delay(progress.step, progress.last_delay, random);
        progress.last_delay = Some(delay);
        hint.map_or(delay, |floor| self.backoff.delay_above(floor.duration(), delay, random))
    }
}

fn unless(stop: bool, reason: NoRetry) -> Result<(), NoRetry> {
    if stop { Err(reason) } else { Ok(()) }
}

impl Progress {
    /// Whether stopping for `reason` should stop retries further out too. A call that never had the
    /// chance of a retry leaves that chance to them.
    pub(super) fn is_giving_up(self, reason: NoRetry) -> bool {
        self.attempts > 1
            || matches!(
                reason,
                NoRetry::BudgetSpent
                    | NoRetry::HintTooLong
                    | NoRetry::GaveUpBelow
                    | NoRetry::Rejected
            )
    }
}
