//! The one error that every layer returns.

use std::{any::Any, error::Error as StdError, fmt, io, iter, sync::Arc, time::Duration};

use crate::plumbing::{FOREVER, clock::Span};

/// Any error, boxed. An inner service's error must convert to this.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// Why a call failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The breaker is open, so the call was not sent.
    CircuitOpen,
    /// The bulkhead had no free slot, so the call was not sent.
    BulkheadFull,
    /// The rate limit had no room, so the call was not sent.
    RateLimited,
    /// The same call keeps giving the same error, so the loop guard did not send it.
    LoopDetected,
    /// A time limit ran out: one of ours, or the HTTP or gRPC client's own.
    Timeout,
    /// The inner service failed. [`Error::downcast_ref`] reaches its error.
    Inner,
}

impl ErrorKind {
    /// The kind in `snake_case`, as logs and metrics spell it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::CircuitOpen => "circuit_open",
            Self::BulkheadFull => "bulkhead_full",
            Self::RateLimited => "rate_limited",
            Self::LoopDetected => "loop_detected",
            Self::Timeout => "timeout",
            Self::Inner => "inner",
        }
    }
}

/// The error of every layer. It is never nested, whatever the order of the layers.
///
/// ```
/// use tower_seawall::{CircuitBreakerLayer, ErrorKind, Protect};
///
/// # #[tokio::main] async fn main() {
/// let breaker = CircuitBreakerLayer::on_error("disk");
/// let error = breaker.run(|| tokio::fs::read("no such file")).await.unwrap_err();
///
/// assert_eq!(error.kind(), ErrorKind::Inner);
/// assert_eq!(error.name(), Some("disk"));
/// assert!(error.downcast_ref::<std::io::Error>().is_some());
/// # }
/// ```
#[derive(Debug)]
pub struct Error {
    kind: ErrorKind,
    stage: Stage,
    gave_up: bool,
    via: Via,
    /// How often a call that the loop guard refused has given the same error.
    repeats: u32,
    name: Option<Arc<str>>,
    retry_after: Span,
    source: Option<BoxError>,
}

/// What the error came out of. Only a client's own error can show that this request was never sent,
/// since a service may have done other things before it failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Via {
    /// A client that sends the one request, or one of our layers.
    Client,
    /// Some other service.
    Service,
    /// A call that some other service made through our layers.
    NestedCall,
}

/// How far the call got, which decides whose fault the error is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// One of our layers refused to start it.
    Rejected,
    /// The inner service failed in `poll_ready`.
    Unready,
    Sent,
    /// It was under way when a remote caller's deadline passed.
    Abandoned,
}

impl Error {
    /// Wraps an inner service's error.
    ///
    /// An error of this type keeps its meaning, even if another layer has boxed or wrapped it.
    pub fn new(error: impl Into<BoxError> + 'static) -> Self {
        Self::from_inner(error, None)
    }

    /// `service` is `None` if the error is from one of our layers.
    pub(crate) fn from_inner(error: impl Into<BoxError> + 'static, service: Option<Via>) -> Self {
        // Looking before boxing is what lets a rejection cross the stack with no allocation.
        let mut error = Some(error);
        let ours =
            (&mut error as &mut dyn Any).downcast_mut::<Option<Self>>().and_then(Option::take);
        let found =
            ours.map_or_else(|| Self::find_in_box(error.expect("it was not taken").into()), Ok);
        match found {
            Ok(ours) if service.is_some() => ours.nested(),
            Ok(ours) => ours,
            Err(foreign) => Self {
                source: Some(foreign),
                via: service.unwrap_or(Via::Client),
                ..Self::bare(ErrorKind::Inner, Stage::Sent)
            },
        }
    }

    fn find_in_box(error: BoxError) -> Result<Self, BoxError> {
        error.downcast::<Self>().map(|ours| *ours).or_else(|wrapper| {
            match Self::find(&*wrapper).map(Self::without_source) {
                Some(meaning) => Ok(Self { source: Some(wrapper), ..meaning }),
                None => Err(wrapper),
            }
        })
    }

    /// Finds an error of this type in `error` or among its sources.
    pub fn find<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a Self> {
        causes(error).find_map(|cause| cause.downcast_ref())
    }

    /// Why the call failed.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The name of the policy or layer that the call went through, if it has one.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// How long to wait before calling again, where that is known.
    pub fn retry_after(&self) -> Option<Duration> {
        (self.retry_after != Span::UNLIMITED).then(|| self.retry_after.duration())
    }

    /// Whether a layer refused the call, so that it never reached the dependency.
    pub fn is_rejection(&self) -> bool {
        self.stage == Stage::Rejected
    }

    /// Whether the request may have had an effect. It has had none if a layer refused it, or the
    /// service never became ready.
    ///
    /// A rejection that your own service passes on is another matter, since the service ran.
    pub fn may_have_run(&self) -> bool {
        self.via == Via::NestedCall || !matches!(self.stage, Stage::Rejected | Stage::Unready)
    }

    /// Whether retries were used up or a breaker is open, so that retrying at once cannot help.
    pub fn gave_up(&self) -> bool {
        self.gave_up
    }

    /// The first error of type `E` among this error's sources.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        self.causes().find_map(|cause| cause.downcast_ref())
    }

    /// Takes out the inner service's error if it is an `E`, and otherwise gives this one back.
    pub fn try_into_source<E: StdError + 'static>(mut self) -> Result<E, Self> {
        match self.source.take_if(|source| source.is::<E>()).map(|source| source.downcast()) {
            Some(Ok(source)) => Ok(*source),
            _ => Err(self),
        }
    }

    pub(crate) fn bare(kind: ErrorKind, stage: Stage) -> Self {
        Self {
            kind,
            stage,
            gave_up: false,
            via: Via::Client,
            repeats: 0,
            name: None,
            retry_after: Span::UNLIMITED,
            source: None,
        }
    }

    pub(crate) fn rejection(kind: ErrorKind, retry_after: Option<Duration>) -> Self {
        Self {
            retry_after: retry_after.map(|wait| wait.min(FOREVER)).into(),
            ..Self::bare(kind, Stage::Rejected)
        }
    }

    pub(crate) fn loop_detected(repeats: u32, wait: Duration) -> Self {
        Self { repeats, gave_up: true, ..Self::rejection(ErrorKind::LoopDetected, Some(wait)) }
    }

    /// Takes back an error that was shared. If someone still holds it, it becomes the source.
    pub(crate) fn reclaim(shared: Arc<Self>) -> Self {
        Arc::try_unwrap(shared).unwrap_or_else(|held| {
            let meaning = held.without_source();
            Self { source: Some(Box::new(held)), ..meaning }
        })
    }

    /// What this error says about `name`, without the inner error's text.
    pub(crate) fn summary(&self, name: &str) -> String {
        Self { name: Some(name.into()), ..self.without_source() }.to_string()
    }

    pub(crate) fn nested(self) -> Self {
        Self { via: Via::NestedCall, ..self }
    }

    pub(crate) fn via(&self) -> Via {
        self.via
    }

    pub(crate) fn stage(&self) -> Stage {
        self.stage
    }

    pub(crate) fn causes(&self) -> impl Iterator<Item = &(dyn StdError + 'static)> {
        self.source().into_iter().flat_map(causes)
    }

    /// Marks an error from `poll_ready`, unless it already has a meaning of ours.
    pub(crate) fn unready(self) -> Self {
        if self.kind == ErrorKind::Inner { Self { stage: Stage::Unready, ..self } } else { self }
    }

    /// Names the error, unless a layer nearer to the failure already has.
    pub(crate) fn name_after(&mut self, name: Option<&Arc<str>>) {
        if self.name.is_none() {
            self.name = name.cloned();
        }
    }

    pub(crate) fn give_up(&mut self) {
        self.gave_up = true;
    }

    pub(crate) fn without_source(&self) -> Self {
        Self { name: self.name.clone(), source: None, ..*self }
    }

    /// Keeps this error's source, and takes the rest from `other`.
    #[cfg(feature = "http")]
    pub(crate) fn with_meaning_of(self, other: Self) -> Self {
        let stage = if self.stage == Stage::Unready { self.stage } else { other.stage };
        let (name, gave_up) = (other.name.or(self.name), other.gave_up || self.gave_up);
        Self { stage, gave_up, name, via: self.via.max(other.via), source: self.source, ..other }
    }

    #[cfg(feature = "reqwest")]
    pub(crate) fn source_mut<E: StdError + 'static>(&mut self) -> Option<&mut E> {
        self.source.as_mut()?.downcast_mut()
    }

    #[cfg(feature = "tonic")]
    pub(crate) fn map_source(self, wrap: impl FnOnce(Option<BoxError>) -> BoxError) -> Self {
        Self { source: Some(wrap(self.source)), ..self }
    }
}

/// `error` and its sources. `io::Error::source` skips the error that it wraps; this does not.
fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|wrapped| wrapped as _),
        None => error.source(),
    })
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name().unwrap_or("the service");
        match self.kind {
            ErrorKind::CircuitOpen => write!(f, "{name} is unavailable")?,
            ErrorKind::BulkheadFull => write!(f, "{name} has too many calls in flight")?,
            ErrorKind::RateLimited if self.retry_after().is_none() => {
                write!(f, "the call costs more than the rate limit of {name} ever allows at once")?;
            }
            ErrorKind::RateLimited => write!(f, "{name} is over its rate limit")?,
            ErrorKind::LoopDetected => write!(
                f,
                "{name} gave the same error {} times for the same arguments, so that call is refused",
                self.repeats
            )?,
            ErrorKind::Timeout if self.is_rejection() => {
                write!(f, "the deadline passed before {name} was called")?;
            }
            ErrorKind::Timeout => write!(f, "{name} did not answer in time")?,
            ErrorKind::Inner => match &self.source {
                Some(source) => write!(f, "{name} failed: {source}")?,
                None => write!(f, "{name} failed")?,
            },
        }
        self.retry_after().map_or(Ok(()), |wait| write!(f, " for about {}", Roughly(wait)))
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

/// A wait in one unit, rounded up, so that whoever obeys it does not come back too early.
struct Roughly(Duration);

impl fmt::Display for Roughly {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_nanos().div_ceil(1_000_000) {
            millis @ ..1_000 => write!(f, "{millis} ms"),
            millis @ ..=120_000 => write!(f, "{} s", millis.div_ceil(1_000)),
            millis => write!(f, "{} min", millis.div_ceil(60_000)),
        }
    }
}
