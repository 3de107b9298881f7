//! The decisions of one failed call: who may have the request, and which failure the caller gets.

use std::sync::Arc;

use super::{Degrade, Failure};
use crate::{Error, Verdict};

/// A failure, with its response if it was one.
pub(super) struct Failed<T> {
    why: Failure,
    response: Option<T>,
}

impl<T> Failed<T> {
    #[cold]
    pub(super) fn new<P: Degrade<Res, Answer = T>, Res>(
        rung: Option<Arc<str>>,
        outcome: Result<T, Error>,
        verdict: Verdict,
    ) -> Self {
        let (status, response, error) = match outcome {
            Ok(response) => (P::failed_status(&response), Some(response), None),
            Err(error) => (None, None, Some(Arc::new(error))),
        };
        Self { why: Failure { rung, error, status, verdict }, response }
    }
}

/// How far a call has got on the ladder.
pub(super) struct Failover<T> {
    /// The rungs that have had their turn.
    pub(super) turns: usize,
    /// How often the request has been handed out, the primary included.
    pub(super) attempts: u32,
    pub(super) primary: Failure,
    pub(super) previous: Failure,
    /// What the caller gets if no rung answers.
    cause: Failed<T>,
    idempotent: bool,
    pub(super) may_have_run: bool,
    pub(super) may_have_written: bool,
}

impl<T> Failover<T> {
    pub(super) fn new(cause: Failed<T>, idempotent: bool) -> Self {
        let (primary, previous) = (cause.why.clone(), cause.why.clone());
        let (may_have_run, may_have_written) = (primary.may_have_run(), primary.may_have_written());
        Self {
            turns: 0,
            attempts: 1,
            primary,
            previous,
            cause,
            idempotent,
            may_have_run,
            may_have_written,
        }
    }

    /// Whether the request can go to another rung without repeating an effect.
    pub(super) fn may_resend(&self) -> bool {
        self.idempotent || !self.may_have_run
    }

    /// Counts a rung's failure. A function's is often a mere miss, which says less than a rejection.
    pub(super) fn fail(&mut self, failed: Failed<T>, is_service: bool) {
        self.previous = failed.why.clone();
        self.may_have_run |= failed.why.may_have_run();
        self.may_have_written |= failed.why.may_have_written();
        let is_first_real =
            is_service && self.cause.why.is_rejection() && !failed.why.is_rejection();
        // An earlier failure would tell the caller that it is safe to send the request again.
        if is_first_real || !self.may_resend() {
            self.cause = failed;
        }
    }

    pub(super) fn into_cause(self) -> Result<T, Error> {
        let Self { cause: Failed { why, response }, primary, previous, .. } = self;
        drop((primary, previous));
        let error: Option<Arc<Error>> = why.error;
        response.ok_or_else(|| Error::reclaim(error.expect("a failure is a response or an error")))
    }
}
