//! An operator's changes to stored requests.

use super::{
    BLOCKED, DEAD, READY, Result, SENDING, Store,
    reads::state,
    sql::{NOW, Transaction},
    values,
};
use crate::{Change, Id, State, encryption::Keys, order::OrderKey};

impl Store {
    /// Makes `change` to the requests at these places, if they are still dead or still live as
    /// given. Returns for each whether it did.
    pub(crate) async fn change(&self, change: Change, rows: &[(i64, State)]) -> Result<Vec<bool>> {
        let mut transaction = self.lock().await?;
        let (mut changed, mut deleted) = (Vec::new(), 0);
        for &(seq, seen) in rows {
            let sql =
                "SELECT state, order_key FROM seawall.queue_requests WHERE seq = $1 FOR UPDATE";
            let row = transaction.run(sql, values![seq]).await?.pop();
            let row = row.map(|row| Result::Ok((state(row.int(0)?)?, row.optional_int(1)?)));
            let applies =
                |&(now, _): &(State, _)| now.is_dead() == seen.is_dead() && change.applies_to(now);
            let Some((now, key)) = row.transpose()?.filter(applies) else {
                changed.push(false);
                continue;
            };
            let key = key.map(OrderKey);
            changed.push(if change == Change::Discard {
                let sql = "DELETE FROM seawall.queue_requests WHERE seq = $1";
                transaction.run(sql, values![seq]).await?;
                deleted += 1;
                true
            } else if now.is_dead() {
                revive(&mut transaction, seq, key).await?
            } else {
                let sql = format!("UPDATE seawall.queue_requests SET due = {NOW} WHERE seq = $1");
                transaction.run(&sql, values![seq]).await?;
                true
            });
            if let Some(key) = key {
                self.unblock(&mut transaction, key).await?;
            }
        }
        self.commit(transaction, deleted).await?;
        Ok(changed)
    }

    /// Writes the requests at these places again, under the current key.
    pub(crate) async fn reencrypt(&self, keys: &Keys, places: &[i64]) -> Result<()> {
        let mut transaction = self.lock().await?;
        let sql = "SELECT seq, id, record, failure FROM seawall.queue_requests
                   WHERE seq = ANY($1) FOR UPDATE";
        for row in transaction.run(sql, values![places]).await? {
            let id: Id = row.text(1)?.parse()?;
            let again = |stored| match keys.decrypt(id, stored) {
                Ok(plain) => Ok(keys.encrypt(id, plain)),
                Err(error) => Err(format!("request {id}: {error}")),
            };
            let record = again(row.bytes(2)?)?;
            let failure = row.optional_bytes(3)?.map(again).transpose()?;
            let sql = "UPDATE seawall.queue_requests SET record = $2, failure = $3 WHERE seq = $1";
            transaction.run(sql, values![row.int(0)?, &*record, failure.as_deref()]).await?;
        }
        transaction.commit().await
    }
}

/// Puts a dead letter back in its old place in its key's order, unless a later request is being
/// sent. One with a key is left blocked, for [`Store::unblock`] to decide.
async fn revive(transaction: &mut Transaction, seq: i64, key: Option<OrderKey>) -> Result<bool> {
    if let Some(key) = key {
        // First, since this waits for a claim that is being committed.
        let hold_back = format!(
            "UPDATE seawall.queue_requests SET state = {BLOCKED}
             WHERE order_key = $1 AND state = {READY}"
        );
        transaction.run(&hold_back, values![key.0]).await?;
        let later = format!(
            "SELECT 1 FROM seawall.queue_requests
             WHERE order_key = $1 AND state = {SENDING} AND seq + 0 > $2"
        );
        if !transaction.run(&later, values![key.0, seq]).await?.is_empty() {
            return Ok(false);
        }
    }
    let sql = format!(
        "UPDATE seawall.queue_requests SET state = $2, due = {NOW}, attempts = 0, abandoned = 0
         WHERE seq = $1 AND state >= {DEAD}"
    );
    transaction.run(&sql, values![seq, if key.is_some() { BLOCKED } else { READY }]).await?;
    Ok(true)
}
