//! The queue's operations on apalis's tables.
//!
//! apalis's queries insert, claim, renew leases and take back those of dead workers. They are called
//! directly, because its worker stops at the first database error, and renews no lease while its
//! service is not ready. The SQL here adds what it lacks: a bound, a wait between attempts, an
//! attempt that does not count, and the removal of delivered requests.

#[cfg(feature = "postgres")]
mod postgres;
mod sqlite;

use std::time::{Duration, SystemTime};

use apalis_core::{
    task::{Task, builder::TaskBuilder, task_id::TaskId},
    worker::context::WorkerContext,
};
use async_trait::async_trait;
use tower_seawall::BoxError;

#[cfg(feature = "postgres")]
pub(crate) use self::postgres::Postgres;
pub(crate) use self::sqlite::Sqlite;
use crate::{DeadLetter, Id};

type Result<T> = std::result::Result<T, BoxError>;

const DEFAULT_CAPACITY: i64 = 100_000;
/// The queue has its own limit, which covers the wait for a connection.
const NO_POOL_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);
/// What the trigger that enforces the capacity raises.
const FULL: &str = "seawall: the queue is full";

#[async_trait]
pub(crate) trait Store: Send + Sync + 'static {
    /// Stores a record durably. Returns whether there was room.
    async fn push(&self, id: Id, record: Vec<u8>, wait: Duration) -> Result<bool>;

    /// Renews `worker`'s lease, and frees the claims of workers that were silent for `lease`.
    ///
    /// It also frees `worker`'s own claims that are not `held`: those that it has abandoned, and
    /// those that were committed just as a connection broke, which it never heard of.
    async fn renew(&self, worker: &WorkerContext, lease: Duration, held: &[Id]) -> Result<()>;

    /// Records what became of `done`, and claims up to `wanted` more, in one commit.
    async fn exchange(
        &self,
        worker: &WorkerContext,
        done: &[Settlement],
        wanted: usize,
    ) -> Result<Vec<Claim>>;

    /// The number of live requests and of dead letters, and the oldest live id.
    async fn census(&self) -> Result<(u64, u64, Option<Id>)>;

    async fn dead_letters(&self, after: Option<Id>, limit: u32) -> Result<Vec<DeadLetter>>;

    async fn requeue(&self, id: Id) -> Result<bool>;

    async fn discard(&self, id: Id) -> Result<bool>;
}

/// A request that one worker holds.
pub(crate) struct Claim {
    pub(crate) id: Id,
    pub(crate) attempts: u32,
    pub(crate) record: Vec<u8>,
}

/// What became of a [`Claim`].
pub(crate) struct Settlement {
    pub(crate) id: Id,
    pub(crate) attempts: u32,
    pub(crate) fate: Fate,
}

pub(crate) enum Fate {
    Delivered,
    /// It was not sent, and goes to the back of the queue. The worker should pause.
    Rejected {
        pause: Duration,
    },
    Retry {
        wait: Duration,
        error: String,
    },
    Dead {
        error: String,
    },
}

impl Fate {
    /// The status, the wait and the `last_result` of a row that stays.
    fn row(&self) -> Option<(&'static str, Duration, Option<String>)> {
        let result = |error| Some(serde_json::json!({ "Err": error }).to_string());
        match self {
            Self::Delivered => None,
            Self::Rejected { .. } => Some(("Pending", Duration::ZERO, None)),
            Self::Retry { wait, error } => Some(("Pending", *wait, result(error))),
            Self::Dead { error } => Some(("Killed", Duration::ZERO, result(error))),
        }
    }
}

fn delivered(done: &[Settlement]) -> Vec<String> {
    let delivered = done.iter().filter(|settled| matches!(settled.fate, Fate::Delivered));
    delivered.map(|settled| settled.id.to_string()).collect()
}

fn texts(ids: &[Id]) -> Vec<String> {
    ids.iter().map(Id::to_string).collect()
}

/// apalis counts in whole seconds. A wait is rounded up, since a hint is a floor.
fn due_after(wait: Duration) -> u64 {
    let due = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + wait;
    due.as_secs() + u64::from(!wait.is_zero())
}

fn task(id: Id, record: Vec<u8>, wait: Duration) -> Task<Vec<u8>> {
    let builder = TaskBuilder::new(record).task_id(TaskId::from_ulid(id.0));
    builder.run_at_timestamp(due_after(wait)).build()
}

fn claim(task: Task<Vec<u8>>) -> Result<Claim> {
    let id = task.task_id().and_then(TaskId::as_ulid).ok_or("a stored request has no ULID")?;
    Ok(Claim { id: Id(id), attempts: task.attempt().try_into()?, record: task.args })
}

fn is_full(error: &sqlx::Error) -> bool {
    error.as_database_error().is_some_and(|error| error.message() == FULL)
}

fn census((stored, dead, oldest): (i64, i64, Option<String>)) -> Result<(u64, u64, Option<Id>)> {
    let oldest = oldest.map(|id| id.parse()).transpose()?;
    Ok(((stored - dead).try_into()?, dead.try_into()?, oldest))
}

fn dead_letter(row: (String, i32, Option<String>, Vec<u8>)) -> Result<DeadLetter> {
    let (id, attempts, error, record) = row;
    let (id, attempts) = (id.parse()?, attempts.try_into()?);
    Ok(DeadLetter { id, attempts, error: error.unwrap_or_default(), record })
}
