//! One stored request, as an operator sees it.

use std::{fmt, time::SystemTime};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value as Json;

use crate::{
    Id, QueueError, encryption::Keys, record, redact::cut_at_secret, secrets::Secrets,
    store::StoredEntry,
};

/// What is shown in place of a credential.
pub(crate) const HIDDEN: &str = "…";

/// A stored request: one that is waiting, or a dead letter.
#[derive(Clone)]
pub struct Entry {
    /// The id that its caller was given.
    pub id: Id,
    /// Where it stands.
    pub state: State,
    /// The attempts that workers made.
    pub attempts: u32,
    /// When it may next be sent. While it is being sent, when the lease ends; once dead, when it died.
    pub due: SystemTime,
    /// Whether it is safe to send twice.
    pub is_idempotent: bool,
    /// A worker's last error, without credentials. It is empty if there has been none.
    pub error: String,
    /// The HTTP response that went with that error.
    pub response: Option<ResponseSummary>,
    pub(crate) record: Vec<u8>,
}

/// Where a stored request stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// A worker will send it once it is due.
    Waiting,
    /// It waits for an earlier request with its order key.
    Blocked,
    /// A worker is sending it.
    Sending,
    /// A dead letter: no worker will send it until it is retried.
    Dead,
    /// A dead letter after which a request with its order key has been sent. Sending it now could
    /// undo that one.
    Overtaken,
}

impl State {
    /// Whether the request is a dead letter, overtaken or not.
    pub fn is_dead(self) -> bool {
        matches!(self, Self::Dead | Self::Overtaken)
    }
}

/// What is kept of an HTTP response that did not end its request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ResponseSummary {
    /// The status.
    pub status: u16,
    /// The dependency's own id for the request, from a header such as `X-Request-Id`.
    pub request_id: Option<String>,
    /// The first 1,000 characters of the body, without credentials.
    pub body: String,
}

/// The stored form of a worker's last error.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub(crate) error: String,
    pub(crate) response: Option<ResponseSummary>,
}

impl Failure {
    pub(crate) fn encode(&self) -> Vec<u8> {
        record::encode(self, usize::MAX).expect("it is only text and numbers")
    }
}

impl Entry {
    /// Only a missing key is an error. Damage is reported in the entry, so that it hides no other.
    pub(crate) fn decrypt(stored: StoredEntry, keys: &Keys) -> Result<Self, QueueError> {
        let StoredEntry { id, state, due, attempts, is_idempotent, failure, record, .. } = stored;
        let decrypt = |stored| match keys.decrypt(id, stored) {
            Err(QueueError::Decode(_)) => Ok(Vec::new()),
            decrypted => decrypted,
        };
        let decode = |plain: Vec<u8>| {
            let damaged =
                |_| Failure { error: "the stored error is damaged".into(), response: None };
            record::decode(&plain).unwrap_or_else(damaged)
        };
        let Failure { error, response } =
            failure.map(decrypt).transpose()?.map(decode).unwrap_or_default();
        Ok(Self {
            id,
            state,
            attempts,
            due,
            is_idempotent,
            error,
            response,
            record: decrypt(record)?,
        })
    }

    /// Decodes the request: as your own type or, for HTTP, as an `http::StoredRequest`.
    pub fn request<T: DeserializeOwned>(&self) -> Result<T, QueueError> {
        record::decode(&self.record)
    }

    /// The request as JSON, to show to a person. Whatever looks like a credential is left out. An
    /// HTTP request has the fields `method`, `url`, `headers`, `body` and `caller`.
    pub fn request_json(&self) -> Result<Json, QueueError> {
        let mut json = match self.http_json() {
            Some(json) => json,
            None => record::to_json(&self.record, is_prose)?,
        };
        hide_secrets(&mut json, &Secrets::default());
        Ok(json)
    }

    fn http_json(&self) -> Option<Json> {
        #[cfg(feature = "http")]
        return self.request().ok().map(crate::http::StoredRequest::into_json);
        #[cfg(not(feature = "http"))]
        None
    }
}

/// A shorter list is more likely to be numbers.
fn is_prose(bytes: &[u8]) -> bool {
    let is_printable = |text: &str| text.chars().all(|c| c.is_whitespace() || !c.is_control());
    bytes.len() >= 8 && str::from_utf8(bytes).is_ok_and(is_printable)
}

fn hide_secrets(json: &mut Json, secrets: &Secrets) {
    let hide_named = |name: Option<&str>, value: &mut Json| match name
        .and_then(|name| secrets.secret_field(name.as_bytes()))
    {
        Some(_) => *value = HIDDEN.into(),
        None => hide_secrets(value, secrets),
    };
    match json {
        Json::String(text) => *text = cut_at_secret(text, secrets),
        Json::Array(items) => match &mut items[..] {
            [name, value] if name.is_string() => {
                hide_named(name.as_str(), value);
                hide_named(None, name);
            }
            items => items.iter_mut().for_each(|item| hide_named(None, item)),
        },
        Json::Object(fields) => {
            let label = fields.get("name").or(fields.get("key")).and_then(Json::as_str);
            let label = label.map(str::to_owned);
            for (name, value) in fields {
                hide_named(if name == "value" { label.as_deref() } else { Some(name) }, value);
            }
        }
        _ => {}
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entry")
            .field("id", &self.id)
            .field("state", &self.state)
            .field("attempts", &self.attempts)
            .field("error", &self.error)
            .field("response", &self.response)
            .finish_non_exhaustive()
    }
}
