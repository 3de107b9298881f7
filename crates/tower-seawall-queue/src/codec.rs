//! What the layer and the worker need to know about requests and responses.

use tower_seawall::{BoxError, Error, Verdict};

use crate::{Id, QueueError};

/// A codec that can store requests of type `Req`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot store requests of type `{Req}`",
    note = "`on_error` takes requests that are `Serialize + DeserializeOwned + Send`",
    note = "`http` takes `reqwest::Request`, and `http::Request` with a body that is `From<Bytes>`"
)]
pub trait Encode<Req>: Send + Sync + 'static {
    /// What is kept of a request while its first attempt runs.
    type Spare: Send;

    /// Attaches `id`, and keeps what is needed to store the request. `None` means that it is not
    /// safe to repeat.
    fn keep(&self, request: &mut Req, id: Id, limit: usize) -> Option<Self::Spare>;

    /// Makes the record, once the first attempt has failed.
    fn encode(
        &self,
        spare: Self::Spare,
        limit: usize,
    ) -> impl Future<Output = Result<Vec<u8>, QueueError>> + Send;

    /// Makes the request for one more attempt.
    fn decode(&self, record: &[u8]) -> impl Future<Output = Result<Req, Unsendable>> + Send;
}

/// A codec that understands responses of type `Res`.
#[diagnostic::on_unimplemented(message = "`{Self}` does not take responses of type `{Res}`")]
pub trait Judge<Res>: Send + Sync + 'static {
    /// Turns the service's error into the library's.
    fn adopt(&self, error: impl Into<BoxError> + 'static) -> Error;

    /// The protocol's verdict.
    fn classify(&self, outcome: Result<&Res, &Error>) -> Verdict;

    /// Whether a response that is no fault of the dependency also means that the work is done.
    fn accepts(&self, response: &Res) -> bool;

    /// What was wrong with a failed response.
    fn describe(&self, response: &Res) -> String;

    /// Disposes of a response that nobody waits for.
    fn consume(&self, response: Res) -> impl Future<Output = ()> + Send;
}

/// Why a record gave no request.
#[derive(Debug)]
pub enum Unsendable {
    /// It may later, as when a token service is down.
    ForNow(BoxError),
    /// It never will, without a change to the program.
    ForGood(QueueError),
}

impl From<QueueError> for Unsendable {
    fn from(error: QueueError) -> Self {
        Self::ForGood(error)
    }
}
