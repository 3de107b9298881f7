//! The handle to a stored queue.

use std::{fmt, path::Path, sync::Arc, time::Duration};

use metrics::{counter, gauge};
use serde::de::DeserializeOwned;
use tower_seawall::BoxError;

use crate::{Id, QueueBuilder, QueueError, record, store::Store};

/// The stored requests for one dependency. Clones share its connections.
///
/// One database may hold many queues, each under its own name.
#[derive(Clone)]
pub struct Queue(pub(crate) Arc<Core>);

pub(crate) struct Core {
    pub(crate) name: Arc<str>,
    pub(crate) store: Box<dyn Store>,
    pub(crate) max_size: usize,
    pub(crate) timeout: Duration,
}

/// How much a queue holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The requests that are waiting or being sent.
    pub depth: u64,
    /// The time since the oldest of those was first attempted, or zero if there are none.
    pub age: Duration,
    /// The dead letters.
    pub dead: u64,
}

/// A request that no worker will send until it is [queued again](Queue::requeue).
#[derive(Clone)]
pub struct DeadLetter {
    /// The id that its caller was given.
    pub id: Id,
    /// The attempts that workers made.
    pub attempts: u32,
    /// The last error, without the userinfo or query of any URL.
    pub error: String,
    pub(crate) record: Vec<u8>,
}

impl DeadLetter {
    /// Decodes the request: as your own type or, for HTTP, as an `http::StoredRequest`.
    pub fn request<T: DeserializeOwned>(&self) -> Result<T, QueueError> {
        record::decode(&self.record)
    }
}

impl Queue {
    /// Opens the queue `name` in a SQLite file, with the defaults, and creates either if missing.
    pub async fn sqlite(
        name: impl Into<Arc<str>>,
        path: impl AsRef<Path>,
    ) -> Result<Self, QueueError> {
        Self::builder(name).sqlite(path).await
    }

    /// Opens the queue `name` in PostgreSQL, with the defaults.
    #[cfg(feature = "postgres")]
    pub async fn postgres(name: impl Into<Arc<str>>, url: &str) -> Result<Self, QueueError> {
        Self::builder(name).postgres(url).await
    }

    /// Starts from the defaults.
    pub fn builder(name: impl Into<Arc<str>>) -> QueueBuilder {
        QueueBuilder::new(name.into())
    }

    /// The queue's name, which is also the `queue` label of its metrics.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Reads how much the queue holds, and sets its gauges. A running worker calls this every 5 s.
    pub async fn stats(&self) -> Result<Stats, QueueError> {
        let (depth, dead, oldest) = self.ask(|store| store.census()).await?;
        let age = oldest.and_then(|id| id.created().elapsed().ok()).unwrap_or_default();
        let name = || self.0.name.clone();
        gauge!("seawall.queue.depth", "queue" => name()).set(depth as f64);
        gauge!("seawall.queue.age", "queue" => name()).set(age);
        gauge!("seawall.queue.dead", "queue" => name()).set(dead as f64);
        Ok(Stats { depth, age, dead })
    }

    /// Up to `limit` dead letters, oldest first. For the next page, give the last id as `after`.
    pub async fn dead_letters(
        &self,
        after: Option<Id>,
        limit: u32,
    ) -> Result<Vec<DeadLetter>, QueueError> {
        self.ask(|store| store.dead_letters(after, limit)).await
    }

    /// Queues a dead letter again, with the same id and all its attempts. Returns whether there
    /// was one.
    pub async fn requeue(&self, id: Id) -> Result<bool, QueueError> {
        self.ask(|store| store.requeue(id)).await
    }

    /// Deletes a dead letter. Returns whether there was one.
    pub async fn discard(&self, id: Id) -> Result<bool, QueueError> {
        self.ask(|store| store.discard(id)).await
    }

    pub(crate) fn max_size(&self) -> usize {
        self.0.max_size
    }

    /// Stores a record, due after `wait`, and returns once it is durable.
    pub(crate) async fn defer(
        &self,
        id: Id,
        record: impl Future<Output = Result<Vec<u8>, QueueError>>,
        wait: Duration,
    ) -> Result<(), QueueError> {
        let store = async {
            let stalled = |_| QueueError::Encode("its body did not end in time".into());
            let record = tokio::time::timeout(self.0.timeout, record).await.map_err(stalled)??;
            let had_room = self.ask(|store| store.push(id, record, wait)).await?;
            had_room.then_some(()).ok_or(QueueError::Full)
        };
        let result = store.await;
        self.count(if result.is_ok() { "deferred" } else { "refused" });
        result
    }

    /// Runs one operation on the store, within the queue's time limit.
    pub(crate) async fn ask<'a, T, F: Future<Output = Result<T, BoxError>>>(
        &'a self,
        operation: impl FnOnce(&'a dyn Store) -> F,
    ) -> Result<T, QueueError> {
        within(self.0.timeout, operation(&*self.0.store)).await
    }

    pub(crate) fn count(&self, outcome: &'static str) {
        counter!("seawall.queue.requests", "queue" => self.0.name.clone(), "outcome" => outcome)
            .increment(1);
    }
}

pub(crate) async fn within<T>(
    limit: Duration,
    operation: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, QueueError> {
    let late = |_| Err(format!("the database did not answer within {limit:?}").into());
    tokio::time::timeout(limit, operation).await.unwrap_or_else(late).map_err(QueueError::Store)
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("name", &self.name()).finish_non_exhaustive()
    }
}

impl fmt::Debug for DeadLetter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeadLetter")
            .field("id", &self.id)
            .field("attempts", &self.attempts)
            .field("error", &self.error)
            .finish_non_exhaustive()
    }
}
