//! What a worker does with a good response.

use std::fmt;

use tower_seawall::BoxError;

use crate::Id;

/// Takes responses of type `Res`: the closure of
/// [`on_response`](super::WorkerBuilder::on_response), or its absence.
#[diagnostic::on_unimplemented(
    message = "this worker's handler does not take responses of type `{Res}`",
    note = "for HTTP it takes an `http::Response<Bytes>`, and its future must be `Send`"
)]
pub trait Handler<Res>: Send + Sync + 'static {
    /// Whether the whole response is needed.
    const WANTS_RESPONSE: bool;

    /// Uses the response to the request `id`.
    fn handle(&self, id: Id, response: Res) -> impl Future<Output = Result<(), BoxError>> + Send;
}

/// Drops each response.
#[derive(Clone, Copy, Debug)]
pub struct NoHandler;

impl<Res: Send> Handler<Res> for NoHandler {
    const WANTS_RESPONSE: bool = false;

    async fn handle(&self, _: Id, _: Res) -> Result<(), BoxError> {
        Ok(())
    }
}

/// Gives each response to a closure.
#[derive(Clone, Copy)]
pub struct OnResponse<F>(pub(super) F);

impl<Res, F, Fut, E> Handler<Res> for OnResponse<F>
where
    Res: Send,
    F: Fn(Id, Res) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), E>> + Send,
    E: Into<BoxError>,
{
    const WANTS_RESPONSE: bool = true;

    async fn handle(&self, id: Id, response: Res) -> Result<(), BoxError> {
        self.0(id, response).await.map_err(Into::into)
    }
}

impl<F> fmt::Debug for OnResponse<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnResponse").finish_non_exhaustive()
    }
}
