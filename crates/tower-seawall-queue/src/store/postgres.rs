//! The queue in PostgreSQL.

use std::time::Duration;

use apalis_core::worker::context::WorkerContext;
use apalis_postgres::{Config, Error as EngineError, PostgresStorage, queries};
use async_trait::async_trait;
use sqlx::{
    Connection, PgConnection, PgPool,
    postgres::{PgConnectOptions, PgPoolOptions},
    query, query_as, query_scalar,
};

use super::{Claim, DEFAULT_CAPACITY, Result, Settlement, Store};
use crate::{DeadLetter, Id};

/// A database or a role may have been told to answer before a commit is on disk. Stricter levels,
/// such as `remote_apply`, are left alone.
const COMMIT_DURABLY: &str = "SELECT set_config('synchronous_commit', 'on', false)
                              WHERE current_setting('synchronous_commit') = 'off'";

pub(crate) struct Postgres {
    pool: PgPool,
    name: String,
}

impl Postgres {
    pub(crate) async fn open(url: &str, name: &str, capacity: Option<u32>) -> Result<Self> {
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
                Box::pin(async { query(COMMIT_DURABLY).execute(connection).await.map(drop) })
            })
            .connect_lazy_with(options);
        PostgresStorage::setup(&pool).await?;

        let mut transaction = pool.begin().await?;
        sqlx::raw_sql(include_str!("postgres.sql")).execute(&mut *transaction).await?;
        query(
            "INSERT INTO apalis.seawall_queues AS known
             VALUES ($1, coalesce($2, $3), (SELECT count(*) FROM apalis.jobs WHERE job_type = $1))
             ON CONFLICT (name)
             DO UPDATE SET capacity = coalesce($2, known.capacity), stored = excluded.stored",
        )
        .bind(name)
        .bind(capacity.map(i64::from))
        .bind(DEFAULT_CAPACITY)
        .execute(&mut *transaction)
        .await?;
        transaction.commit().await?;
        Ok(Self { pool, name: name.to_owned() })
    }

    async fn change_dead_letter(&self, sql: &'static str, id: Id) -> Result<bool> {
        let change = query(sql).bind(&self.name).bind(id.to_string());
        Ok(change.execute(&self.pool).await?.rows_affected() > 0)
    }
}

#[async_trait]
impl Store for Postgres {
    async fn push(&self, id: Id, record: Vec<u8>, wait: Duration) -> Result<bool> {
        let mut connection = self.pool.acquire().await?;
        let tasks = vec![super::task(id, record, wait)];
        match queries::push_tasks(&mut *connection, &self.name, tasks).await {
            Err(EngineError::Database(error)) if super::is_full(&error) => Ok(false),
            pushed => Ok(pushed.map(|()| true)?),
        }
    }

    async fn renew(&self, worker: &WorkerContext, lease: Duration, held: &[Id]) -> Result<()> {
        let mut transaction = self.pool.begin().await?;
        let (connection, name) = (&mut *transaction, &self.name);
        match queries::keep_alive(connection, name, worker).await {
            Err(EngineError::WorkerOutOfSync) => {
                // The second call sets the time, so that only the server's clock counts.
                queries::register_worker(connection, name, worker, &0.into(), "seawall").await?;
                queries::keep_alive(connection, name, worker).await?;
            }
            renewed => renewed?,
        }
        queries::reenqueue_orphaned(connection, name, lease.as_secs()).await?;
        query(
            "UPDATE apalis.jobs SET status = 'Pending', lock_by = NULL, lock_at = NULL
             WHERE lock_by = $1 AND id <> ALL($2)",
        )
        .bind(worker.name())
        .bind(super::texts(held))
        .execute(&mut *connection)
        .await?;
        query(
            "DELETE FROM apalis.workers WHERE id IN (
                 SELECT id FROM apalis.workers
                 WHERE worker_type = $1 AND last_seen < now() - make_interval(secs => $2)
                 AND NOT EXISTS (SELECT 1 FROM apalis.jobs WHERE lock_by = workers.id)
                 FOR UPDATE SKIP LOCKED)",
        )
        .bind(name)
        .bind(lease.as_secs_f64())
        .execute(connection)
        .await?;
        Ok(transaction.commit().await?)
    }

    async fn exchange(
        &self,
        worker: &WorkerContext,
        done: &[Settlement],
        wanted: usize,
    ) -> Result<Vec<Claim>> {
        let mut transaction = self.pool.begin().await?;
        for settled in done {
            let Some((status, wait, result)) = settled.fate.row() else { continue };
            query(
                "UPDATE apalis.jobs SET status = $3, attempts = $4, lock_by = NULL, lock_at = NULL,
                     run_at = now() + make_interval(secs => $5),
                     last_result = coalesce($6::jsonb, last_result)
                 WHERE id = $1 AND lock_by = $2",
            )
            .bind(settled.id.to_string())
            .bind(worker.name())
            .bind(status)
            .bind(i32::try_from(settled.attempts)?)
            .bind(wait.as_secs_f64())
            .bind(result)
            .execute(&mut *transaction)
            .await?;
        }
        let config = Config::default().queue(&self.name).batch_size(wanted.max(1));
        let tasks = match wanted {
            0 => Vec::new(),
            _ => queries::fetch_next(&mut *transaction, &config, worker).await?,
        };
        // Last, since it locks the queue's count until the commit.
        query("DELETE FROM apalis.jobs WHERE id = ANY($1)")
            .bind(super::delivered(done))
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
        tasks.into_iter().map(super::claim).collect()
    }

    async fn census(&self) -> Result<(u64, u64, Option<Id>)> {
        let census = query_as(
            "SELECT (SELECT stored FROM apalis.seawall_queues WHERE name = $1),
                 count(*) FILTER (WHERE status = 'Killed'),
                 min(id COLLATE \"C\") FILTER (WHERE status <> 'Killed')
             FROM apalis.jobs WHERE job_type = $1",
        );
        super::census(census.bind(&self.name).fetch_one(&self.pool).await?)
    }

    async fn dead_letters(&self, after: Option<Id>, limit: u32) -> Result<Vec<DeadLetter>> {
        let rows = query_as(
            "SELECT id, attempts, last_result ->> 'Err', job FROM apalis.jobs
             WHERE job_type = $1 AND status = 'Killed' AND id COLLATE \"C\" > coalesce($2, '')
             ORDER BY id COLLATE \"C\" LIMIT $3",
        );
        let rows = rows.bind(&self.name).bind(after.map(|id| id.to_string()));
        let rows = rows.bind(i64::from(limit)).fetch_all(&self.pool).await?;
        rows.into_iter().map(super::dead_letter).collect()
    }

    async fn requeue(&self, id: Id) -> Result<bool> {
        let sql = "UPDATE apalis.jobs SET status = 'Pending', attempts = 0, run_at = now()
                   WHERE job_type = $1 AND id = $2 AND status = 'Killed'";
        self.change_dead_letter(sql, id).await
    }

    async fn discard(&self, id: Id) -> Result<bool> {
        let sql = "DELETE FROM apalis.jobs WHERE job_type = $1 AND id = $2 AND status = 'Killed'";
        self.change_dead_letter(sql, id).await
    }
}
