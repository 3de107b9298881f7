//! The codec for any serde request.

use std::{any::type_name, fmt};

use serde::{Serialize, de::DeserializeOwned};
use tower_seawall::{
    BoxError, Error, OnError, Standard, Verdict,
    protocol::{Classify, Inspect},
};

use crate::{
    Id, QueueError,
    codec::{Encode, Judge, Unsendable},
    record,
};

/// Stores any request that serde can write and read. It need not be `Clone`.
///
/// Every field that serde writes is stored, so mark a secret `#[serde(skip)]`, and fill it in again
/// in the service that you give to the worker.
///
/// ```
/// use tower_seawall::OnError;
/// use tower_seawall_queue::SerdeCodec;
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Charge {
///     cents: u64,
///     idempotency_key: String,
/// }
///
/// let codec = SerdeCodec::new(OnError::new())
///     .attach_id(|charge: &mut Charge, id| charge.idempotency_key = id.to_string());
/// ```
#[derive(Clone, Copy)]
pub struct SerdeCodec<P = OnError, F = Standard> {
    protocol: P,
    attach: F,
}

impl<P> SerdeCodec<P> {
    /// Lets `protocol` say which failures may pass, and which requests are safe to repeat.
    pub fn new(protocol: P) -> Self {
        Self { protocol, attach: Standard }
    }

    /// Writes the id into each request, before its first attempt.
    pub fn attach_id<Req, F: Fn(&mut Req, Id)>(self, attach: F) -> SerdeCodec<P, F> {
        SerdeCodec { protocol: self.protocol, attach }
    }
}

impl<P, F> fmt::Debug for SerdeCodec<P, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SerdeCodec").finish_non_exhaustive()
    }
}

impl<Req, P, F> Encode<Req> for SerdeCodec<P, F>
where
    Req: Serialize + DeserializeOwned + Send,
    P: Inspect<Req> + Send + Sync + 'static,
    F: Attach<Req>,
{
    type Spare = Result<Vec<u8>, QueueError>;

    fn keep(&self, request: &mut Req, id: Id, limit: usize) -> Option<Self::Spare> {
        self.attach.attach(request, id);
        self.protocol.is_idempotent(request).then(|| record::encode(request, limit))
    }

    async fn encode(&self, spare: Self::Spare, _limit: usize) -> Result<Vec<u8>, QueueError> {
        let record = spare?;
        // Only now can the caller still be told that no worker could read it.
        record::decode::<Req>(&record).map_err(|error| QueueError::Encode(error.into()))?;
        Ok(record)
    }

    async fn decode(&self, record: &[u8]) -> Result<Req, Unsendable> {
        Ok(record::decode(record)?)
    }
}

impl<Res, P, F> Judge<Res> for SerdeCodec<P, F>
where
    Res: Send,
    P: Classify<Res> + Send + Sync + 'static,
    F: Send + Sync + 'static,
{
    fn adopt(&self, error: impl Into<BoxError> + 'static) -> Error {
        self.protocol.explain(Error::new(error))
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

    async fn consume(&self, _: Res) {}
}

/// A way to write the id into a request, or its absence.
pub trait Attach<Req>: Send + Sync + 'static {
    fn attach(&self, request: &mut Req, id: Id);
}

impl<Req> Attach<Req> for Standard {
    fn attach(&self, _: &mut Req, _: Id) {}
}

impl<Req, F: Fn(&mut Req, Id) + Send + Sync + 'static> Attach<Req> for F {
    fn attach(&self, request: &mut Req, id: Id) {
        self(request, id);
    }
}
