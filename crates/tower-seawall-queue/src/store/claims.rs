//! What a worker does in the store: claims, leases and outcomes.

use std::time::Duration;

use super::{
    BLOCKED, DEAD, READY, Result, SENDING, Store, millis, overtake,
    sql::{NOW, Row, Transaction},
    values,
};
use crate::{Id, order::OrderKey};

/// A request that one worker holds.
pub(crate) struct Claim {
    pub(crate) seq: i64,
    pub(crate) id: Id,
    pub(crate) attempts: u32,
    pub(crate) is_idempotent: bool,
    pub(crate) is_ordered: bool,
    /// A lease on it ran out, so it may have been sent.
    pub(crate) was_abandoned: bool,
    pub(crate) record: Vec<u8>,
}

/// What became of a [`Claim`].
pub(crate) struct Settlement {
    pub(crate) seq: i64,
    pub(crate) attempts: u32,
    pub(crate) disposition: Disposition,
    /// `None` keeps the one that is stored.
    pub(crate) failure: Option<Vec<u8>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Disposition {
    Delivered,
    Wait(Duration),
    Dead,
}

impl Store {
    /// Extends `worker`'s leases, and frees the requests whose leases have run out.
    ///
    /// It also frees `worker`'s own claims that are not `held`: those that it never started, and
    /// those that were committed just as a connection broke, which it never heard of.
    pub(crate) async fn renew(&self, worker: i64, lease: Duration, held: &[i64]) -> Result<()> {
        let mut transaction = self.lock().await?;
        let extend = format!(
            "UPDATE seawall.queue_requests SET due = {NOW} + $3 WHERE seq = ANY($1) AND worker = $2"
        );
        transaction.run(&extend, values![held, worker, millis(lease)]).await?;
        let release = format!(
            "UPDATE seawall.queue_requests SET state = {READY}, worker = NULL, due = {NOW}
             WHERE queue = $3 AND state = {SENDING} AND worker = $2 AND NOT (seq = ANY($1))"
        );
        transaction.run(&release, values![held, worker, self.queue]).await?;
        let take_back = format!(
            "UPDATE seawall.queue_requests
             SET state = {READY}, worker = NULL, attempts = attempts + 1, abandoned = 1
             WHERE queue = $1 AND state = {SENDING} AND due < {NOW}"
        );
        transaction.run(&take_back, values![self.queue]).await?;
        self.cursor.rewind();
        transaction.commit().await
    }

    /// Records what became of `done`, and claims up to `wanted` more, in one commit.
    ///
    /// A worker that has lost its lease on a request changes nothing about it. Another may be
    /// sending it again, and the next with its key has to wait for that.
    pub(crate) async fn exchange(
        &self,
        worker: i64,
        lease: Duration,
        done: &[&Settlement],
        wanted: usize,
    ) -> Result<Vec<Claim>> {
        let mut transaction = match done {
            [] => self.database.begin().await?,
            _ => self.lock().await?,
        };
        let deleted = self.settle(&mut transaction, worker, done).await?;
        let sql = format!(
            "UPDATE seawall.queue_requests SET state = {SENDING}, worker = $2, due = {NOW} + $3
             WHERE seq = ANY(ARRAY(
                 SELECT seq FROM seawall.queue_requests
                 WHERE queue = $1 AND state = {READY} AND due BETWEEN $5 AND {NOW}
                 ORDER BY due, seq LIMIT $4 FOR UPDATE SKIP LOCKED))
             RETURNING seq, id, attempts, idempotent, order_key, abandoned, record"
        );
        let cursor = self.cursor.get();
        let values =
            values![self.queue, worker, millis(lease), i64::try_from(wanted)?, cursor.unwrap_or(0)];
        let rows = if wanted == 0 { Vec::new() } else { transaction.run(&sql, values).await? };
        if rows.len() < wanted {
            self.cursor.rewind();
        } else if cursor.is_none() {
            self.advance_cursor(&mut transaction).await?;
        }
        self.commit(transaction, deleted).await?;
        rows.iter().map(claim).collect()
    }

    async fn advance_cursor(&self, transaction: &mut Transaction) -> Result<()> {
        let sql = format!(
            "SELECT due FROM seawall.queue_requests
             WHERE queue = $1 AND state = {READY} AND due <= {NOW} ORDER BY due LIMIT 1"
        );
        let first = transaction.run(&sql, values![self.queue]).await?.pop();
        self.cursor.set(first.map_or(Ok(0), |row| row.int(0))?);
        Ok(())
    }

    /// Returns the number of requests that it deleted.
    async fn settle(
        &self,
        transaction: &mut Transaction,
        worker: i64,
        done: &[&Settlement],
    ) -> Result<i64> {
        let mut delivered = Vec::new();
        for settled in done {
            let (state, wait) = match settled.disposition {
                Disposition::Delivered => {
                    delivered.push(settled.seq);
                    continue;
                }
                Disposition::Wait(wait) => (READY, millis(wait)),
                Disposition::Dead => (DEAD, 0),
            };
            let sql = format!(
                "UPDATE seawall.queue_requests SET state = $3, due = {NOW} + $4, attempts = $5,
                     failure = coalesce($6, failure), worker = NULL
                 WHERE seq = $1 AND worker = $2 RETURNING order_key"
            );
            let (attempts, failure) = (i64::from(settled.attempts), settled.failure.as_deref());
            let values = values![settled.seq, worker, state, wait, attempts, failure];
            for row in transaction.run(&sql, values).await? {
                if let (DEAD, Some(key)) = (state, row.optional_int(0)?) {
                    self.unblock(transaction, OrderKey(key)).await?;
                }
            }
        }
        if delivered.is_empty() {
            return Ok(0);
        }
        // The key comes back only if other requests have it, so most deliveries need nothing more.
        let sql = format!(
            "DELETE FROM seawall.queue_requests WHERE seq = ANY($1) AND worker = $2
             RETURNING seq, (SELECT other.order_key FROM seawall.queue_requests AS other
                             WHERE other.order_key = seawall.queue_requests.order_key
                             AND other.state IN ({BLOCKED}, {DEAD}) LIMIT 1)"
        );
        let rows = transaction.run(&sql, values![&*delivered, worker]).await?;
        for row in &rows {
            if let Some(key) = row.optional_int(1)?.map(OrderKey) {
                overtake(transaction, key, row.int(0)?).await?;
                self.unblock(transaction, key).await?;
            }
        }
        Ok(rows.len().try_into()?)
    }
}

fn claim(row: &Row) -> Result<Claim> {
    Ok(Claim {
        seq: row.int(0)?,
        id: row.text(1)?.parse()?,
        attempts: row.int(2)?.try_into()?,
        is_idempotent: row.int(3)? != 0,
        is_ordered: row.optional_int(4)?.is_some(),
        was_abandoned: row.int(5)? != 0,
        record: row.bytes(6)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        encryption::Keys,
        store::{Database, NewRequest},
    };

    const LEASE: Duration = Duration::from_secs(600);

    async fn holding(keys: [Option<OrderKey>; 2]) -> (Store, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::sqlite(&folder.path().join("q.db"), true, false).await.unwrap();
        let store = database.open("crm".into(), None, &Keys::default()).await.unwrap();
        for key in keys {
            let (id, wait, record) = (Id::generate(), Duration::ZERO, vec![1]);
            store
                .push(&[&NewRequest { id, key, is_idempotent: true, wait, record }])
                .await
                .unwrap();
        }
        (store, folder)
    }

    #[tokio::test]
    async fn a_claim_that_its_worker_never_heard_of_is_freed_and_a_held_one_is_not() {
        let (store, _folder) = holding([None, None]).await;
        let first = store.exchange(1, LEASE, &[], 2).await.unwrap();

        store.renew(1, LEASE, &[first[0].seq]).await.unwrap();
        let claims = store.exchange(1, LEASE, &[], 2).await.unwrap();
        let claims: Vec<_> = claims.iter().map(|claim| (claim.id, claim.attempts)).collect();
        assert_eq!(claims, [(first[1].id, 0)]);
    }

    #[tokio::test]
    async fn a_worker_that_lost_its_lease_does_not_let_the_next_request_go() {
        let (store, _folder) = holding([Some(OrderKey(7)); 2]).await;
        let seq = store.exchange(1, Duration::ZERO, &[], 2).await.unwrap()[0].seq;
        while store.exchange(2, LEASE, &[], 2).await.unwrap().is_empty() {
            store.renew(2, LEASE, &[]).await.unwrap();
        }

        let disposition = Disposition::Delivered;
        let done = Settlement { seq, attempts: 1, disposition, failure: None };
        assert!(store.exchange(1, LEASE, &[&done], 2).await.unwrap().is_empty());
        assert_eq!(store.exchange(2, LEASE, &[&done], 2).await.unwrap().len(), 1);
    }
}
