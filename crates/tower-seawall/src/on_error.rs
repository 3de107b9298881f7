//! The protocol for any service.

use std::fmt;

use crate::{
    Error, ErrorKind, Verdict,
    protocol::{Classify, Hold, Inspect, Protocol, Repeat},
};

/// The protocol for any service: an `Ok` is a success, every error is a failure that may pass, and
/// every request is safe to repeat, until you narrow that.
///
/// Do not use it for HTTP or gRPC, where a 503 is an `Ok`.
///
/// ```
/// use std::io::{self, ErrorKind::NotFound};
/// use tower_seawall::{CircuitBreakerLayer, OnError, RetryLayer};
///
/// let protocol = OnError::new()
///     .when(|error| error.downcast_ref::<io::Error>().is_none_or(|io| io.kind() != NotFound))
///     .idempotent_if(|sql: &String| sql.starts_with("SELECT"));
///
/// let retry = RetryLayer::builder(protocol.clone()).build()?;
/// let breaker = CircuitBreakerLayer::builder(protocol, "db").build()?;
/// # Ok::<_, tower_seawall::InvalidSetting>(())
/// ```
#[derive(Clone, Copy, Default)]
pub struct OnError<C = Standard, I = Standard, R = Standard> {
    classify: C,
    idempotent: I,
    repeat: R,
}

/// Stands for a closure that you have not given.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standard;

/// The predicate given to [`OnError::when`].
#[derive(Clone, Copy, Debug)]
pub struct When<F>(F);

impl OnError {
    /// Takes every error as transient, and every request as safe to repeat.
    pub const fn new() -> Self {
        Self { classify: Standard, idempotent: Standard, repeat: Standard }
    }
}

impl<I, R> OnError<Standard, I, R> {
    /// Says which of the inner service's errors are transient. The rest are the caller's fault,
    /// like a 404: they are not retried, and the breaker takes them as successes. Timeouts stay
    /// transient.
    pub fn when<F>(self, is_transient: F) -> OnError<When<F>, I, R>
    where
        F: Fn(&Error) -> bool + Clone,
    {
        OnError { classify: When(is_transient), idempotent: self.idempotent, repeat: self.repeat }
    }

    /// Replaces the classifier. Return `None` to keep the standard verdict. The closure never sees
    /// a rejection.
    pub fn classify<Res, F>(self, classify: F) -> OnError<F, I, R>
    where
        F: Fn(Result<&Res, &Error>) -> Option<Verdict> + Clone,
    {
        OnError { classify, idempotent: self.idempotent, repeat: self.repeat }
    }
}

impl<C, I, R> OnError<C, I, R> {
    /// Says which requests are safe to send twice.
    pub fn idempotent_if<Req, F>(self, idempotent: F) -> OnError<C, F, R>
    where
        F: Fn(&Req) -> bool + Clone,
    {
        OnError { classify: self.classify, idempotent, repeat: self.repeat }
    }

    /// Copies a request that is not `Clone`. `None` means that this one goes only once.
    pub fn repeat_with<Req, F>(self, repeat: F) -> OnError<C, I, F>
    where
        F: Fn(&Req) -> Option<Req> + Clone,
    {
        OnError { classify: self.classify, idempotent: self.idempotent, repeat }
    }
}

impl<C, I, R> fmt::Debug for OnError<C, I, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnError").finish_non_exhaustive()
    }
}

impl<C: Clone, I: Clone, R: Clone> Protocol for OnError<C, I, R> {}

impl<Req, C: Clone, I: Idempotency<Req>, R: Clone> Inspect<Req> for OnError<C, I, R> {
    fn is_idempotent(&self, request: &Req) -> bool {
        self.idempotent.holds_for(request)
    }
}

impl<Req, C: Clone, I: Idempotency<Req>, R: Copier<Req>> Repeat<Req> for OnError<C, I, R> {
    type Spare = Req;

    fn keep(&self, request: &mut Req) -> Option<Req> {
        self.repeat.copy(request)
    }

    fn repeat(&self, spare: &mut Req, _attempts: u32) -> Option<Req> {
        self.repeat.copy(spare)
    }
}

impl<Res, C: Judge<Res>, I: Clone, R: Clone> Classify<Res> for OnError<C, I, R> {
    type Held<H: Hold> = Res;

    fn classify(&self, outcome: Result<&Res, &Error>) -> Verdict {
        let standard = if outcome.is_ok() { Verdict::SUCCESS } else { Verdict::TRANSIENT };
        self.classify.judge(outcome).unwrap_or(standard)
    }

    #[inline(always)]
    fn carry<H: Hold>(&self, response: Res, _: Option<H>) -> Res {
        response
    }
}

/// A classifier, or its absence.
pub trait Judge<Res>: Clone {
    fn judge(&self, outcome: Result<&Res, &Error>) -> Option<Verdict>;
}

impl<Res> Judge<Res> for Standard {
    fn judge(&self, _: Result<&Res, &Error>) -> Option<Verdict> {
        None
    }
}

impl<Res, F: Fn(&Error) -> bool + Clone> Judge<Res> for When<F> {
    fn judge(&self, outcome: Result<&Res, &Error>) -> Option<Verdict> {
        let error = outcome.err().filter(|error| error.kind() == ErrorKind::Inner)?;
        (!self.0(error)).then_some(Verdict::SUCCESS)
    }
}

impl<Res, F: Fn(Result<&Res, &Error>) -> Option<Verdict> + Clone> Judge<Res> for F {
    fn judge(&self, outcome: Result<&Res, &Error>) -> Option<Verdict> {
        self(outcome)
    }
}

/// A test for idempotency, or its absence.
pub trait Idempotency<Req>: Clone {
    fn holds_for(&self, request: &Req) -> bool;
}

impl<Req> Idempotency<Req> for Standard {
    fn holds_for(&self, _: &Req) -> bool {
        true
    }
}

impl<Req, F: Fn(&Req) -> bool + Clone> Idempotency<Req> for F {
    fn holds_for(&self, request: &Req) -> bool {
        self(request)
    }
}

/// A way to copy a request.
#[diagnostic::on_unimplemented(
    message = "`RetryLayer` cannot repeat requests of type `{Req}`",
    note = "make them `Clone`, or use `RetryLayer::builder(OnError::new().repeat_with(..))`"
)]
pub trait Copier<Req>: Clone {
    fn copy(&self, request: &Req) -> Option<Req>;
}

#[diagnostic::do_not_recommend]
impl<Req: Clone> Copier<Req> for Standard {
    fn copy(&self, request: &Req) -> Option<Req> {
        Some(request.clone())
    }
}

#[diagnostic::do_not_recommend]
impl<Req, F: Fn(&Req) -> Option<Req> + Clone> Copier<Req> for F {
    fn copy(&self, request: &Req) -> Option<Req> {
        self(request)
    }
}
