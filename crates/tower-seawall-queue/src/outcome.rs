//! What an attempt's outcome means to the queue.

use std::time::Duration;

use tower_seawall::{Error, ErrorKind, Health, Hint, Resend, Verdict};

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
    pub(crate) fn of(verdict: Verdict, error: Option<&Error>) -> Self {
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

/// Whether a failed attempt is known to have had no effect, so that even a request that is not
/// idempotent may go again.
pub(crate) fn had_no_effect(verdict: Verdict, error: Option<&Error>) -> bool {
    verdict.resend == Resend::Always || error.is_some_and(|error| !error.may_have_run())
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
