//! Opening a queue.

use std::{path::Path, sync::Arc, time::Duration};

use tower_seawall::{BoxError, InvalidSetting};

use crate::{
    Queue, QueueError,
    queue::{Core, within},
    store::{self, Store},
};

const MAX_NAME: usize = 128;
/// Well within what either database takes in one value.
const MAX_RECORD: usize = 256 << 20;

/// The settings of a [`Queue`].
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), tower_seawall::BoxError> {
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("queue.db");
/// let queue = tower_seawall_queue::Queue::builder("crm").capacity(5_000).sqlite(path).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct QueueBuilder {
    name: Arc<str>,
    capacity: Option<u32>,
    max_size: usize,
    timeout: Duration,
}

impl QueueBuilder {
    pub(crate) fn new(name: Arc<str>) -> Self {
        Self { name, capacity: None, max_size: 1 << 20, timeout: Duration::from_secs(30) }
    }

    /// The most requests that the queue holds, dead letters included: 100,000 for a new queue.
    ///
    /// The database keeps it, so it binds every process, until one opens the queue with another.
    pub fn capacity(self, requests: u32) -> Self {
        Self { capacity: Some(requests), ..self }
    }

    /// The largest serde request or HTTP body that is stored, 1 MiB by default. A larger one still
    /// gets its first attempt.
    pub fn max_size(self, bytes: usize) -> Self {
        Self { max_size: bytes, ..self }
    }

    /// How long to wait for the database, 30 s by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Opens the queue in a SQLite file on a local disk. A new file is private to its owner.
    pub async fn sqlite(self, path: impl AsRef<Path>) -> Result<Queue, QueueError> {
        self.open(store::Sqlite::open(path.as_ref(), &self.name, self.capacity)).await
    }

    /// Opens the queue in PostgreSQL 14 or later, and creates the schema `apalis` if it is missing.
    #[cfg(feature = "postgres")]
    pub async fn postgres(self, url: &str) -> Result<Queue, QueueError> {
        self.open(store::Postgres::open(url, &self.name, self.capacity)).await
    }

    async fn open(
        &self,
        store: impl Future<Output = Result<impl Store, BoxError>>,
    ) -> Result<Queue, QueueError> {
        self.check()?;
        let store = Box::new(within(self.timeout, store).await?);
        let Self { max_size, timeout, .. } = *self;
        Ok(Queue(Arc::new(Core { name: self.name.clone(), store, max_size, timeout })))
    }

    fn check(&self) -> Result<(), InvalidSetting> {
        let Self { name, capacity, max_size, timeout } = self;
        Err(if !(1..=MAX_NAME).contains(&name.len()) || name.contains(char::is_control) {
            let advice = format!("1 to {MAX_NAME} bytes of printable text, such as \"crm\"");
            InvalidSetting::new("queue.name", name, advice)
        } else if *capacity == Some(0) {
            InvalidSetting::new("queue.capacity", 0, "1 or more, such as 100000")
        } else if !(1..=MAX_RECORD).contains(max_size) {
            InvalidSetting::new("queue.max_size", max_size, format!("1 to {MAX_RECORD} bytes"))
        } else if timeout.is_zero() {
            InvalidSetting::new("queue.timeout", 0, "a time above zero, such as 30s")
        } else {
            return Ok(());
        })
    }
}
