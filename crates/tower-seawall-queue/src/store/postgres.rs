//! Connecting to PostgreSQL.

use sqlx::{
    Connection, Executor, PgConnection,
    postgres::{PgConnectOptions, PgPoolOptions},
    query_scalar,
};

use super::{Database, Result};

/// - A database or a role may have been told to answer before a commit is on disk. Stricter levels,
///   such as `remote_apply`, are left alone.
/// - A queue grows faster than its statistics, so a plan made while it was empty must use an index.
/// - A process that freezes in a transaction must not keep the queue's lock.
const SESSION: &str = "
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off';
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off; SET jit = off;
    SET idle_in_transaction_session_timeout = '20s'";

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
            .after_connect(|connection, _| {
                Box::pin(async { connection.execute(SESSION).await.map(drop) })
            })
            .connect_lazy_with(options);
        Ok(Self::Postgres(pool))
    }
}
