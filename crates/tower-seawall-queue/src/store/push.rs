//! Adding requests.

use std::time::Duration;

use super::{
    DEAD, READY, Result, Store, millis, overtake,
    sql::{NOW, Value},
    values,
};
use crate::{Id, order::OrderKey};

/// The least state among a key's requests, which is a live one if there is any.
const FIRST_STATE: &str =
    "SELECT state FROM seawall.queue_requests WHERE order_key = $1 ORDER BY state LIMIT 1";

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
        let mut first = self.database.read(FIRST_STATE, values![key.0]).await?.pop();
        if first.as_ref().map(|row| row.int(0)).transpose()? == Some(DEAD) {
            let mut transaction = self.lock().await?;
            first = transaction.run(FIRST_STATE, values![key.0]).await?.pop();
            if first.as_ref().map(|row| row.int(0)).transpose()? == Some(DEAD) {
                overtake(&mut transaction, key, i64::MAX).await?;
            }
            transaction.commit().await?;
        }
        first.map_or(Ok(false), |row| Ok(row.int(0)? < DEAD))
    }

    /// Stores requests durably, in one statement, and returns those for which there was room.
    pub(crate) async fn push(&self, requests: &[&NewRequest]) -> Result<Vec<Id>> {
        let history = History::default();
        let rows = requests.iter().map(|request| self.row(request, &history));
        let values: Vec<_> = rows.flatten().collect();
        let stored = self.database.write(&insert(requests.len()), &values).await?;
        stored.iter().map(|row| Ok(row.text(0)?.parse()?)).collect()
    }

    /// The values that [`insert`] takes for one request.
    pub(super) fn row<'a>(&self, request: &'a NewRequest, history: &'a History) -> [Value<'a>; 9] {
        [
            millis(request.wait).into(),
            self.queue.into(),
            Value::Id(request.id),
            request.key.map(|key| key.0).into(),
            i64::from(request.is_idempotent).into(),
            request.record.as_slice().into(),
            history.attempts.into(),
            history.failure.as_deref().into(),
            if history.is_dead { DEAD } else { READY }.into(),
        ]
    }
}

/// The statement that adds this many rows. The table's trigger counts them, and blocks or skips some.
pub(super) fn insert(rows: usize) -> String {
    let row = |row| {
        let parameters: Vec<_> = (1..=9).map(|column| format!("${}", row * 9 + column)).collect();
        format!("({NOW} + {})", parameters.join(", "))
    };
    format!(
        "INSERT INTO seawall.queue_requests
             (due, queue, id, order_key, idempotent, record, attempts, failure, state)
         VALUES {} RETURNING id",
        (0..rows).map(row).collect::<Vec<_>>().join(", ")
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{encryption::Keys, store::Database};

    #[tokio::test]
    async fn the_check_before_a_first_attempt_is_one_search_of_an_index() {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::sqlite(&folder.path().join("q.db"), true, false).await.unwrap();
        let store = database.open("crm".into(), None, &Keys::default()).await.unwrap();

        let explain = format!("EXPLAIN QUERY PLAN {FIRST_STATE}");
        let plan = store.database.write(&explain, values![1]).await.unwrap();
        let [step] = &plan[..] else { panic!("the plan has {} steps", plan.len()) };
        assert!(
            step.text(3).unwrap().ends_with("COVERING INDEX seawall_queue_by_key (order_key=?)")
        );
    }
}
