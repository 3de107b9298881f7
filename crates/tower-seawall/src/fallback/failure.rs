//! Why the primary or a rung gave no answer.

use std::{fmt, sync::Arc, time::Duration};

use crate::{BoxError, Error, Hint, Resend, Verdict};

/// Why the primary, or an earlier rung, gave no answer.
#[derive(Clone, Debug)]
pub struct Failure {
    pub(super) rung: Option<Arc<str>>,
    pub(super) error: Option<Arc<Error>>,
    pub(super) status: Option<u16>,
    pub(super) verdict: Verdict,
}

impl Failure {
    /// The rung that failed, or `None` for the primary.
    pub fn rung(&self) -> Option<&str> {
        self.rung.as_deref()
    }

    /// The error, unless the failure was a response.
    pub fn error(&self) -> Option<&Error> {
        self.error.as_deref()
    }

    /// A failed response's `grpc-status` if it has one, and otherwise its HTTP status.
    pub fn status(&self) -> Option<u16> {
        self.status
    }

    /// How long the error or the response asks callers to wait.
    pub fn retry_after(&self) -> Option<Duration> {
        self.error().and_then(Error::retry_after).or(self.verdict.hint.map(Hint::duration))
    }

    /// Whether the request may have had an effect.
    pub fn may_have_run(&self) -> bool {
        self.verdict.resend != Resend::Always && self.error().is_none_or(Error::may_have_run)
    }

    /// Whether stored answers may be out of date now. A server that turns a write away changes nothing.
    pub(super) fn may_have_written(&self) -> bool {
        self.may_have_run() && !matches!(self.status, Some(400..=499 | 503))
    }

    pub(super) fn is_rejection(&self) -> bool {
        self.error().is_some_and(Error::is_rejection)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.rung().unwrap_or("the primary");
        match (&self.error, self.status) {
            (Some(error), _) => error.fmt(f),
            (None, Some(status)) => write!(f, "{name} answered with status {status}"),
            (None, None) => write!(f, "{name} answered with a failure"),
        }
    }
}

/// The error of a [function](super::FallbackBuilder::function) rung. `?` and `into` make one from any
/// error or string.
// A plain `BoxError` here would fail to compile in an async block that is given to `tokio::spawn`.
#[derive(Debug)]
pub struct Miss(pub(super) BoxError);

impl<E: Into<BoxError>> From<E> for Miss {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}
