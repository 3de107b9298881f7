//! The queue's tables, in SQLite or PostgreSQL.
//!
//! Of the live requests with one order key, only the first is `READY` or `SENDING`, and the rest
//! are `BLOCKED`. So a claim needs to know nothing of keys. Every transaction that adds a request,
//! or ends one's life, first locks its queue's row in the catalog, which keeps that true.

mod catalog;
mod changes;
mod claims;
mod cursor;
#[cfg(feature = "postgres")]
mod postgres;
mod push;
mod reads;
mod sql;
mod sqlite;
mod upgrade;

use std::{sync::Arc, time::Duration};

use tower_seawall::BoxError;

use self::sql::{Transaction, values};
pub(crate) use self::{
    claims::{Claim, Disposition, Settlement},
    push::NewRequest,
    reads::StoredEntry,
    sql::Database,
};
use crate::order::OrderKey;

type Result<T> = std::result::Result<T, BoxError>;

// The values of the column `state`. Their order matters: live ones come first.
const READY: i64 = 0;
const BLOCKED: i64 = 1;
const SENDING: i64 = 2;
const DEAD: i64 = 3;
/// Dead, and a later request with its key has been sent.
const OVERTAKEN: i64 = 4;

/// The longest that the database lets a statement wait for a lock.
pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_secs(30);
/// The queue has its own limit, which covers the wait for a connection.
const NO_POOL_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// One queue in a database.
pub(crate) struct Store {
    database: Database,
    pub(crate) name: Arc<str>,
    /// Its `id` in the catalog.
    queue: i64,
    cursor: cursor::Cursor,
}

impl Store {
    /// Begins a transaction that holds the queue's lock. In SQLite, every transaction does.
    async fn lock(&self) -> Result<Transaction> {
        let mut transaction = self.database.begin().await?;
        if !self.database.is_sqlite() {
            let sql = "SELECT 1 FROM seawall.queue_catalog WHERE id = $1 FOR UPDATE";
            transaction.run(sql, values![self.queue]).await?;
        }
        Ok(transaction)
    }

    /// Commits, and takes the requests that were `deleted` off the queue's count.
    async fn commit(&self, mut transaction: Transaction, deleted: i64) -> Result<()> {
        if deleted != 0 {
            let sql = "UPDATE seawall.queue_catalog SET stored = stored - $2 WHERE id = $1";
            transaction.run(sql, values![self.queue, deleted]).await?;
        }
        transaction.commit().await
    }

    /// Makes the first blocked request with `key` ready, unless one is still ahead of it.
    async fn unblock(&self, transaction: &mut Transaction, key: OrderKey) -> Result<()> {
        // It keeps its due time, and so its place among other keys.
        self.cursor.rewind();
        let sql = format!(
            "UPDATE seawall.queue_requests SET state = {READY}
             WHERE seq = (SELECT seq FROM seawall.queue_requests
                          WHERE order_key = $1 AND state = {BLOCKED} ORDER BY seq LIMIT 1)
             AND NOT EXISTS (SELECT 1 FROM seawall.queue_requests
                             WHERE order_key = $1 AND state IN ({READY}, {SENDING}))"
        );
        transaction.run(&sql, values![key.0]).await.map(drop)
    }
}

/// Marks the dead letters with `key` that came before the request at `seq`.
async fn overtake(transaction: &mut Transaction, key: OrderKey, seq: i64) -> Result<()> {
    let sql = format!(
        "UPDATE seawall.queue_requests SET state = {OVERTAKEN}
         WHERE order_key = $1 AND state = {DEAD} AND seq + 0 < $2"
    );
    transaction.run(&sql, values![key.0, seq]).await.map(drop)
}

/// A hint is a floor, so a wait gets a millisecond more, for the one that the clock rounds off.
fn millis(wait: Duration) -> i64 {
    let millis = wait.as_nanos().div_ceil(1_000_000) + u128::from(!wait.is_zero());
    millis.try_into().unwrap_or(i64::MAX)
}
