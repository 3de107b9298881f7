//! One policy's settings.

use std::{sync::Arc, time::Duration};

use crate::{
    BulkheadLayer, CircuitBreakerLayer, OnError, RetryLayer,
    breaker::{CircuitBreakerBuilder, State},
    bulkhead::BulkheadBuilder,
    hedge::Delay,
    keyed::KeyLimits,
    protocol::Tuning,
    rate_limit::Rate,
    retry::{Backoff, Jitter, RetryBuilder},
};

pub(super) const DEFAULT_ATTEMPT: Duration = Duration::from_secs(10);
/// A reasoning model can be silent this long, before its answer or within it.
pub(super) const MODEL_SILENCE: Duration = Duration::from_secs(600);

/// The settings for one dependency or one kind of route. See the [module's docs](super).
///
/// | By default | On a client | On a server |
/// |---|---|---|
/// | Time limits | 10 s an attempt, 30 s in total | 30 s |
/// | Retry and breaker | Each layer's defaults | None |
/// | Calls at once | 1,024 | 1,024, each until its response's head |
/// | [Shedding](crate::shed) | None | On |
/// | Separate state | For each host, up to 1,000 | None |
///
/// A time limit that you set is exact. The default limits grow to fit your other settings and a
/// request's own timeout, and start again while an upload makes progress. A request that cannot be
/// retried may use the whole total for its one attempt.
#[derive(Clone, Debug)]
#[must_use]
pub struct Policy {
    pub(super) name: Arc<str>,
    pub(super) attempt: Option<TimeLimit>,
    pub(super) total: Option<TimeLimit>,
    pub(super) body_idle: Option<TimeLimit>,
    /// `None` leaves a stream's first token to the attempt's limit.
    pub(super) first_token: Option<Duration>,
    pub(super) between_tokens: Option<TimeLimit>,
    pub(super) deadline: Option<Duration>,
    pub(super) retry: RetryBuilder<OnError>,
    pub(super) breaker: CircuitBreakerBuilder<OnError>,
    pub(super) counts: Counts,
    pub(super) bulkhead: BulkheadBuilder<OnError>,
    /// `None` leaves these to the form, since a server's defaults differ from a client's.
    pub(super) retry_on: Option<bool>,
    pub(super) breaker_on: Option<bool>,
    pub(super) bulkhead_on: Option<bool>,
    pub(super) sheds: bool,
    pub(super) hedge: Option<Delay>,
    /// The hedge comes from a file's `[defaults]`, so a server does not take it.
    pub(super) hedge_is_for_clients: bool,
    pub(super) force: Option<Force>,
    /// It comes from a file's `[defaults]`, so a server does not take it.
    pub(super) force_is_for_clients: bool,
    pub(super) rates: Vec<Rate>,
    /// `None` paces a model that has no replicas.
    pub(super) pace: Option<bool>,
    #[cfg(feature = "balance")]
    pub(super) balance: super::replicas::Balance,
    pub(super) keys: Option<KeyLimits>,
    pub(super) tuning: Tuning,
    #[cfg_attr(not(feature = "metrics"), expect(dead_code))]
    pub(super) metrics: bool,
}

/// What a policy's breaker counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Deserialize), serde(rename_all = "lowercase"))]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum Counts {
    /// Each attempt. The breaker is inside the retry, so a trip ends the retries.
    #[default]
    Attempts,
    /// Each whole call. The breaker is around the retry.
    Calls,
}

/// "open" refuses every call, and "closed" keeps every breaker from tripping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "config", derive(serde::Deserialize), serde(rename_all = "lowercase"))]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub(super) enum Force {
    Open,
    Closed,
}

impl Force {
    pub(super) fn state(self) -> State {
        match self {
            Self::Open => State::Open,
            Self::Closed => State::Closed,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct TimeLimit {
    pub(super) limit: Duration,
    /// A default gives way to uploads and to calls that cannot be repeated. A set limit is exact.
    pub(super) is_default: bool,
}

impl TimeLimit {
    fn by_default(limit: Duration) -> Option<Self> {
        Some(Self { limit, is_default: true })
    }

    pub(super) fn exact(limit: Duration) -> Self {
        Self { limit, is_default: false }
    }

    pub(super) fn if_set(self) -> Option<Duration> {
        (!self.is_default).then_some(self.limit)
    }

    /// A default grows to `least`, and a limit that was set stays.
    #[inline]
    pub(super) fn at_least(self, least: Duration) -> Self {
        Self { limit: if self.is_default { self.limit.max(least) } else { self.limit }, ..self }
    }
}

impl Policy {
    /// The defaults, which are safe for production. `name` appears in errors, logs and metrics.
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        let name = name.into();
        Self {
            attempt: TimeLimit::by_default(DEFAULT_ATTEMPT),
            total: TimeLimit::by_default(3 * DEFAULT_ATTEMPT),
            // Its length is the timeout layer's own default.
            body_idle: TimeLimit::by_default(Duration::MAX),
            first_token: None,
            between_tokens: TimeLimit::by_default(MODEL_SILENCE),
            deadline: None,
            retry: RetryLayer::builder(OnError::new()),
            breaker: CircuitBreakerLayer::builder(OnError::new(), name.clone()),
            counts: Counts::Attempts,
            bulkhead: BulkheadLayer::builder(OnError::new(), 1024),
            retry_on: None,
            breaker_on: None,
            bulkhead_on: None,
            sheds: true,
            hedge: None,
            hedge_is_for_clients: false,
            force: None,
            force_is_for_clients: false,
            rates: Vec::new(),
            pace: None,
            #[cfg(feature = "balance")]
            balance: Default::default(),
            keys: Some(KeyLimits::default()),
            tuning: Tuning::default(),
            metrics: true,
            name,
        }
    }

    /// For a model's API over HTTP: OpenAI's and those like it, Anthropic's, Azure's and Gemini's.
    ///
    /// - A request that only generates or embeds is retried wherever the providers' SDKs would retry
    ///   it, unless the error's body shows that to be pointless. It has 4 attempts of 10 minutes each,
    ///   and 30 minutes in all.
    /// - Any other POST is sent again only if it was refused with 429 or 529, or was never sent. reqwest
    ///   can show either only with `Http::redirects_off`.
    /// - A stream is retried until its first token. After that an error is counted, and a stall ends it.
    /// - Calls are [paced](Self::pace), and each model and credential has its own state. Unless you
    ///   set the bulkhead, those that find it full wait for a slot.
    pub fn llm(name: impl Into<Arc<str>>) -> Self {
        let (attempt, total) =
            (TimeLimit::by_default(MODEL_SILENCE), TimeLimit::by_default(3 * MODEL_SILENCE));
        let backoff = Backoff::exponential(Duration::from_millis(500)).max(Duration::from_secs(8));
        let mut policy = Self { attempt, total, ..Self::new(name) };
        let retry = policy.retry.backoff(backoff.jitter(Jitter::Equal));
        policy.retry = retry.max_attempts(4).max_hint(MODEL_SILENCE);
        policy.tuning.unprocessed = vec![429, 529];
        // Audio and images are uploaded as streams, of up to 25 MB.
        policy.tuning.replay_limit = Some(32 << 20);
        policy.tuning.llm = true;
        policy
    }

    /// The policy's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The same settings under another name, so that one policy can inherit from another.
    pub fn renamed(self, name: impl Into<Arc<str>>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// The limit on each attempt, until its response's head. `None` leaves only the total.
    pub fn attempt_timeout(self, limit: impl Into<Option<Duration>>) -> Self {
        Self { attempt: limit.into().map(TimeLimit::exact), ..self }
    }

    /// The limit on all attempts and the waits between them. If you set only this, each attempt
    /// gets at least an equal share of it.
    pub fn total_timeout(self, limit: impl Into<Option<Duration>>) -> Self {
        Self { total: limit.into().map(TimeLimit::exact), ..self }
    }

    /// How long a response's body may stall. See
    /// [`TimeoutBuilder::body_idle`](crate::timeout::TimeoutBuilder::body_idle).
    pub fn body_idle(self, limit: impl Into<Option<Duration>>) -> Self {
        Self { body_idle: limit.into().map(TimeLimit::exact), ..self }
    }

    /// Under [`llm`](Self::llm), the limit on each attempt of a request that asks for a stream, until
    /// its first token. Without this, it has the attempt's limit.
    pub fn first_token_timeout(self, limit: Duration) -> Self {
        Self { first_token: Some(limit), ..self }
    }

    /// Under [`llm`](Self::llm), how long a stream may go without a token once it has begun. Pings are
    /// not tokens. The default is [`body_idle`](Self::body_idle) if you set that, or else 10 minutes.
    pub fn between_tokens_timeout(self, limit: impl Into<Option<Duration>>) -> Self {
        Self { between_tokens: limit.into().map(TimeLimit::exact), ..self }
    }

    /// A whole-call deadline, which also cuts the body and is advertised to the dependency.
    pub fn deadline(self, limit: impl Into<Option<Duration>>) -> Self {
        Self { deadline: limit.into(), ..self }
    }

    /// Turns the retry on, and edits its settings.
    pub fn retry(self, edit: impl FnOnce(RetryBuilder<OnError>) -> RetryBuilder<OnError>) -> Self {
        Self { retry: edit(self.retry), retry_on: Some(true), ..self }
    }

    /// Turns the breaker on, and edits its settings.
    pub fn breaker(
        self,
        edit: impl FnOnce(CircuitBreakerBuilder<OnError>) -> CircuitBreakerBuilder<OnError>,
    ) -> Self {
        Self { breaker: edit(self.breaker), breaker_on: Some(true), ..self }
    }

    /// Whether the breaker counts attempts or whole calls.
    pub fn breaker_counts(self, counts: Counts) -> Self {
        Self { counts, ..self }
    }

    /// Turns the bulkhead on, and edits its settings.
    pub fn bulkhead(
        self,
        edit: impl FnOnce(BulkheadBuilder<OnError>) -> BulkheadBuilder<OnError>,
    ) -> Self {
        Self { bulkhead: edit(self.bulkhead), bulkhead_on: Some(true), ..self }
    }

    /// [Hedges](crate::hedge) slow idempotent calls after this delay, on the retry's budget.
    pub fn hedge(self, delay: impl Into<Delay>) -> Self {
        Self { hedge: Some(delay.into()), hedge_is_for_clients: false, ..self }
    }

    /// [Limits the rate](crate::rate_limit) of attempts, for each host or key.
    pub fn rate_limit(self, rate: Rate) -> Self {
        self.rate_limits([rate])
    }

    /// Keeps to all of up to 8 rates, in place of any set before. An attempt takes from all or from none.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tower_seawall::{Policy, rate_limit::{Rate, Unit}};
    ///
    /// let minute = Duration::from_secs(60);
    /// let rate = |count, unit| Rate::new(count, minute).unit(unit).max_wait(minute);
    /// let policy = Policy::llm("model").rate_limits([rate(500, Unit::Requests), rate(30_000, Unit::Tokens)]);
    /// ```
    pub fn rate_limits(self, rates: impl IntoIterator<Item = Rate>) -> Self {
        Self { rates: rates.into_iter().collect(), ..self }
    }

    /// Whether calls keep to the quotas that an HTTP provider reports in headers such as
    /// `x-ratelimit-remaining`. They wait their turn within their time limits, and each credential has
    /// its own state. It is on under [`llm`](Self::llm), unless the policy has replicas.
    pub fn pace(self, pace: bool) -> Self {
        Self { pace: Some(pace), ..self }
    }

    /// Turns the retry off.
    pub fn no_retry(self) -> Self {
        Self { retry_on: Some(false), ..self }
    }

    /// Turns the breaker off.
    pub fn no_breaker(self) -> Self {
        Self { breaker_on: Some(false), ..self }
    }

    /// Turns the bulkhead off.
    pub fn no_bulkhead(self) -> Self {
        Self { bulkhead_on: Some(false), ..self }
    }

    /// Turns a server's [shedding](crate::shed) off. A client has none in any case.
    pub fn no_shed(self) -> Self {
        Self { sheds: false, ..self }
    }

    /// Keeps separate state for at most `max` keys, and forgets a key that has been unused for `idle`.
    /// The defaults are 1,000 and 10 minutes.
    ///
    /// A key whose breaker is open or whose bulkhead is in use is never forgotten. If no key can be,
    /// new ones share the state of the calls that have no key.
    pub fn keys(self, max: usize, idle: Duration) -> Self {
        Self { keys: Some(KeyLimits { max, idle }), ..self }
    }

    /// Keeps one state for all calls, whatever their host or key.
    pub fn no_keys(self) -> Self {
        Self { keys: None, ..self }
    }

    /// Makes all jitter repeatable, for tests. It turns no pattern on.
    pub fn seed(self, seed: u64) -> Self {
        Self {
            retry: self.retry.seed(seed),
            breaker: self.breaker.seed(!seed),
            #[cfg(feature = "balance")]
            balance: super::replicas::Balance { seed: Some(seed.rotate_left(32)), ..self.balance },
            ..self
        }
    }

    /// Whether the policy reports to the `metrics` facade. With the `metrics` feature it does by
    /// default. A reload does not change this.
    pub fn metrics(self, metrics: bool) -> Self {
        Self { metrics, ..self }
    }
}
