//! One attempt, and what its outcome means to the queue.

use std::time::Duration;

use tower::{Service, ServiceExt};
use tower_seawall::{BoxError, Error, ErrorKind, Health, Hint, Resend, Verdict};

use crate::codec::{Encode, Judge};

/// The longest that a request waits for one attempt, so that no hint can park it for ever.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// The dependency is well, though it may have refused this request.
    Answered,
    /// A layer refused the call, so it never reached the dependency.
    Rejected {
        wait: Duration,
    },
    /// It may work later.
    Transient {
        wait: Duration,
    },
    Permanent,
}

impl Outcome {
    /// `gave_up` is not consulted: it rules out a retry now, which is just when the queue is of use.
    fn of(verdict: Verdict, error: Option<&Error>) -> Self {
        let hint = verdict.hint.map(Hint::duration).or(error.and_then(Error::retry_after));
        let wait = hint.unwrap_or_default().min(MAX_WAIT);
        // A caller's deadline ends that caller's retries, and says nothing of a later attempt.
        let ran_out = verdict.health == Health::Cancelled
            || error.is_some_and(|error| error.kind() == ErrorKind::Timeout)
                && verdict.health == Health::Neutral;

        if error.is_some_and(Error::is_rejection) {
            Self::Rejected { wait }
        } else if verdict.resend != Resend::Never || ran_out {
            Self::Transient { wait }
        } else if error.is_none() && verdict.health == Health::Success {
            Self::Answered
        } else {
            Self::Permanent
        }
    }
}

/// An attempt that has been made and judged.
pub(crate) struct Sent<Res> {
    pub(crate) result: Result<Res, Error>,
    pub(crate) outcome: Outcome,
    /// It is known to have had no effect, so even a request that is not idempotent may go again.
    pub(crate) had_no_effect: bool,
    /// The response may answer a later request, and so proves nothing about this one.
    pub(crate) is_redirected: bool,
}

pub(crate) async fn send<S, C, Req>(
    service: S,
    codec: &C,
    request: Req,
    is_idempotent: bool,
) -> Sent<S::Response>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
    C: Encode<Req> + Judge<S::Response>,
{
    let target = if is_idempotent { None } else { codec.target(&request) };
    let result = service.oneshot(request).await;
    let result = result.map_err(|error| codec.explain(Error::from_service::<S>(error)));
    let verdict = Verdict::of(result.as_ref(), |outcome| codec.classify(outcome));
    let error = result.as_ref().err();
    let is_redirected = result.as_ref().is_ok_and(|it| codec.is_redirected::<S>(it, &target));
    let was_refused =
        verdict.resend == Resend::Always || error.is_some_and(|it| !it.may_have_run());
    let (outcome, had_no_effect) = (Outcome::of(verdict, error), was_refused && !is_redirected);
    Sent { result, outcome, had_no_effect, is_redirected }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_hint_parks_a_request_for_ever() {
        let verdict = Verdict::THROTTLED.after(Duration::MAX);
        assert_eq!(Outcome::of(verdict, None), Outcome::Transient { wait: MAX_WAIT });
    }

    #[test]
    fn an_attempt_that_was_cut_short_may_work_later() {
        let wait = Duration::ZERO;
        assert_eq!(Outcome::of(Verdict::CANCELLED, None), Outcome::Transient { wait });
    }
}
