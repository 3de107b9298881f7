//! The codec for HTTP.

use std::{fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderValue, Method, StatusCode, Uri, header::CONTENT_ENCODING, request::Parts,
};
use http_body::Body;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tower_seawall::{
    BoxError, Error, Http, Verdict,
    http::RequestHead,
    protocol::{Classify, Inspect, Protocol, Target},
};

use super::{
    Credentials, Readable, Storable, StoredRequest,
    credentials::CredentialSource,
    resource::{resource, written_resource},
    response,
    stored::find_credentials,
};
use crate::{
    Id, QueueError, ResponseSummary,
    codec::{Denial, Encode, Identity, Judge, Prepared, Unread, Unsendable},
    record,
    redact::{describe, redact},
    secrets::{Secrets, token_in},
};

/// The room in a record for a request's head, beside its body.
const MAX_HEAD: usize = 128 * 1024;
/// A shorter value could be part of other text by chance.
const MIN_SECRET: usize = 6;

type KeyOf = dyn Fn(&Method, &Uri, &HeaderMap) -> Option<String> + Send + Sync;

/// Stores HTTP requests. See the [module's docs](super).
#[derive(Clone)]
#[must_use]
pub struct HttpCodec {
    http: Http,
    secrets: Secrets,
    source: Option<CredentialSource>,
    order_key: Arc<KeyOf>,
    accepted: Vec<StatusCode>,
}

impl HttpCodec {
    /// Lets `http` say which failures may pass, and which requests are safe to repeat. Give it the
    /// same one as the other layers.
    pub fn new(http: Http) -> Self {
        let accepted = vec![StatusCode::SEE_OTHER, StatusCode::NOT_MODIFIED];
        Self {
            http,
            secrets: Secrets::default(),
            source: None,
            order_key: Arc::new(written_resource),
            accepted,
        }
    }

    /// Queues requests without their credentials, and gets fresh ones for each attempt. Otherwise
    /// they are queued only if the queue has a [key](crate::QueueBuilder::key).
    ///
    /// `identify` names the request's caller, and that name is stored in place of the credentials.
    /// Before each attempt, `restore` is given the name, and must return every credential that the
    /// request had. If it fails, that caller's requests pause.
    ///
    /// ```
    /// use http::header::AUTHORIZATION;
    /// use tower_seawall::Http;
    /// use tower_seawall_queue::http::{Credentials, HttpCodec};
    ///
    /// # async fn token_of(_: &str) -> std::io::Result<String> { Ok("t".into()) }
    /// let codec = HttpCodec::new(Http::new()).credentials(
    ///     |request| Some(request.headers().get("x-tenant")?.to_str().ok()?.to_owned()),
    ///     |tenant| async move {
    ///         let bearer = format!("Bearer {}", token_of(&tenant).await?);
    ///         Ok(Credentials::new().header(AUTHORIZATION, bearer.try_into()?))
    ///     },
    /// );
    /// ```
    pub fn credentials<F>(
        self,
        identify: impl Fn(&dyn RequestHead) -> Option<String> + Send + Sync + 'static,
        restore: impl Fn(String) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Credentials, BoxError>> + Send + 'static,
    {
        let source = CredentialSource {
            identify: Arc::new(identify),
            restore: Arc::new(move |caller| Box::pin(restore(caller))),
        };
        Self { source: Some(source), ..self }
    }

    /// Replaces the order key. Requests with one key are delivered in the order of their calls.
    ///
    /// By default a PUT, PATCH or DELETE has its host and path as its key, and other requests have
    /// none. The query is left out, since it often holds only options.
    ///
    /// ```
    /// use tower_seawall::Http;
    /// use tower_seawall_queue::http::HttpCodec;
    ///
    /// // This API names its records in the query, and changes them with POST.
    /// let codec = HttpCodec::new(Http::new())
    ///     .order_by(|method, url, _headers| (!method.is_safe()).then(|| url.to_string()));
    /// ```
    pub fn order_by(
        self,
        key: impl Fn(&Method, &Uri, &HeaderMap) -> Option<String> + Send + Sync + 'static,
    ) -> Self {
        Self { order_key: Arc::new(key), ..self }
    }

    /// Takes the header, query parameter or body field `name` for a credential.
    pub fn secret(mut self, name: impl Into<String>) -> Self {
        self.secrets.rule(name.into(), true);
        self
    }

    /// Stores `name` although it looks like a credential, as `page_token` does. It has no effect on
    /// `Authorization`, `Proxy-Authorization`, `Cookie` or a header that is marked sensitive.
    pub fn not_secret(mut self, name: impl Into<String>) -> Self {
        self.secrets.rule(name.into(), false);
        self
    }

    /// Lets a worker take these 3xx or 4xx statuses as delivered, such as a 404 to a repeated
    /// DELETE. By default only 2xx, 303 and 304 are, and the others make dead letters.
    pub fn accept(mut self, statuses: impl IntoIterator<Item = StatusCode>) -> Self {
        self.accepted.extend(statuses);
        self
    }

    fn remove_deadlines(&self, headers: &mut HeaderMap) {
        // The protocol shows the name of its deadline header by writing it.
        let mut blank = http::Request::new(());
        self.http.advertise(&mut blank, Duration::ZERO);
        let own = blank.headers().keys().map(|name| name.as_str());
        for name in own.chain(["grpc-timeout", "x-envoy-expected-rq-timeout-ms"]) {
            headers.remove(name);
        }
    }

    /// The name to store in place of the credentials in `head`, or `None` if it is stored as it is.
    fn caller_of(&self, head: &Parts, is_encrypted: bool) -> Result<Option<String>, QueueError> {
        let (_, found) = find_credentials(&head.uri, &head.headers, &self.secrets);
        let Some((place, _)) = found.first() else { return Ok(None) };
        let request = http::Request::from_parts(head.clone(), ());
        let remedy = match self.source.as_ref().map(|source| (source.identify)(&request)) {
            Some(Some(caller)) if tokens(&found).all(|token| !caller.contains(token)) => {
                return Ok(Some(caller));
            }
            _ if is_encrypted => return Ok(None),
            Some(Some(_)) => "or return a name: `identify` returned a credential",
            Some(None) => "or name the caller: `identify` named none",
            None => "restore it with `HttpCodec::credentials`, or name it in `not_secret`",
        };
        Err(QueueError::credential(place, remedy))
    }

    /// A credential where none can be restored: in the path or the body.
    fn secret_in(&self, head: &Parts, body: &[u8]) -> Option<String> {
        let is_compressed = head.headers.get(CONTENT_ENCODING).is_some_and(|it| it != "identity");
        if is_compressed && self.secrets.ruling(CONTENT_ENCODING.as_str()) != Some(false) {
            return Some("anything in a body with a `content-encoding`".to_owned());
        }
        let in_path = token_in(head.uri.path().as_bytes());
        let in_path = in_path.map(|found| format!("in the URL's path, {}", found.what));
        in_path.or_else(|| Some(format!("in the body, {}", self.secrets.find(body)?)))
    }

    async fn credentials_for(&self, stored: &StoredRequest) -> Result<Credentials, Unsendable> {
        let credentials = match (&stored.caller, &self.source) {
            (Some(caller), Some(source)) => {
                (source.restore)(caller.clone()).await.map_err(|error| {
                    let cause = describe(&*error);
                    Unsendable::ForNow(format!("`restore` failed: {cause}").into())
                })?
            }
            _ => Credentials::new(),
        };
        match stored.missing_from(&credentials) {
            None => Ok(credentials),
            Some(place) => Err(Unsendable::ForGood(QueueError::Credential(format!(
                "the worker's `HttpCodec::credentials` did not restore {place}"
            )))),
        }
    }
}

impl<Req: Storable> Encode<Req> for HttpCodec {
    type Spare = Option<Req::Spare>;

    fn prepare(&self, request: &mut Req, id: Id, limit: usize) -> Prepared<Self::Spare> {
        // The header's value is a quoted string.
        let key = || HeaderValue::try_from(format!("\"{id}\"")).expect("a ULID is ASCII");
        request.headers_mut().entry("idempotency-key").or_insert_with(key);
        let order_key = |uri| (self.order_key)(request.method(), &uri, request.headers());
        Prepared {
            order_key: request.to_uri().and_then(order_key),
            is_idempotent: self.http.is_idempotent(request),
            spare: request.keep(limit),
        }
    }

    async fn encode(
        &self,
        spare: Self::Spare,
        limit: usize,
        is_encrypted: bool,
    ) -> Result<Vec<u8>, QueueError> {
        let mut spare = spare.ok_or_else(|| QueueError::Encode("it cannot be copied".into()))?;
        let request = Req::repeat(&mut spare).ok_or(QueueError::TooLarge { limit })?;
        let (mut head, body) = request.into_http().map_err(QueueError::Encode)?.into_parts();
        let body = read(body, limit).await?;
        if !is_encrypted && let Some(what) = self.secret_in(&head, &body) {
            let remedy = "add it in the protected service, or name it in `HttpCodec::not_secret`";
            return Err(QueueError::credential(what, remedy));
        }

        self.remove_deadlines(&mut head.headers);
        let caller = self.caller_of(&head, is_encrypted)?;
        let stored = StoredRequest::new(&head, body, &self.secrets, caller);
        record::encode(&stored, stored.body.len() + MAX_HEAD).map_err(|_| {
            QueueError::Encode(format!("its URL and headers are over {MAX_HEAD} bytes").into())
        })
    }

    async fn decode(&self, record: &[u8], is_idempotent: bool) -> Result<Req, Unsendable> {
        let stored: StoredRequest = record::decode(record)?;
        let credentials = self.credentials_for(&stored).await?;
        let request = stored.rebuild(credentials, is_idempotent).and_then(Req::from_http);
        Ok(request.map_err(QueueError::Decode)?)
    }

    fn redact(&self, text: &str) -> String {
        redact(text, &self.secrets)
    }

    fn target(&self, request: &Req) -> Option<String> {
        Some(resource(&request.to_uri()?, &HeaderMap::new()))
    }

    fn secret_values(&self, request: &Req) -> Vec<String> {
        let uri = request.to_uri().unwrap_or_default();
        // `decode` has marked every credential among the headers.
        let marked = request.headers().iter().filter(|(_, value)| value.is_sensitive());
        let marked = marked.map(|(name, value)| (name.clone(), value.clone())).collect();
        let (_, found) = find_credentials(&uri, &marked, &self.secrets);
        tokens(&found).map(str::to_owned).collect()
    }

    fn identity(&self, record: &[u8]) -> Identity {
        record::decode(record).map_or(Identity::Service, StoredRequest::identity)
    }
}

/// The secret part of each credential, without a scheme such as `Bearer`.
fn tokens<P>(found: &[(P, String)]) -> impl Iterator<Item = &str> {
    let tokens = found.iter().filter_map(|(_, value)| value.split(' ').next_back());
    tokens.filter(|token| token.len() >= MIN_SECRET)
}

async fn read(body: impl Body<Error: Into<BoxError>>, limit: usize) -> Result<Bytes, QueueError> {
    match Limited::new(body, limit).collect().await {
        Ok(body) if body.trailers().is_none() => Ok(body.to_bytes()),
        Ok(_) => Err(QueueError::Encode("its body has trailers".into())),
        Err(error) if error.is::<LengthLimitError>() => Err(QueueError::TooLarge { limit }),
        Err(error) => Err(QueueError::Encode(error)),
    }
}

impl<Res: Readable> Judge<Res> for HttpCodec {
    type Whole = http::Response<Bytes>;

    fn explain(&self, error: Error) -> Error {
        self.http.explain(error)
    }

    fn classify(&self, outcome: Result<&Res, &Error>) -> Verdict {
        Classify::classify(&self.http, outcome)
    }

    fn accepts(&self, response: &Res) -> bool {
        response.status().is_success() || self.accepted.contains(&response.status())
    }

    fn describe(&self, response: &Res) -> String {
        format!("the response was {}", response.status())
    }

    async fn read(
        &self,
        response: Res,
        limit: usize,
        time: Duration,
    ) -> (Self::Whole, Result<(), Unread>) {
        response::read(response.into_http(), limit, time).await
    }

    fn summarize(&self, response: &Self::Whole) -> Option<ResponseSummary> {
        Some(response::summarize(response))
    }

    fn denial(&self, response: &Res) -> Option<Denial> {
        match response.status().as_u16() {
            401 | 407 | 511 => Some(Denial::Unauthenticated),
            403 => Some(Denial::Forbidden),
            _ => None,
        }
    }

    fn is_redirected<S>(&self, response: &Res, target: &Option<String>) -> bool {
        let differs = |target| Some(resource(&response.final_uri()?, &HeaderMap::new()) != target);
        let own_url = Target { method: None, url: response.final_url() };
        target.clone().and_then(differs).unwrap_or(false)
            || !self.http.answers::<S>(response, own_url)
    }
}

impl fmt::Debug for HttpCodec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpCodec").finish_non_exhaustive()
    }
}
