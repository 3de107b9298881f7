//! The codec for any serde request.

use std::{any::type_name, fmt, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use tower_seawall::{
    Error, OnError, Standard, Verdict,
    protocol::{Classify, Inspect},
};

use crate::{
    Id, QueueError,
    codec::{Encode, Judge, Prepared, Unread, Unsendable},
    record,
    redact::redact,
    secrets::Secrets,
};

/// Stores any request that serde can write and read. It need not be `Clone`.
///
/// Every field that serde writes is stored. Unless the queue has a [key](crate::QueueBuilder::key),
/// a request that may hold a credential is refused.
///
/// ```
/// use tower_seawall::OnError;
/// use tower_seawall_queue::SerdeCodec;
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Charge {
///     account: String,
///     cents: u64,
///     idempotency_key: String,
/// }
///
/// let codec = SerdeCodec::new(OnError::new())
///     .attach_id(|charge: &mut Charge, id| charge.idempotency_key = id.to_string())
///     .order_by(|charge: &Charge| Some(charge.account.clone()));
/// ```
#[derive(Clone)]
#[must_use]
pub struct SerdeCodec<P = OnError, F = Standard, K = Standard> {
    protocol: P,
    attach: F,
    order: K,
    secrets: Secrets,
}

impl<P> SerdeCodec<P> {
    /// Lets `protocol` say which failures may pass, and which requests are safe to repeat.
    pub fn new(protocol: P) -> Self {
        Self { protocol, attach: Standard, order: Standard, secrets: Secrets::default() }
    }
}

impl<P, F, K> SerdeCodec<P, F, K> {
    /// Writes the id into each request, before its first attempt.
    pub fn attach_id<Req, G: Fn(&mut Req, Id)>(self, attach: G) -> SerdeCodec<P, G, K> {
        SerdeCodec { protocol: self.protocol, attach, order: self.order, secrets: self.secrets }
    }

    /// Gives requests an order key. Those with one key are delivered in the order of their calls.
    /// By default none has a key.
    pub fn order_by<Req, G: Fn(&Req) -> Option<String>>(self, key: G) -> SerdeCodec<P, F, G> {
        SerdeCodec {
            protocol: self.protocol,
            attach: self.attach,
            order: key,
            secrets: self.secrets,
        }
    }

    /// Takes the field `name` for a credential.
    pub fn secret(mut self, name: impl Into<String>) -> Self {
        self.secrets.rule(name.into(), true);
        self
    }

    /// Stores the field `name` although it looks like a credential, as `page_token` does.
    pub fn not_secret(mut self, name: impl Into<String>) -> Self {
        self.secrets.rule(name.into(), false);
        self
    }
}

impl<P, F, K> fmt::Debug for SerdeCodec<P, F, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SerdeCodec").finish_non_exhaustive()
    }
}

impl<Req, P, F, K> Encode<Req> for SerdeCodec<P, F, K>
where
    Req: Serialize + DeserializeOwned + Send,
    P: Inspect<Req> + Send + Sync + 'static,
    F: AttachId<Req>,
    K: OrderBy<Req>,
{
    type Spare = Result<Vec<u8>, QueueError>;

    fn prepare(&self, request: &mut Req, id: Id, limit: usize) -> Prepared<Self::Spare> {
        self.attach.attach(request, id);
        Prepared {
            spare: record::encode(request, limit),
            is_idempotent: self.protocol.is_idempotent(request),
            order_key: self.order.key(request),
        }
    }

    async fn encode(
        &self,
        spare: Self::Spare,
        _limit: usize,
        is_encrypted: bool,
    ) -> Result<Vec<u8>, QueueError> {
        let record = spare?;
        // Only now can the caller still be told that no worker could read it.
        record::decode::<Req>(&record).map_err(|error| QueueError::Encode(error.into()))?;
        if !is_encrypted {
            let text = record::to_json(&record, |bytes| !bytes.is_empty())?.to_string();
            if let Some(what) = self.secrets.find(text.as_bytes()) {
                let remedy = "mark it `#[serde(skip)]`, or name it in `SerdeCodec::not_secret`";
                return Err(QueueError::credential(what, remedy));
            }
        }
        Ok(record)
    }

    async fn decode(&self, record: &[u8], _is_idempotent: bool) -> Result<Req, Unsendable> {
        Ok(record::decode(record)?)
    }

    fn redact(&self, text: &str) -> String {
        redact(text, &self.secrets)
    }
}

impl<Res, P, F, K> Judge<Res> for SerdeCodec<P, F, K>
where
    Res: Send,
    P: Classify<Res> + Send + Sync + 'static,
    F: Send + Sync + 'static,
    K: Send + Sync + 'static,
{
    type Whole = Res;

    fn explain(&self, error: Error) -> Error {
        self.protocol.explain(error)
    }

    fn classify(&self, outcome: Result<&Res, &Error>) -> Verdict {
        self.protocol.classify(outcome)
    }

    fn accepts(&self, _: &Res) -> bool {
        true
    }

    fn describe(&self, _: &Res) -> String {
        format!("the classifier took the {} response for a failure", type_name::<Res>())
    }

    async fn read(&self, response: Res, _: usize, _: Duration) -> (Res, Result<(), Unread>) {
        (response, Ok(()))
    }
}

/// The closure of [`SerdeCodec::attach_id`], or its absence.
pub trait AttachId<Req>: Send + Sync + 'static {
    /// Writes `id` into the request.
    fn attach(&self, request: &mut Req, id: Id);
}

impl<Req> AttachId<Req> for Standard {
    fn attach(&self, _: &mut Req, _: Id) {}
}

impl<Req, F: Fn(&mut Req, Id) + Send + Sync + 'static> AttachId<Req> for F {
    fn attach(&self, request: &mut Req, id: Id) {
        self(request, id);
    }
}

/// The closure of [`SerdeCodec::order_by`], or its absence.
pub trait OrderBy<Req>: Send + Sync + 'static {
    /// The request's order key.
    fn key(&self, request: &Req) -> Option<String>;
}

impl<Req> OrderBy<Req> for Standard {
    fn key(&self, _: &Req) -> Option<String> {
        None
    }
}

impl<Req, F: Fn(&Req) -> Option<String> + Send + Sync + 'static> OrderBy<Req> for F {
    fn key(&self, request: &Req) -> Option<String> {
        self(request)
    }
}
