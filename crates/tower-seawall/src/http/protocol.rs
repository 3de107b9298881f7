//! The HTTP protocol and its settings.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, HeaderName, Method, StatusCode};

use super::{
    BodyReader, BodyStart, GaveUp, HttpRequest, HttpResponse, OverHttp, RepeatableRequest,
    RequestHead, ResponseHead,
    classify::judge_head,
    digits, inspect_head,
    llm::is_generation,
    options::{Defaults, Options, Values},
    protocol_forms,
    provider::{self, profile},
    transport::{explain, judge_transport},
};
use crate::{
    Error, Health, Resend, Verdict,
    attempt::ServiceType,
    fallback::Degraded,
    protocol::{
        Classify, Family, Hold, Inspect, Profile, Protocol, ReadBody, Reading, Repeat,
        ReportsQuotas, Subject, Target, Tuning, Upload,
    },
};

/// The [protocol](crate::protocol) for HTTP. See the [module's docs](crate::http) for its verdicts.
#[derive(Clone, Debug)]
pub struct Http(pub(crate) Options<Own>);

type Classifier = dyn Fn(Result<&dyn ResponseHead, &Error>) -> Option<Verdict> + Send + Sync;
type BodyClassifier = dyn Fn(&dyn ResponseHead, &[u8]) -> Option<Verdict> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Own {
    is_for_a_model: bool,
    redirects_off: bool,
    unprocessed: Vec<StatusCode>,
    deadline_header: Option<HeaderName>,
    classify: Option<Arc<Classifier>>,
    classify_body: Option<Arc<BodyClassifier>>,
}

impl Defaults for Own {
    #[inline]
    fn defaults() -> &'static Values<Self> {
        static DEFAULTS: Values<Own> = Values::with(Own {
            is_for_a_model: false,
            redirects_off: false,
            unprocessed: Vec::new(),
            deadline_header: None,
            classify: None,
            classify_body: None,
        });
        &DEFAULTS
    }
}

protocol_forms!(http, Http, "HTTP");

impl Http {
    /// The defaults. GET, HEAD, OPTIONS, TRACE, PUT, DELETE and QUERY are idempotent, unless
    /// they are writes with a precondition, such as `If-Match`.
    pub const fn new() -> Self {
        Self(Options::DEFAULT)
    }

    /// Takes more requests as idempotent. To mark a single one, use [`Idempotent`](super::Idempotent).
    ///
    /// ```
    /// let http = tower_seawall::Http::new().idempotent_if(|request| request.path() == "/search");
    /// ```
    #[must_use]
    pub fn idempotent_if(
        self,
        test: impl Fn(&dyn RequestHead) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self(self.0.edit(|values| values.add_idempotent(test)))
    }

    /// Declares that the dependency honours `Idempotency-Key`, so a request with one is idempotent.
    #[must_use]
    pub fn honours_idempotency_key(self) -> Self {
        self.idempotent_if(|request| {
            request.headers().get("idempotency-key").is_some_and(|key| !key.is_empty())
        })
    }

    /// Also retries 500 and unknown 5xx statuses, for idempotent requests.
    #[must_use]
    pub fn retry_server_errors(self) -> Self {
        Self(self.0.edit(|values| values.retry_server_errors = true))
    }

    /// Declares that the dependency answers with these failed statuses only before it acts, so that
    /// any method may be retried. The status must come straight from a
    /// [known client](crate::KnownClientLayer), and not from the URL that a redirect led to.
    #[must_use]
    pub fn unprocessed(self, statuses: impl IntoIterator<Item = StatusCode>) -> Self {
        Self(self.0.edit(|values| values.own.unprocessed.extend(statuses)))
    }

    /// Declares that your reqwest client has `redirect::Policy::none()`.
    ///
    /// Otherwise its connect error may come from a redirect, after a POST took effect, so only
    /// idempotent requests are retried.
    #[must_use]
    pub fn redirects_off(self) -> Self {
        Self(self.0.edit(|values| values.own.redirects_off = true))
    }

    /// How much of a streaming request body is recorded for a retry, 256 KiB by default. A longer
    /// one goes once, whole. A body that is already in memory has no limit.
    #[must_use]
    pub fn replay_limit(self, bytes: usize) -> Self {
        Self(self.0.edit(|values| values.replay_limit = bytes))
    }

    /// Carries the whole-call deadline in this header, as the milliseconds left. Clients write it,
    /// and a [`ServerLayer`](crate::ServerLayer) reads it.
    #[must_use]
    pub fn deadline_header(self, name: HeaderName) -> Self {
        Self(self.0.edit(|values| values.own.deadline_header = Some(name)))
    }

    /// Replaces the classifier. Return `None` to keep the standard verdict.
    ///
    /// ```
    /// use tower_seawall::{Http, Verdict};
    ///
    /// let http = Http::new().classify(|outcome| {
    ///     (outcome.ok()?.status() == 409).then_some(Verdict::THROTTLED)
    /// });
    /// ```
    ///
    /// The closure never sees a rejection. The response's hint and `x-should-retry: false` still
    /// apply to its verdict.
    #[must_use]
    pub fn classify<F>(self, classify: F) -> Self
    where
        F: Fn(Result<&dyn ResponseHead, &Error>) -> Option<Verdict> + Send + Sync + 'static,
    {
        Self(self.0.edit(|values| values.own.classify = Some(Arc::new(classify))))
    }

    /// Judges a response by the start of its body, where [`classify`](Self::classify) returns `None`.
    /// Only a `Policy` reads bodies, so separate layers never call it. The caller still gets every byte.
    ///
    /// ```
    /// use tower_seawall::{Http, Verdict};
    ///
    /// let http = Http::new().classify_body(|_head, start| {
    ///     start.starts_with(br#"{"ok":false,"error":"ratelimited""#).then_some(Verdict::THROTTLED)
    /// });
    /// ```
    ///
    /// | Response | The closure is given, up to 64 KiB |
    /// |---|---|
    /// | A status from 400 up | As much of the body as comes within a second |
    /// | JSON of a known length | The body |
    /// | Server-sent events | The data of the first, which must come within the attempt's time limit |
    #[must_use]
    pub fn classify_body<F>(self, classify: F) -> Self
    where
        F: Fn(&dyn ResponseHead, &[u8]) -> Option<Verdict> + Send + Sync + 'static,
    {
        Self(self.0.edit(|values| {
            values.reads = Subject::Starts;
            values.own.classify_body = Some(Arc::new(classify));
        }))
    }

    /// Has `classify` judge the responses that the user's classifiers leave.
    fn or_classify(
        self,
        classify: impl Fn(&dyn ResponseHead) -> Option<Verdict> + Send + Sync + 'static,
    ) -> Self {
        let first = self.0.own.classify.clone();
        self.classify(move |outcome| {
            first.as_ref().and_then(|first| first(outcome)).or_else(|| classify(outcome.ok()?))
        })
    }

    /// The deadline header's value. The error is the header's name, if it is malformed.
    #[inline]
    pub(crate) fn stated_time(&self, headers: &HeaderMap) -> Result<Option<Duration>, &HeaderName> {
        let Some(name) = &self.0.own.deadline_header else { return Ok(None) };
        let parse = |value: &http::HeaderValue| {
            digits(value.as_bytes()).map(Duration::from_millis).ok_or(name)
        };
        headers.get(name).map(parse).transpose()
    }

    #[cfg(feature = "stale")]
    pub(super) fn is_deadline_header(&self, name: &HeaderName) -> bool {
        self.0.own.deadline_header.as_ref() == Some(name)
    }

    #[inline]
    fn custom(&self, outcome: Result<&dyn ResponseHead, &Error>) -> Option<Verdict> {
        self.0.own.classify.as_ref()?(outcome)
    }

    fn judge_error(&self, error: &Error) -> Verdict {
        let standard = || judge_transport(error, Self::FAMILY, self.0.own.redirects_off);
        self.custom(Err(error)).or_else(standard).unwrap_or(Verdict::TRANSIENT)
    }
}

impl Default for Http {
    fn default() -> Self {
        Self::new()
    }
}

impl Protocol for Http {
    const FAMILY: Family = Family::Http;

    fn tuned(&self, tuning: &Tuning) -> Self {
        let mut http = Self(self.0.tuned(tuning));
        if let Some(classify) = self.0.own.classify_body.clone() {
            http = http
                .or_classify(move |head| classify(head, &head.extensions().get::<BodyStart>()?.0));
        }
        if tuning.llm {
            http = Self(http.0.edit(|values| values.own.is_for_a_model = true))
                .idempotent_if(|request| is_generation(request.method(), request.path()))
                .or_classify(provider::judge_model);
        }
        if tuning.paced {
            http = http.or_classify(provider::judge_paced);
        }
        let statuses = tuning.unprocessed.iter().filter_map(|&status| status.try_into().ok());
        let http = if tuning.unprocessed.is_empty() { http } else { http.unprocessed(statuses) };
        if tuning.idempotency_key { http.honours_idempotency_key() } else { http }
    }

    fn explain(&self, error: Error) -> Error {
        explain(error)
    }
}

impl ReadBody for Http {
    type Reader<S> = BodyReader<S>;

    #[inline(always)]
    fn reader<S>(&self, inner: S, reading: Reading) -> BodyReader<S> {
        BodyReader { inner, reading: reading.at_least(self.0.reads) }
    }
}

/// Whether requests with this method change nothing (RFC 9110 §9.2.1, RFC 10008).
#[inline]
pub(super) fn is_read(method: &str) -> bool {
    matches!(method, "GET" | "HEAD" | "OPTIONS" | "TRACE" | "QUERY")
}

/// A write that took effect makes its own precondition false, so its repeat would fail.
fn has_precondition(headers: &HeaderMap) -> bool {
    headers.keys().any(|name| {
        matches!(name.as_str(), "if-match" | "if-none-match" | "if-unmodified-since" | "if")
    })
}

/// Whether a response from a service of type `S` came straight from a known client.
pub(crate) fn is_from_the_client<S>(response: &impl ResponseHead) -> bool {
    ServiceType::of::<S>().innermost().is_client()
        && response.extensions().get::<Degraded>().is_none()
}

impl<Req: HttpRequest> Inspect<Req> for Http {
    inspect_head!();

    #[inline]
    fn is_idempotent(&self, request: &Req) -> bool {
        let method: &Method = request.method();
        self.0.is_idempotent(request, || {
            is_read(method.as_str())
                || (method.is_idempotent() && !has_precondition(request.headers()))
        })
    }

    #[inline]
    fn own_timeout(&self, request: &Req) -> Option<Duration> {
        request.timeout()
    }

    #[inline]
    fn time_left(&self, request: &Req) -> Option<Duration> {
        self.stated_time(request.headers()).ok().flatten()
    }

    fn advertise(&self, request: &mut Req, left: Duration) {
        if let Some(name) = &self.0.own.deadline_header {
            // Rounded up, so that the next service does not stop before we do.
            let millis = u64::try_from(left.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX);
            request.headers_mut().insert(name, millis.into());
        }
    }
}

#[diagnostic::do_not_recommend]
impl<Req: RepeatableRequest> Repeat<Req> for Http {
    type Spare = Req::Spare;

    fn keep(&self, request: &mut Req) -> Option<Req::Spare> {
        let Own { redirects_off, unprocessed, classify, .. } = &self.0.own;
        let may_prove_unsent =
            !Req::MAY_REDIRECT || *redirects_off || !unprocessed.is_empty() || classify.is_some();
        (may_prove_unsent || self.is_idempotent(request))
            .then(|| request.keep(self.0.replay_limit))?
    }

    fn keep_regardless(&self, request: &mut Req) -> Option<Req::Spare> {
        request.keep(self.0.replay_limit)
    }

    fn can_repeat(&self, spare: &Req::Spare) -> bool {
        Req::can_repeat(spare)
    }

    fn can_overlap(&self, spare: &Req::Spare) -> bool {
        Req::can_overlap(spare)
    }

    fn profile(&self, request: &Req) -> Profile {
        profile(request, self.0.own.is_for_a_model)
    }

    fn target<'a>(&self, spare: &'a Req::Spare) -> Target<'a> {
        Req::target(spare)
    }

    fn watch_upload(&self, request: &mut Req, start: impl FnOnce(usize) -> Arc<Upload>) -> usize {
        request.watch_upload(|| start(self.0.replay_limit))
    }

    fn repeat(&self, spare: &mut Req::Spare, _attempts: u32) -> Option<Req> {
        Req::repeat(spare)
    }
}

impl<Res: HttpResponse> Classify<Res> for Http {
    type Held<H: Hold> = Res::Held<Self, H>;

    #[inline(always)]
    fn classify(&self, outcome: Result<&Res, &Error>) -> Verdict {
        let response = match outcome {
            Ok(response) => response,
            Err(error) => return self.judge_error(error),
        };
        let custom = self.custom(Ok(response));
        let mut verdict = judge_head(response, custom, self.0.retry_server_errors);
        let is_pointless = || custom.is_some_and(|verdict| verdict.resend == Resend::Never);
        // reqwest does not show a redirect back to the same URL, as from a POST to the list that it added to.
        let Own { is_for_a_model, redirects_off, unprocessed, .. } = &self.0.own;
        let may_follow_a_redirect =
            || *is_for_a_model && !redirects_off && response.final_url().is_some();
        if unprocessed.contains(&response.status()) && !is_pointless() && !may_follow_a_redirect() {
            verdict.resend = Resend::Always;
        }
        verdict
    }

    fn status(&self, response: &Res) -> Option<u16> {
        Some(response.status().as_u16())
    }

    #[inline]
    fn reporter<'a>(&self, response: &'a Res) -> Option<&'a dyn ReportsQuotas> {
        Some(response)
    }

    fn has_body(&self, response: &Res) -> bool {
        !response.has_ended()
    }

    #[inline(always)]
    fn carry<H: Hold>(&self, response: Res, hold: Option<H>) -> Self::Held<H> {
        response.carry(self, hold)
    }

    fn answers<S>(&self, response: &Res, target: Target<'_>) -> bool {
        let is_same_url = response.final_url() == target.url;
        // Later middleware cannot be seen, so behind the adapter the URL is all there is to go by.
        #[cfg(feature = "reqwest-middleware")]
        if ServiceType::of::<S>().innermost().is::<super::Forward>() {
            return is_same_url && response.extensions().get::<Degraded>().is_none();
        }
        is_from_the_client::<S>(response) && (is_same_url || self.0.own.redirects_off)
    }

    fn is_conflict(&self, response: &Res, target: Target<'_>) -> bool {
        match response.status().as_u16() {
            404 | 410 => target.method == Some("DELETE"),
            // To a model's API it is a lock that timed out.
            409 if self.0.own.is_for_a_model && target.method == Some("POST") => false,
            409 | 412 => !target.method.is_some_and(is_read),
            _ => false,
        }
    }

    fn give_up(&self, response: &mut Res) {
        response.extensions_mut().insert(GaveUp);
    }

    fn may_be_quiet(&self, response: &Res) -> bool {
        !response.has_length() && !response.headers().contains_key(http::header::CONTENT_LENGTH)
    }
}

impl OverHttp for Http {
    #[inline]
    fn judge_body(&self, end: Result<Option<&HeaderMap>, &Error>) -> (Health, Option<u16>) {
        let classify = |end: Result<_, &Error>| {
            end.map_or_else(|error| self.judge_error(error), |_| Verdict::SUCCESS)
        };
        (Verdict::of(end, classify).health, None)
    }
}
