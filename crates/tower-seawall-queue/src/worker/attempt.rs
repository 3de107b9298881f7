//! One attempt at a stored request, and the fate that follows from it.

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::FutureExt;
use tokio::time::{Instant, timeout};
use tower::Service;
use tower_seawall::{BoxError, context};

use super::{
    Handler, Plan,
    denials::Denials,
    run::{Finished, Signals},
};
use crate::{
    Queue, QueueError, ResponseSummary,
    codec::{Denial, Encode, Identity, Judge, Unread, Unsendable},
    entry::{Failure, HIDDEN},
    outcome::{MAX_WAIT, Outcome, Sent, send},
    redact::{MAX_QUOTED, describe},
    store::{Claim, Disposition, Settlement},
};

/// The shortest pause, for a rejection that names no time, such as a full bulkhead's.
const MIN_PAUSE: Duration = Duration::from_millis(50);
/// How long a request is left to other workers, when this one lacks its key.
const KEY_WAIT: Duration = Duration::from_secs(10);
/// How much of a response that no handler wants is read, and for how long. A breaker counts a
/// success at the body's end, and only then can the connection be reused.
const DRAIN: (usize, Duration) = (256 * 1024, Duration::from_secs(1));

/// What all of a worker's attempts share.
pub(super) struct Sender<C, H> {
    pub(super) queue: Queue,
    pub(super) codec: Arc<C>,
    pub(super) handler: H,
    pub(super) plan: Plan,
    pub(super) denials: Mutex<Denials>,
}

enum Fate {
    Delivered,
    /// The request is not to blame, so it waits and uses no attempt.
    Postponed(Duration),
    /// The wait is only what the dependency asked for.
    Retry(Duration),
    Dead,
}

/// What is known of an attempt. It is kept outside the attempt's future, which may be dropped.
#[derive(Default)]
struct Progress {
    may_have_had_effect: bool,
    /// How long the whole worker should pause.
    pause: Option<Duration>,
    error: Option<String>,
    response: Option<ResponseSummary>,
    secret_values: Vec<String>,
}

impl Progress {
    fn fail(&mut self, fate: Fate, error: impl Into<String>) -> Fate {
        self.error = Some(error.into());
        fate
    }
}

impl<C, H> Sender<C, H> {
    pub(super) async fn attempt<S, Req>(
        self: Arc<Self>,
        mut claim: Claim,
        service: S,
        signals: Signals,
    ) -> Finished
    where
        S: Service<Req, Error: Into<BoxError> + 'static>,
        C: Encode<Req> + Judge<S::Response>,
        H: Handler<C::Whole>,
    {
        let mut progress = Progress::default();
        // An expired lease counts as an attempt, or a request that crashes its worker would never stop.
        if claim.attempts > self.plan.max_attempts || claim.was_abandoned && !claim.is_idempotent {
            progress.may_have_had_effect = true;
            let error = format!("its worker stopped during attempt {}", claim.attempts);
            claim.attempts = claim.attempts.saturating_sub(1);
            let fate = progress.fail(Fate::Dead, error);
            return self.finish::<Req>(&claim, fate, progress);
        }
        let interrupted = signals.interrupted(claim.is_ordered);
        let send = context::detached(self.send(&mut claim, service, &mut progress));
        let send = AssertUnwindSafe(timeout(self.plan.timeout, send)).catch_unwind();
        let end = tokio::select! {
            biased;
            () = interrupted => None,
            end = send => Some(end),
        };
        let fate = match end {
            Some(Ok(Ok(fate))) => fate,
            Some(Ok(Err(_))) => {
                let error =
                    format!("no answer within worker.timeout, which is {:?}", self.plan.timeout);
                progress.fail(Fate::Retry(Duration::ZERO), error)
            }
            Some(Err(_)) => progress.fail(Fate::Dead, "the attempt panicked"),
            None => {
                progress.fail(Fate::Postponed(Duration::ZERO), "its worker cut the attempt short")
            }
        };
        self.finish::<Req>(&claim, fate, progress)
    }

    /// The fate by this attempt alone.
    async fn send<S, Req>(&self, claim: &mut Claim, service: S, progress: &mut Progress) -> Fate
    where
        S: Service<Req, Error: Into<BoxError> + 'static>,
        C: Encode<Req> + Judge<S::Response>,
        H: Handler<C::Whole>,
    {
        let codec = &*self.codec;
        let record = match self.queue.0.keys.decrypt(claim.id, std::mem::take(&mut claim.record)) {
            Ok(record) => record,
            Err(error @ QueueError::Key(_)) => {
                tracing::error!(queue = self.queue.name(), %error, "the worker lacks a key");
                progress.pause = Some(MIN_PAUSE);
                return Fate::Postponed(KEY_WAIT);
            }
            Err(error) => return progress.fail(Fate::Dead, describe(&error)),
        };
        // While nothing is being refused, nobody needs to know whose request this is.
        let any_denials = !self.denials().is_empty();
        let identity = any_denials.then(|| codec.identity(&record));
        let paused = identity.as_ref().and_then(|it| self.denials().pause_of(it, Instant::now()));
        if let Some(wait) = paused {
            return Fate::Postponed(wait);
        }
        let request = match codec.decode(&record, claim.is_idempotent).await {
            Ok(request) => request,
            Err(Unsendable::ForGood(error)) => return progress.fail(Fate::Dead, describe(&error)),
            Err(Unsendable::ForNow(error)) => {
                let fate = self.deny(codec.identity(&record), Denial::Unauthenticated, progress);
                return progress.fail(fate, describe(&*error));
            }
        };

        progress.secret_values = codec.secret_values(&request);
        progress.may_have_had_effect = true;
        let Sent { result, outcome, had_no_effect, is_redirected } =
            send(service, codec, request, claim.is_idempotent).await;
        let fate = match outcome {
            Outcome::Rejected { wait } => {
                progress.pause = Some(wait.max(MIN_PAUSE));
                Fate::Postponed(Duration::ZERO)
            }
            Outcome::Transient { wait } => Fate::Retry(wait),
            Outcome::Answered | Outcome::Permanent => Fate::Dead,
        };
        let response = match result {
            Ok(response) => response,
            Err(error) => {
                progress.may_have_had_effect = !had_no_effect;
                // A rejection would hide the error that tripped the breaker.
                if error.is_rejection() && (claim.is_idempotent || had_no_effect) {
                    return fate;
                }
                return progress.fail(fate, describe(&error));
            }
        };
        if outcome == Outcome::Answered && codec.accepts(&response) {
            identity.inspect(|identity| self.denials().clear(identity));
            return self.deliver(claim, response, progress).await;
        }

        let denial = codec.denial(&response).filter(|_| matches!(fate, Fate::Dead));
        let is_unauthenticated = denial == Some(Denial::Unauthenticated) && !is_redirected;
        progress.may_have_had_effect = !had_no_effect && !is_unauthenticated;
        progress.error = Some(codec.describe(&response));
        let fate =
            denial.map_or(fate, |denial| self.deny(codec.identity(&record), denial, progress));
        progress.response = codec.summarize(&codec.read(response, MAX_QUOTED, DRAIN.1).await.0);
        fate
    }

    /// Gives a good response to the handler.
    async fn deliver<Res>(&self, claim: &Claim, response: Res, progress: &mut Progress) -> Fate
    where
        C: Judge<Res>,
        H: Handler<C::Whole>,
    {
        if !H::WANTS_RESPONSE {
            // The head has said that the work is done, whatever becomes of the body.
            let _ = self.codec.read(response, DRAIN.0, DRAIN.1).await;
            return Fate::Delivered;
        }
        let Plan { max_response, timeout, .. } = self.plan;
        let (response, end) = self.codec.read(response, max_response, timeout).await;
        progress.response = self.codec.summarize(&response);
        let (step, error) = match end {
            Ok(()) => match self.handler.handle(claim.id, response).await {
                Ok(()) => return Fate::Delivered,
                Err(error) => ("the handler failed", error),
            },
            Err(Unread::Broken(error)) => ("the response broke off", error),
            Err(Unread::TooLarge) => {
                let error =
                    format!("the response is over worker.max_response, {max_response} bytes");
                return progress.fail(Fate::Dead, error);
            }
        };
        progress.fail(Fate::Retry(Duration::ZERO), format!("{step}: {}", describe(&*error)))
    }

    /// The fate of a request whose credentials were refused, or could not be had.
    fn deny(&self, identity: Identity, denial: Denial, progress: &mut Progress) -> Fate {
        let is_service = identity == Identity::Service;
        // Otherwise waiting may never help, and the request has to end some day.
        let is_free = denial == Denial::Unauthenticated && !matches!(identity, Identity::Stored(_));
        let Some(pause) = self.denials().add(identity, denial, Instant::now()) else {
            return Fate::Dead;
        };
        tracing::warn!(queue = self.queue.name(), ?pause, "requests pause for want of credentials");
        progress.pause = is_service.then_some(pause);
        if is_free { Fate::Postponed(pause) } else { Fate::Retry(pause) }
    }

    /// Adds the backoff and the limits on repeating, and makes the failure fit to store.
    fn finish<Req>(&self, claim: &Claim, fate: Fate, mut progress: Progress) -> Finished
    where
        C: Encode<Req>,
    {
        let attempts = claim.attempts + 1;
        let is_in_doubt = progress.may_have_had_effect && !claim.is_idempotent;
        let (disposition, attempts, label) = match fate {
            Fate::Delivered => (Disposition::Delivered, attempts, "delivered"),
            Fate::Postponed(wait) if !is_in_doubt => {
                (Disposition::Wait(wait), claim.attempts, "rejected")
            }
            Fate::Retry(wait) if !is_in_doubt && attempts < self.plan.max_attempts => {
                let backoff = self.plan.backoff.delay(attempts, None, &mut rand::rng());
                (Disposition::Wait(wait.max(backoff).min(MAX_WAIT)), attempts, "retried")
            }
            _ => (Disposition::Dead, attempts, "dead"),
        };
        let clean = |text: &str| {
            let values = progress.secret_values.iter();
            self.codec
                .redact(&values.fold(text.to_owned(), |text, value| text.replace(value, HIDDEN)))
        };
        let failure = progress.error.as_deref().map(|error| {
            let note = "the request is not idempotent, and may have had an effect";
            let error =
                if is_in_doubt { format!("{}; {note}", clean(error)) } else { clean(error) };
            let response = progress.response.take().map(|response| ResponseSummary {
                request_id: response.request_id.as_deref().map(clean),
                body: clean(&response.body),
                ..response
            });
            Failure { error, response }
        });
        let keys = &self.queue.0.keys;
        let stored = failure.as_ref().map(|failure| keys.encrypt(claim.id, failure.encode()));
        Finished {
            id: claim.id,
            settlement: Settlement { seq: claim.seq, attempts, disposition, failure: stored },
            pause: progress.pause,
            label,
            error: failure.unwrap_or_default().error,
        }
    }

    fn denials(&self) -> MutexGuard<'_, Denials> {
        self.denials.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
