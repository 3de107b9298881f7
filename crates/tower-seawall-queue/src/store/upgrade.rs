//! Moves a queue of format 1 out of apalis's tables.
//!
//! Each batch is deleted there and inserted here in one transaction, so a request is in exactly one
//! place whenever the process is killed. The tables stay, since an application may use apalis too.

use std::time::{Duration, SystemTime};

use super::{
    Database, NewRequest, Result, Store,
    push::{History, insert},
    sql::Row,
    values,
};
use crate::{Id, encryption::Keys, entry::Failure, order::OrderKey};

/// More than any queue holds.
const ROOM: i64 = 1 << 48;

impl Database {
    /// The names and capacities of the queues of format 1.
    pub(super) async fn old_queues(&self) -> Result<Vec<(String, i64)>> {
        let (schema, table, sql) = match self.is_sqlite() {
            true => ("seawall", "queues", "SELECT name, capacity FROM seawall_queues"),
            false => {
                ("apalis", "seawall_queues", "SELECT name, capacity FROM apalis.seawall_queues")
            }
        };
        if !self.has_table(schema, table).await? {
            return Ok(Vec::new());
        }
        let explain = |error| format!("cannot read the queues of format 1: {error}");
        let rows = self.read(sql, &[]).await.map_err(explain)?;
        rows.iter().map(|row| Ok((row.text(0)?, row.int(1)?))).collect()
    }
}

impl Store {
    /// The ids of the requests that are still to be moved, in the order of their calls.
    pub(crate) async fn old_ids(&self) -> Result<Vec<String>> {
        // Jobs of the same name that were never a queue's are the application's own.
        if !self.database.old_queues().await?.iter().any(|old| *old.0 == *self.name) {
            return Ok(Vec::new());
        }
        // An id starts with its millisecond, and the rest of it is random.
        let sql = match self.database.is_sqlite() {
            true => "SELECT id FROM Jobs WHERE job_type = $1 ORDER BY substr(id, 1, 10), rowid",
            false => "SELECT id FROM apalis.jobs WHERE job_type = $1 ORDER BY id COLLATE \"C\"",
        };
        self.database.read(sql, values![&*self.name]).await?.iter().map(|row| row.text(0)).collect()
    }

    /// Moves those of `ids` that nobody else has. The capacity does not apply.
    pub(crate) async fn upgrade(&self, keys: &Keys, ids: &[String]) -> Result<()> {
        let sql = match self.database.is_sqlite() {
            true => {
                "DELETE FROM Jobs WHERE id = ANY($1)
                 RETURNING id, job, run_at, attempts, last_result ->> 'Err', status"
            }
            false => {
                "DELETE FROM apalis.jobs WHERE id = ANY($1)
                 RETURNING id, job, ceil(extract(epoch FROM run_at))::bigint, attempts::bigint,
                     last_result ->> 'Err', status"
            }
        };
        let mut transaction = self.lock().await?;
        let mut rows = transaction.run(sql, values![ids]).await?;
        rows.sort_by_cached_key(|row| {
            row.text(0).ok().and_then(|id| ids.iter().position(|listed| *listed == id))
        });
        // Nobody else sees this room, which is taken back before the commit.
        let add_room = "UPDATE seawall.queue_catalog SET capacity = capacity + $2 WHERE id = $1";
        transaction.run(add_room, values![self.queue, ROOM]).await?;
        for row in &rows {
            let (request, history) = self.convert(keys, row)?;
            transaction.run(&insert(1), &self.row(&request, &history)).await?;
        }
        transaction.run(add_room, values![self.queue, -ROOM]).await?;
        transaction.commit().await
    }

    fn convert(&self, keys: &Keys, row: &Row) -> Result<(NewRequest, History)> {
        let (id, record): (Id, _) = (row.text(0)?.parse()?, row.bytes(1)?);
        let due = SystemTime::UNIX_EPOCH + Duration::from_secs(row.int(2)?.try_into()?);
        let failure = row.optional_text(4)?.map(|error| Failure { error, response: None });
        let request = NewRequest {
            id,
            key: resource_of(&record).map(|resource| OrderKey::new(&self.name, &resource)),
            // Format 1 stored nothing else.
            is_idempotent: true,
            wait: due.duration_since(SystemTime::now()).unwrap_or_default(),
            record: keys.encrypt(id, record),
        };
        let history = History {
            attempts: row.int(3)?,
            failure: failure.map(|failure| keys.encrypt(id, failure.encode())),
            is_dead: row.text(5)? == "Killed",
        };
        Ok((request, history))
    }
}

/// The default order key of a stored HTTP request, so that new writes wait behind old ones.
fn resource_of(_record: &[u8]) -> Option<String> {
    #[cfg(feature = "http")]
    return crate::record::decode::<crate::http::StoredRequest>(_record).ok()?.resource();
    #[cfg(not(feature = "http"))]
    None
}
