//! What the layer and the worker need to know about requests and responses.
//!
//! [`SerdeCodec`](crate::SerdeCodec) and `HttpCodec` implement these traits. You need them only to
//! write bounds.
//!
//! ```
//! use tower_seawall_queue::{SerdeCodec, codec::{Encode, Judge}};
//!
//! fn takes<Req, Res>(_: impl Encode<Req> + Judge<Res>) {}
//! takes::<String, ()>(SerdeCodec::new(tower_seawall::OnError::new()));
//! ```

use std::time::Duration;

use tower_seawall::{BoxError, Error, Verdict};

use crate::{Id, QueueError, ResponseSummary};

/// A codec that can store requests of type `Req`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot store requests of type `{Req}`",
    note = "`on_error` takes requests that are `Serialize + DeserializeOwned + Send`",
    note = "`http` takes `reqwest::Request`, and `http::Request` with a body that is `From<Bytes>`"
)]
pub trait Encode<Req>: Send + Sync + 'static {
    /// What is kept of a request while its first attempt runs.
    type Spare: Send;

    /// Attaches `id`, and keeps what is needed to store the request, up to `limit` bytes.
    fn prepare(&self, request: &mut Req, id: Id, limit: usize) -> Prepared<Self::Spare>;

    /// Makes the record. Unless the queue `is_encrypted`, the record must hold no credential.
    fn encode(
        &self,
        spare: Self::Spare,
        limit: usize,
        is_encrypted: bool,
    ) -> impl Future<Output = Result<Vec<u8>, QueueError>> + Send;

    /// Makes the request for one more attempt.
    fn decode(
        &self,
        record: &[u8],
        is_idempotent: bool,
    ) -> impl Future<Output = Result<Req, Unsendable>> + Send;

    /// Makes an error's text fit to store.
    fn redact(&self, text: &str) -> String;

    /// Where the request is sent, for [`Judge::is_redirected`].
    fn target(&self, _request: &Req) -> Option<String> {
        None
    }

    /// The values of the request's credentials, which an error or a response may quote.
    fn secret_values(&self, _request: &Req) -> Vec<String> {
        Vec::new()
    }

    /// Whose credentials the record is sent with.
    fn identity(&self, _record: &[u8]) -> Identity {
        Identity::Service
    }
}

/// What [`Encode::prepare`] learns of a request.
#[derive(Debug)]
pub struct Prepared<S> {
    /// What is needed to store it.
    pub spare: S,
    /// Whether it is safe to send twice.
    pub is_idempotent: bool,
    /// Requests with one key are delivered in the order of their calls.
    pub order_key: Option<String>,
}

/// Whose credentials a request is sent with. When they are refused, all its requests pause.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Identity {
    /// The worker's service adds them, if there are any.
    Service,
    /// They are restored for the caller of this name.
    Caller(String),
    /// They are stored with the request, so they cannot be renewed. This is their digest.
    Stored([u8; 32]),
}

/// A codec that understands responses of type `Res`.
#[diagnostic::on_unimplemented(message = "`{Self}` does not take responses of type `{Res}`")]
pub trait Judge<Res>: Send + Sync + 'static {
    /// A response once its body has been read.
    type Whole: Send;

    /// Adds what the protocol knows about an error.
    fn explain(&self, error: Error) -> Error;

    /// The protocol's verdict.
    fn classify(&self, outcome: Result<&Res, &Error>) -> Verdict;

    /// Whether a response that is no fault of the dependency also means that the work is done.
    fn accepts(&self, response: &Res) -> bool;

    /// What was wrong with a failed response.
    fn describe(&self, response: &Res) -> String;

    /// Reads the body, up to `limit` bytes and for at most `time`. If that fails, the response holds
    /// the part that came.
    fn read(
        &self,
        response: Res,
        limit: usize,
        time: Duration,
    ) -> impl Future<Output = (Self::Whole, Result<(), Unread>)> + Send;

    /// What a dead letter keeps of the response, before it is redacted.
    fn summarize(&self, _response: &Self::Whole) -> Option<ResponseSummary> {
        None
    }

    /// Whether the response refuses the credentials, and not the request.
    fn denial(&self, _response: &Res) -> Option<Denial> {
        None
    }

    /// Whether the response, from a service of type `S`, may answer a request to somewhere other
    /// than [`Encode::target`].
    fn is_redirected<S>(&self, _response: &Res, _target: &Option<String>) -> bool {
        false
    }
}

/// How a response refuses credentials.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    /// They are not valid, and the request was not applied, as with a 401.
    Unauthenticated,
    /// Either they or this one request are at fault, as with a 403.
    Forbidden,
}

/// Why a response's body was not read to its end.
#[derive(Debug)]
pub enum Unread {
    /// It is over the limit.
    TooLarge,
    /// It broke off, or took too long.
    Broken(BoxError),
}

/// Why a record gave no request.
#[derive(Debug)]
pub enum Unsendable {
    /// Its credentials cannot be had for now, as when a token service is down.
    ForNow(BoxError),
    /// It never will, without a change to the program.
    ForGood(QueueError),
}

impl From<QueueError> for Unsendable {
    fn from(error: QueueError) -> Self {
        Self::ForGood(error)
    }
}
