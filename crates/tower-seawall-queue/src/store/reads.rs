//! Looking into a queue.

use std::time::{Duration, SystemTime};

use super::{BLOCKED, DEAD, OVERTAKEN, READY, Result, SENDING, Store, sql::Row, values};
use crate::{Filter, Id, State, Stats};

/// A row, with its record and its failure as they are stored.
pub(crate) struct StoredEntry {
    pub(crate) seq: i64,
    pub(crate) id: Id,
    pub(crate) state: State,
    pub(crate) due: SystemTime,
    pub(crate) attempts: u32,
    pub(crate) is_idempotent: bool,
    pub(crate) failure: Option<Vec<u8>>,
    pub(crate) record: Vec<u8>,
}

impl Store {
    pub(crate) async fn stats(&self) -> Result<Stats> {
        let sql = format!(
            "SELECT stored, capacity,
                 (SELECT count(*) FROM seawall.queue_requests WHERE queue = $1 AND state >= {DEAD}),
                 (SELECT count(*) FROM seawall.queue_requests WHERE queue = $1 AND state = {SENDING}),
                 (SELECT id FROM seawall.queue_requests WHERE queue = $1 AND state + 0 < {DEAD}
                  ORDER BY id LIMIT 1)
             FROM seawall.queue_catalog WHERE id = $1"
        );
        let row = self.database.read(&sql, values![self.queue]).await?.pop();
        let row = row.ok_or("the queue has been removed from its database")?;
        let count = |column| Result::Ok(u64::try_from(row.int(column)?)?);
        let oldest = row.optional_text(4)?.map(|id| id.parse::<Id>()).transpose()?;
        Ok(Stats {
            depth: count(0)?.saturating_sub(count(2)?),
            age: oldest.and_then(|id| id.created().elapsed().ok()).unwrap_or_default(),
            dead: count(2)?,
            sending: count(3)?,
            capacity: count(1)?,
        })
    }

    /// The next rows by id that have the state and the id that `filter` asks for.
    pub(crate) async fn page(
        &self,
        filter: &Filter,
        after: Option<Id>,
        limit: u32,
    ) -> Result<Vec<StoredEntry>> {
        // The `+ 0` keeps the planner on the index of ids, where it can stop at the limit.
        let sql = "SELECT seq, id, state, due, attempts, idempotent, failure, record
                   FROM seawall.queue_requests
                   WHERE queue = $1 AND id BETWEEN $2 AND $3 AND state + 0 BETWEEN $4 AND $5
                   ORDER BY id LIMIT $6";
        // A character more sorts just after the id, and `Z` after every id.
        let after = after.map_or_else(String::new, |id| format!("{id}0"));
        let (first, last) = match filter.id {
            Some(id) => (id.to_string().max(after), id.to_string()),
            None => (after, "Z".to_owned()),
        };
        let (least, most) = match filter.is_dead {
            Some(true) => (DEAD, OVERTAKEN),
            Some(false) => (READY, SENDING),
            None => (READY, OVERTAKEN),
        };
        let values = values![self.queue, &*first, &*last, least, most, i64::from(limit)];
        self.database.read(sql, values).await?.iter().map(entry).collect()
    }
}

pub(super) fn state(stored: i64) -> Result<State> {
    Ok(match stored {
        READY => State::Waiting,
        BLOCKED => State::Blocked,
        SENDING => State::Sending,
        DEAD => State::Dead,
        OVERTAKEN => State::Overtaken,
        other => return Err(format!("a request has the unknown state {other}").into()),
    })
}

fn entry(row: &Row) -> Result<StoredEntry> {
    Ok(StoredEntry {
        seq: row.int(0)?,
        id: row.text(1)?.parse()?,
        state: state(row.int(2)?)?,
        due: SystemTime::UNIX_EPOCH + Duration::from_millis(row.int(3)?.try_into()?),
        attempts: row.int(4)?.try_into()?,
        is_idempotent: row.int(5)? != 0,
        failure: row.optional_bytes(6)?,
        record: row.bytes(7)?,
    })
}
