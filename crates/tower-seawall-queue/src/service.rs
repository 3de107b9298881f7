//! One call: its first attempt and, if that fails, its write to the queue.

use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use tower::{Service, ServiceExt};
use tower_seawall::{BoxError, Error};

use crate::{
    Id, NotQueued, QueueLayer,
    codec::{Encode, Judge},
    outcome::Outcome,
};

/// What became of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "an answer may be a failure that was not queued"]
pub enum Delivery<Res> {
    /// The service's own response. It may be a failure that is permanent or not safe to repeat.
    Answered(Res),
    /// The request is on disk, and a worker will send it.
    Deferred(Id),
}

/// The service that a [`QueueLayer`] makes. Like the other layers, it is always ready.
#[derive(Debug)]
pub struct Deferring<S, C> {
    pub(crate) inner: S,
    pub(crate) layer: QueueLayer<C>,
}

impl<S, C> Deferring<S, C> {
    /// The inner service.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The inner service, mutably.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// Gives back the inner service.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S: Clone, C> Clone for Deferring<S, C> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: self.layer.clone() }
    }
}

impl<S, C, Req> Service<Req> for Deferring<S, C>
where
    S: Service<Req, Response: Send, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    C: Encode<Req> + Judge<S::Response>,
    Req: Send + 'static,
{
    type Response = Delivery<S::Response>;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Self::Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Req) -> Self::Future {
        let Self { inner, layer: QueueLayer { queue, codec } } = self.clone();
        Box::pin(async move {
            let id = Id::generate();
            let spare = codec.keep(&mut request, id, queue.max_size());
            let result = inner.oneshot(request).await.map_err(|error| codec.adopt(error));

            let outcome = Outcome::of(codec.classify(result.as_ref()), result.as_ref().err());
            let (Outcome::Rejected { wait } | Outcome::Transient { wait }, Some(spare)) =
                (outcome, spare)
            else {
                return result.map(Delivery::Answered);
            };
            // The response goes first, since it may hold a connection.
            let failure = result.map(|response| codec.describe(&response));
            match queue.defer(id, codec.encode(spare, queue.max_size()), wait).await {
                Ok(()) => Ok(Delivery::Deferred(id)),
                Err(reason) => Err(Error::new(NotQueued { id, failure, reason })),
            }
        })
    }
}
