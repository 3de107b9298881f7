//! One call: its first attempt and, if that fails, its write to the queue.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tower::Service;
use tower_seawall::{BoxError, Error};

use crate::{
    Id, NotQueued, Queue, QueueError, QueueLayer,
    codec::{Encode, Judge, Prepared},
    order::{KeyGuard, OrderKey},
    outcome::{Outcome, Sent, send},
    store::NewRequest,
};

const BEHIND: &str = "the call was not sent, since an earlier one with its key is waiting";
const UNKNOWN: &str = "the call was not sent, since an earlier one with its key may be waiting";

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
            let Prepared { spare, is_idempotent, order_key } =
                codec.prepare(&mut request, id, queue.0.max_size);
            let not_queued = |failure, reason| {
                queue.count("refused");
                Error::new(NotQueued { id, failure, reason })
            };

            let (guard, must_wait) = match order_key {
                Some(key) => take_turn(&queue, &key).await,
                None => Ok((None, false)),
            }
            .map_err(|reason| not_queued(Ok(UNKNOWN.to_owned()), reason))?;

            let (failure, wait) = if must_wait {
                drop(request);
                (Ok(BEHIND.to_owned()), Duration::ZERO)
            } else {
                let Sent { result, outcome, had_no_effect, .. } =
                    send(inner, &*codec, request, is_idempotent).await;
                let may_resend = is_idempotent || had_no_effect;
                match outcome {
                    // The response goes first, since it may hold a connection.
                    Outcome::Rejected { wait } | Outcome::Transient { wait } if may_resend => {
                        (result.map(|response| codec.describe(&response)), wait)
                    }
                    _ => return result.map(Delivery::Answered),
                }
            };

            let store = async {
                let (core, key) = (&queue.0, guard.as_ref().map(|guard| guard.key));
                let record = codec.encode(spare, core.max_size, core.keys.current.is_some());
                let stalled = |_| QueueError::Encode("its body did not end in time".into());
                let record =
                    tokio::time::timeout(core.timeout, record).await.map_err(stalled)??;
                let record = core.keys.encrypt(id, record);
                queue.write(NewRequest { id, key, is_idempotent, wait, record }, guard).await
            };
            store.await.map_err(|reason| not_queued(failure, reason))?;
            queue.count("deferred");
            Ok(Delivery::Deferred(id))
        })
    }
}

/// Waits for this process's earlier calls with `key`, and says whether a stored one is still ahead.
async fn take_turn(queue: &Queue, key: &str) -> Result<(Option<KeyGuard>, bool), QueueError> {
    let key = OrderKey::new(queue.name(), key);
    let guard = queue.0.locks.lock(key).await;
    Ok((Some(guard), queue.ask(|store| store.must_wait(key)).await?))
}
