//! Adding requests.

use std::time::Duration;

use super::{
    BLOCKED, DEAD, READY, Result, Store, millis, overtake,
    sql::{NOW, Transaction},
    values,
};
use crate::{Id, order::OrderKey};

pub(crate) struct NewRequest {
    pub(crate) id: Id,
    pub(crate) key: Option<OrderKey>,
    pub(crate) is_idempotent: bool,
    pub(crate) wait: Duration,
    pub(crate) record: Vec<u8>,
}

/// What workers have done with a request so far.
#[derive(Default)]
pub(super) struct History {
    pub(super) attempts: i64,
    pub(super) failure: Option<Vec<u8>>,
    pub(super) is_dead: bool,
}

impl Store {
    /// Whether a new request with `key` has to wait behind another.
    ///
    /// If not, it is about to be sent, so the dead letters with its key are marked as overtaken.
    /// That takes a write, once; otherwise this is one read of an index.
    pub(crate) async fn must_wait(&self, key: OrderKey) -> Result<bool> {
        let sql = "SELECT state FROM seawall.queue_requests WHERE order_key = $1
                   ORDER BY state LIMIT 1";
        let mut first = self.database.read(sql, values![key.0]).await?.pop();
        if first.as_ref().map(|row| row.int(0)).transpose()? == Some(DEAD) {
            let (mut transaction, _) = self.lock().await?;
            first = transaction.run(sql, values![key.0]).await?.pop();
            if first.as_ref().map(|row| row.int(0)).transpose()? == Some(DEAD) {
                overtake(&mut transaction, key, i64::MAX).await?;
            }
            transaction.commit().await?;
        }
        first.map_or(Ok(false), |row| Ok(row.int(0)? < DEAD))
    }

    /// Stores requests durably, and returns for how many of the first ones there was room.
    pub(crate) async fn push(&self, requests: &[&NewRequest]) -> Result<usize> {
        let (mut transaction, room) = self.lock().await?;
        let taken = requests.len().min(room.try_into().unwrap_or(0));
        for request in &requests[..taken] {
            self.insert(&mut transaction, request, History::default()).await?;
        }
        self.commit(transaction, taken.try_into()?).await?;
        Ok(taken)
    }

    pub(super) async fn insert(
        &self,
        transaction: &mut Transaction,
        request: &NewRequest,
        history: History,
    ) -> Result<()> {
        let sql = format!(
            "INSERT INTO seawall.queue_requests
                 (queue, id, order_key, idempotent, due, record, attempts, failure, state)
             VALUES ($1, $2, $3, $4, {NOW} + $5, $6, $7, $8, coalesce($9,
                 (SELECT {BLOCKED} FROM seawall.queue_requests
                  WHERE order_key = $3 AND state < {DEAD} LIMIT 1),
                 {READY}))"
        );
        let id = request.id.to_string();
        let values = values![
            self.queue,
            &*id,
            request.key.map(|key| key.0),
            i64::from(request.is_idempotent),
            millis(request.wait),
            &*request.record,
            history.attempts,
            history.failure.as_deref(),
            history.is_dead.then_some(DEAD),
        ];
        transaction.run(&sql, values).await.map(drop)
    }
}
