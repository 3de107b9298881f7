//! Opening a queue.

use std::{path::Path, sync::Arc, time::Duration};

use tower_seawall::{BoxError, InvalidSetting};

use crate::{
    Key, Queue, QueueError,
    encryption::Keys,
    queue::{Core, within},
    store::Database,
};

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
/// How many requests of format 1 are moved in one transaction.
const UPGRADE_BATCH: usize = 128;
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
    keys: Keys,
    may_create: bool,
}

impl QueueBuilder {
    pub(crate) fn new(name: Arc<str>) -> Self {
        Self {
            name,
            capacity: None,
            max_size: 1 << 20,
            timeout: DEFAULT_TIMEOUT,
            keys: Keys::default(),
            may_create: true,
        }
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

    /// Encrypts requests and stored errors with `key`, which also lets requests that hold credentials
    /// be stored. From then on the queue does not open without it.
    pub fn key(mut self, key: Key) -> Self {
        self.keys.current = Some(key);
        self
    }

    /// Adds a key that only decrypts, for use while keys are rotated. See [`Queue::reencrypt`].
    pub fn old_key(mut self, key: Key) -> Self {
        self.keys.old.push(key);
        self
    }

    /// Opens only a queue that is already there, as a tool should. Opening then creates, upgrades
    /// and sets nothing, and an encrypted queue can be counted without its key.
    pub fn existing(self) -> Self {
        Self { may_create: false, ..self }
    }

    /// Opens the queue in a SQLite file on a local disk.
    ///
    /// A file that holds only queues is made private to its owner. One that holds an application's
    /// tables keeps its permissions and its journal mode.
    pub async fn sqlite(self, path: impl AsRef<Path>) -> Result<Queue, QueueError> {
        self.open(Database::sqlite(path.as_ref(), self.may_create, !self.keys.is_empty())).await
    }

    /// Opens the queue in PostgreSQL 14 or later. Its tables are in the schema `seawall`.
    #[cfg(feature = "postgres")]
    pub async fn postgres(self, url: &str) -> Result<Queue, QueueError> {
        self.open(Database::postgres(url)).await
    }

    async fn open(
        &self,
        database: impl Future<Output = Result<Database, BoxError>>,
    ) -> Result<Queue, QueueError> {
        self.check()?;
        let Self { name, capacity, max_size, timeout, keys, may_create } = self.clone();
        let database = within(timeout, database).await?;
        let store = match may_create {
            true => within(timeout, database.open(name, capacity, &keys)).await?,
            false => within(timeout, database.find(name, &keys)).await?,
        };
        let old = if may_create { within(timeout, store.old_ids()).await? } else { Vec::new() };
        for batch in old.chunks(UPGRADE_BATCH) {
            within(timeout, store.upgrade(&keys, batch)).await?;
        }
        if !old.is_empty() && !keys.is_empty() {
            within(timeout, store.checkpoint(true)).await?;
        }
        let (locks, writer, stall) = Default::default();
        Ok(Queue(Arc::new(Core { store, keys, max_size, timeout, locks, writer, stall })))
    }

    fn check(&self) -> Result<(), InvalidSetting> {
        let Self { name, capacity, max_size, timeout, .. } = self;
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
