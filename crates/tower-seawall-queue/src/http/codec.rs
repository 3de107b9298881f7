//! The codec for HTTP.

use std::{fmt, pin::pin, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body::Body;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tower_seawall::{
    BoxError, Error, Http, Verdict,
    http::RequestHead,
    protocol::{Classify, Inspect, Protocol},
};

use super::{
    Credentials, StoredRequest,
    credentials::Keyring,
    message::{Readable, Storable},
    secrets::Secrets,
};
use crate::{
    Id, QueueError,
    codec::{Encode, Judge, Unsendable},
    record,
    redact::describe,
};

/// The room in a record for a request's head, beside its body.
const MAX_HEAD: usize = 128 * 1024;
/// How much of a good response a worker reads, and for how long.
const MAX_READ: (usize, Duration) = (256 * 1024, Duration::from_secs(1));
/// A shorter value could be part of a caller's name by chance.
const MIN_SECRET: usize = 6;

/// Stores HTTP requests. See the [module's docs](super).
#[derive(Clone)]
#[must_use]
pub struct HttpCodec {
    http: Http,
    secrets: Secrets,
    keyring: Option<Keyring>,
    accepted: Vec<StatusCode>,
}

impl HttpCodec {
    /// Lets `http` say which failures may pass, and which requests are safe to repeat. Give it the
    /// same one as the other layers.
    pub fn new(http: Http) -> Self {
        let accepted = vec![StatusCode::SEE_OTHER, StatusCode::NOT_MODIFIED];
        Self { http, secrets: Secrets::default(), keyring: None, accepted }
    }

    /// Lets requests that carry credentials be queued, which they otherwise are not.
    ///
    /// `identify` names the request's caller, and that name is stored in place of the credentials.
    /// Before each attempt, `restore` is given the name, and must return every credential that the
    /// request had. If it fails, so does that attempt.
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
        let keyring = Keyring {
            identify: Arc::new(identify),
            restore: Arc::new(move |caller| Box::pin(restore(caller))),
        };
        Self { keyring: Some(keyring), ..self }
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

    /// The name to store in place of the credentials, whose `values` it must not give away.
    fn caller_of(&self, head: &dyn RequestHead, values: &[String]) -> Result<String, &'static str> {
        let keyring = self.keyring.as_ref().ok_or(
            "give `HttpCodec::credentials` a way to restore it, or name it in `not_secret`",
        )?;
        let caller = (keyring.identify)(head).ok_or("`identify` named no caller")?;
        let mut tokens = values.iter().filter_map(|value| value.split(' ').next_back());
        if tokens.any(|token| token.len() >= MIN_SECRET && caller.contains(token)) {
            return Err("`identify` returned a credential; return a name, such as a tenant's id");
        }
        Ok(caller)
    }

    async fn credentials_for(&self, stored: &StoredRequest) -> Result<Credentials, Unsendable> {
        let credentials = match (&stored.caller, &self.keyring) {
            (Some(caller), Some(keyring)) => {
                (keyring.restore)(caller.clone()).await.map_err(|error| {
                    let cause = describe(&*error);
                    Unsendable::ForNow(format!("cannot restore the credentials: {cause}").into())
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

    fn keep(&self, request: &mut Req, id: Id, limit: usize) -> Option<Self::Spare> {
        // The header's value is a quoted string.
        let key = || HeaderValue::try_from(format!("\"{id}\"")).expect("a ULID is ASCII");
        request.headers_mut().entry("idempotency-key").or_insert_with(key);
        self.http.is_idempotent(request).then(|| request.keep(limit))
    }

    async fn encode(&self, spare: Self::Spare, limit: usize) -> Result<Vec<u8>, QueueError> {
        let mut spare = spare.ok_or_else(|| QueueError::Encode("it cannot be copied".into()))?;
        let request = Req::repeat(&mut spare).ok_or(QueueError::TooLarge { limit })?;
        let (mut head, body) = request.into_http().map_err(QueueError::Encode)?.into_parts();
        let body = read(body, limit).await?;
        if let Some(name) = self.secrets.field_in(&body) {
            return Err(QueueError::Credential(format!(
                "the body's field `{name}` is a credential, and is never stored; add it in the \
                 protected service, or name it in `HttpCodec::not_secret`"
            )));
        }

        self.remove_deadlines(&mut head.headers);
        let (mut stored, values) = StoredRequest::new(&head, body, &self.secrets);
        if let Some(place) = stored.removed.first() {
            let caller = self.caller_of(&http::Request::from_parts(head, ()), &values);
            stored.caller = Some(caller.map_err(|remedy| {
                QueueError::Credential(format!(
                    "{place} is a credential, and is never stored; {remedy}"
                ))
            })?);
        }
        record::encode(&stored, stored.body.len() + MAX_HEAD).map_err(|_| {
            QueueError::Encode(format!("its URL and headers are over {MAX_HEAD} bytes").into())
        })
    }

    async fn decode(&self, record: &[u8]) -> Result<Req, Unsendable> {
        let stored: StoredRequest = record::decode(record)?;
        let credentials = self.credentials_for(&stored).await?;
        Ok(stored.rebuild(credentials).and_then(Req::from_http).map_err(QueueError::Decode)?)
    }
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
    fn adopt(&self, error: impl Into<BoxError> + 'static) -> Error {
        self.http.explain(Error::new(error))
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

    /// A breaker counts a success at the body's end, and only then can the connection be reused.
    async fn consume(&self, response: Res) {
        let (bytes, time) = MAX_READ;
        let mut body = pin!(Limited::new(response.into_body(), bytes));
        let read = async { while let Some(Ok(_)) = body.frame().await {} };
        // The head has said that the work is done, whatever becomes of the body.
        let _ = tokio::time::timeout(time, read).await;
    }
}

impl fmt::Debug for HttpCodec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpCodec").finish_non_exhaustive()
    }
}
