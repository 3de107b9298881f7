//! Connecting to PostgreSQL.

use std::time::Duration;

use sqlx::{
    Connection, Executor, PgConnection,
    postgres::{PgConnectOptions, PgPoolOptions},
    query_scalar,
};

use super::{Database, Result};

/// - A database or a role may have been told to answer before a commit is on disk. Stricter levels,
///   such as `remote_apply`, are left alone.
/// - A queue grows faster than its statistics, so a plan made while it was empty must use an index.
/// - A statement must see what was committed while it waited for the queue's lock.
/// - A process that freezes in a transaction must not keep the queue's lock.
const SESSION: &str = "
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off';
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off; SET jit = off;
    SET default_transaction_isolation = 'read committed'; SET lock_timeout = '30s';
    SET idle_in_transaction_session_timeout = '20s'";

/// A connection that was in use this recently is not tested again, which saves a round trip.
const TRUSTED_IDLE_TIME: Duration = Duration::from_millis(100);

impl Database {
    pub(crate) async fn postgres(url: &str) -> Result<Self> {
        let options: PgConnectOptions = url.parse()?;
        // A pool would keep trying, and hide why it cannot connect.
        let mut first = PgConnection::connect_with(&options).await?;
        if query_scalar::<_, String>("SHOW fsync").fetch_one(&mut first).await? != "on" {
            return Err("the server has fsync off, so writes could be lost; turn it on".into());
        }
        first.close().await?;

        let pool = PgPoolOptions::new()
            .acquire_timeout(super::NO_POOL_TIMEOUT)
            .test_before_acquire(false)
            .before_acquire(|connection, state| {
                Box::pin(async move {
                    if state.idle_for > TRUSTED_IDLE_TIME {
                        connection.ping().await?;
                    }
                    Ok(true)
                })
            })
            .after_connect(|connection, _| {
                Box::pin(async { connection.execute(SESSION).await.map(drop) })
            })
            .connect_lazy_with(options);
        Ok(Self::Postgres(pool))
    }
}
