//! The handle to a stored queue.

use std::{
    fmt,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use metrics::{counter, gauge};
use tower_seawall::BoxError;

use crate::{
    QueueBuilder, QueueError,
    builder::DEFAULT_TIMEOUT,
    encryption::Keys,
    order::KeyLocks,
    store::{Database, Store},
    writer::Writer,
};

/// The stored requests for one dependency. Clones share its connections.
///
/// One database may hold many queues, each under its own name.
#[derive(Clone)]
pub struct Queue(pub(crate) Arc<Core>);

pub(crate) struct Core {
    pub(crate) store: Store,
    pub(crate) keys: Keys,
    pub(crate) max_size: usize,
    pub(crate) timeout: Duration,
    pub(crate) locks: KeyLocks,
    pub(crate) writer: Writer,
    pub(crate) stall: Mutex<Option<String>>,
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
    /// The part of `depth` that workers are sending.
    pub sending: u64,
    /// The most that `depth` and `dead` may come to.
    pub capacity: u64,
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

    /// The names of the queues in a SQLite file. It creates and changes nothing.
    pub async fn sqlite_names(path: impl AsRef<Path>) -> Result<Vec<String>, QueueError> {
        let names = async { Database::sqlite(path.as_ref(), false, false).await?.names().await };
        within(DEFAULT_TIMEOUT, names).await
    }

    /// The names of the queues in a PostgreSQL database. It creates and changes nothing.
    #[cfg(feature = "postgres")]
    pub async fn postgres_names(url: &str) -> Result<Vec<String>, QueueError> {
        within(DEFAULT_TIMEOUT, async { Database::postgres(url).await?.names().await }).await
    }

    /// The queue's name, which is also the `queue` label of its metrics.
    pub fn name(&self) -> &str {
        &self.0.store.name
    }

    /// Reads how much the queue holds, and sets its gauges. A running worker calls this every 5 s.
    pub async fn stats(&self) -> Result<Stats, QueueError> {
        let stats = self.ask(|store| store.stats()).await?;
        gauge!("seawall.queue.depth", "queue" => self.label()).set(stats.depth as f64);
        gauge!("seawall.queue.age", "queue" => self.label()).set(stats.age);
        gauge!("seawall.queue.dead", "queue" => self.label()).set(stats.dead as f64);
        Ok(stats)
    }

    /// Why a worker on this handle can deliver nothing, as when the disk is full or the database is
    /// down. It is `None` again once the store works. Use it in a health check.
    pub fn stalled(&self) -> Option<String> {
        self.0.stall.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn set_stalled(&self, cause: Option<String>) {
        gauge!("seawall.queue.stalled", "queue" => self.label()).set(u8::from(cause.is_some()));
        *self.0.stall.lock().unwrap_or_else(PoisonError::into_inner) = cause;
    }

    /// Runs one operation on the store, within the queue's time limit.
    pub(crate) async fn ask<'a, T, F: Future<Output = Result<T, BoxError>>>(
        &'a self,
        operation: impl FnOnce(&'a Store) -> F,
    ) -> Result<T, QueueError> {
        within(self.0.timeout, operation(&self.0.store)).await
    }

    pub(crate) fn count(&self, outcome: &'static str) {
        counter!("seawall.queue.requests", "queue" => self.label(), "outcome" => outcome)
            .increment(1);
    }

    fn label(&self) -> Arc<str> {
        self.0.store.name.clone()
    }
}

pub(crate) async fn within<T>(
    limit: Duration,
    operation: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, QueueError> {
    let late = |_| Err(format!("the database did not answer within {limit:?}").into());
    tokio::time::timeout(limit, operation).await.unwrap_or_else(late).map_err(QueueError::of_store)
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("name", &self.name()).finish_non_exhaustive()
    }
}
