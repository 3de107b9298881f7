//! The queue in a SQLite file.

use std::{
    fs::File,
    io,
    path::Path,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use apalis_core::{backend::WorkerFilter, worker::context::WorkerContext};
use apalis_sqlite::{Config, Error as EngineError, SqliteStorage, queries};
use async_trait::async_trait;
use sqlx::{
    SqliteConnection, SqlitePool, query, query_as, query_scalar,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
    types::Json,
};

use super::{Claim, DEFAULT_CAPACITY, Result, Settlement, Store};
use crate::{DeadLetter, Id};

/// What `PRAGMA synchronous` answers for `FULL`.
const SYNCHRONOUS_FULL: i64 = 2;
const OPENING_TRIES: u32 = 10;

pub(crate) struct Sqlite {
    pool: SqlitePool,
    name: String,
}

impl Sqlite {
    pub(crate) async fn open(path: &Path, name: &str, capacity: Option<u32>) -> Result<Self> {
        let open = async {
            // An absolute path is always a file, never `:memory:` or a URI.
            let path = std::path::absolute(path)?;
            create_private(&path)?;
            let store = Self { pool: pool(&path), name: name.to_owned() };
            // SQLite's migrations take no lock, so of two who create a file together, one may fail.
            let mut tries = 1;
            while let Err(error) = store.set_up(capacity).await {
                if tries == OPENING_TRIES {
                    return Err(error);
                }
                tries += 1;
                tokio::time::sleep(Duration::from_millis(rand::random_range(10..100))).await;
            }
            require_full_sync(&mut *store.pool.acquire().await?).await?;
            Ok(store)
        };
        open.await.map_err(|error| format!("cannot open {}: {error}", path.display()).into())
    }

    async fn set_up(&self, capacity: Option<u32>) -> Result<()> {
        // Not `SqliteStorage::setup`, which turns `synchronous` off.
        SqliteStorage::migrations().run(&self.pool).await?;
        let mut transaction = self.pool.begin_with("BEGIN IMMEDIATE").await?;
        sqlx::raw_sql(include_str!("sqlite.sql")).execute(&mut *transaction).await?;
        query(
            "INSERT INTO seawall_queues
             VALUES (?1, coalesce(?2, ?3), (SELECT count(*) FROM Jobs WHERE job_type = ?1))
             ON CONFLICT DO UPDATE SET capacity = coalesce(?2, capacity), stored = excluded.stored",
        )
        .bind(&self.name)
        .bind(capacity)
        .bind(DEFAULT_CAPACITY)
        .execute(&mut *transaction)
        .await?;
        Ok(transaction.commit().await?)
    }

    fn config(&self) -> Config {
        Config::default().queue(&self.name)
    }

    async fn change_dead_letter(&self, sql: &'static str, id: Id) -> Result<bool> {
        let change = query(sql).bind(&self.name).bind(id.to_string());
        Ok(change.execute(&self.pool).await?.rows_affected() > 0)
    }
}

fn pool(path: &Path) -> SqlitePool {
    let options = SqliteConnectOptions::new()
        .filename(path)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full)
        // On macOS, a plain fsync leaves the data in the drive's cache.
        .pragma("fullfsync", "ON")
        .pragma("temp_store", "MEMORY")
        .pragma("cache_size", "-32768")
        .pragma("journal_size_limit", "67108864")
        // The queue's own timeout ends a wait for another process.
        .busy_timeout(Duration::from_secs(30));
    // SQLite has one writer at a time. Tasks take fair turns for a connection, whereas connections
    // would poll for the file's lock.
    SqlitePoolOptions::new()
        .max_connections(1)
        .test_before_acquire(false)
        .acquire_timeout(super::NO_POOL_TIMEOUT)
        .connect_lazy_with(options)
}

/// SQLite would let everyone read the file. Its journal takes the same permissions.
fn create_private(path: &Path) -> io::Result<()> {
    // Closing a file drops all the process's locks on it, so no thread may connect before that.
    static CREATING: Mutex<()> = Mutex::new(());
    let _creating = CREATING.lock().unwrap_or_else(PoisonError::into_inner);
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        created => created.map(drop),
    }
}

async fn require_full_sync(connection: &mut SqliteConnection) -> Result<()> {
    match query_scalar("PRAGMA synchronous").fetch_one(connection).await? {
        SYNCHRONOUS_FULL => Ok(()),
        level => Err(format!("synchronous is {level}, not FULL, so writes could be lost").into()),
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn push(&self, id: Id, record: Vec<u8>, wait: Duration) -> Result<bool> {
        let mut connection = self.pool.acquire().await?;
        let tasks = [super::task(id, record, wait)];
        match queries::push_tasks(&mut *connection, &self.name, &tasks).await {
            Err(EngineError::Database(error)) if super::is_full(&error) => Ok(false),
            pushed => Ok(pushed.map(|()| true)?),
        }
    }

    async fn renew(&self, worker: &WorkerContext, lease: Duration, held: &[Id]) -> Result<()> {
        let mut transaction = self.pool.begin_with("BEGIN IMMEDIATE").await?;
        let config = self.config();
        if queries::keep_alive(&mut *transaction, &config, worker).await.is_err() {
            queries::register_worker(&mut *transaction, &config, worker, "seawall").await?;
        }
        // Both times are cut to seconds, so their difference may be one too many.
        let silence = i64::try_from(lease.as_secs())? + 1;
        queries::reenqueue_orphaned(&mut *transaction, silence, &self.name, &WorkerFilter::None)
            .await?;
        query(
            "UPDATE Jobs SET status = 'Pending', lock_by = NULL, lock_at = NULL
             WHERE lock_by = ?1 AND id NOT IN (SELECT value FROM json_each(?2))",
        )
        .bind(worker.name())
        .bind(Json(super::texts(held)))
        .execute(&mut *transaction)
        .await?;
        query(
            "DELETE FROM Workers WHERE worker_type = ?1 AND last_seen < unixepoch() - ?2
             AND NOT EXISTS (SELECT 1 FROM Jobs WHERE lock_by = Workers.id)",
        )
        .bind(&self.name)
        .bind(silence)
        .execute(&mut *transaction)
        .await?;
        Ok(transaction.commit().await?)
    }

    async fn exchange(
        &self,
        worker: &WorkerContext,
        done: &[Settlement],
        wanted: usize,
    ) -> Result<Vec<Claim>> {
        let mut transaction = self.pool.begin_with("BEGIN IMMEDIATE").await?;
        for settled in done {
            let Some((status, wait, result)) = settled.fate.row() else { continue };
            query(
                "UPDATE Jobs SET status = ?3, attempts = ?4, run_at = ?5, lock_by = NULL,
                     lock_at = NULL, last_result = coalesce(?6, last_result)
                 WHERE id = ?1 AND lock_by = ?2",
            )
            .bind(settled.id.to_string())
            .bind(worker.name())
            .bind(status)
            .bind(settled.attempts)
            .bind(i64::try_from(super::due_after(wait))?)
            .bind(result)
            .execute(&mut *transaction)
            .await?;
        }
        query("DELETE FROM Jobs WHERE id IN (SELECT value FROM json_each(?1))")
            .bind(Json(super::delivered(done)))
            .execute(&mut *transaction)
            .await?;
        let tasks = match wanted {
            0 => Vec::new(),
            _ => {
                let config = self.config().batch_size(wanted);
                queries::fetch_next(&mut *transaction, &config, worker).await?
            }
        };
        transaction.commit().await?;
        tasks.into_iter().map(super::claim).collect()
    }

    async fn census(&self) -> Result<(u64, u64, Option<Id>)> {
        // The `+` keeps the planner on the index of ids, where it can stop at the first match.
        let census = query_as(
            "SELECT stored,
                 (SELECT count(*) FROM Jobs WHERE job_type = ?1 AND status = 'Killed'),
                 (SELECT id FROM Jobs WHERE +job_type = ?1 AND status <> 'Killed'
                  ORDER BY id LIMIT 1)
             FROM seawall_queues WHERE name = ?1",
        );
        super::census(census.bind(&self.name).fetch_one(&self.pool).await?)
    }

    async fn dead_letters(&self, after: Option<Id>, limit: u32) -> Result<Vec<DeadLetter>> {
        let rows = query_as(
            "SELECT id, attempts, last_result ->> 'Err', job FROM Jobs
             WHERE +job_type = ?1 AND +status = 'Killed' AND id > coalesce(?2, '')
             ORDER BY id LIMIT ?3",
        );
        let rows = rows.bind(&self.name).bind(after.map(|id| id.to_string())).bind(limit);
        rows.fetch_all(&self.pool).await?.into_iter().map(super::dead_letter).collect()
    }

    async fn requeue(&self, id: Id) -> Result<bool> {
        let sql = "UPDATE Jobs SET status = 'Pending', attempts = 0, run_at = unixepoch()
                   WHERE job_type = ?1 AND id = ?2 AND status = 'Killed'";
        self.change_dead_letter(sql, id).await
    }

    async fn discard(&self, id: Id) -> Result<bool> {
        let sql = "DELETE FROM Jobs WHERE job_type = ?1 AND id = ?2 AND status = 'Killed'";
        self.change_dead_letter(sql, id).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn open() -> (Sqlite, tempfile::TempDir) {
        let folder = tempfile::tempdir().unwrap();
        (Sqlite::open(&folder.path().join("queue.db"), "crm", None).await.unwrap(), folder)
    }

    #[tokio::test]
    async fn the_first_connection_and_its_replacement_sync_fully() {
        let (store, _folder) = open().await;
        for _ in 0..2 {
            let mut connection = store.pool.acquire().await.unwrap();
            let level = query_scalar::<_, i64>("PRAGMA synchronous").fetch_one(&mut *connection);
            assert_eq!(level.await.unwrap(), SYNCHRONOUS_FULL);
            connection.close().await.unwrap();
        }
    }

    #[tokio::test]
    async fn the_check_catches_the_engines_own_set_up() {
        let (store, _folder) = open().await;
        SqliteStorage::setup(&store.pool).await.unwrap();
        let error = require_full_sync(&mut store.pool.acquire().await.unwrap()).await.unwrap_err();
        assert!(error.to_string().starts_with("synchronous is 0"), "{error}");
    }

    #[tokio::test]
    async fn a_claim_that_its_worker_never_heard_of_is_freed_and_a_held_one_is_not() {
        let (store, _folder) = open().await;
        let (worker, lease) = (WorkerContext::new("worker"), Duration::from_secs(30));
        let (held, unheard) = (Id::generate(), Id::generate());
        for id in [held, unheard] {
            store.push(id, vec![], Duration::ZERO).await.unwrap();
        }
        store.renew(&worker, lease, &[]).await.unwrap();
        assert_eq!(store.exchange(&worker, &[], 2).await.unwrap().len(), 2);

        store.renew(&worker, lease, &[held]).await.unwrap();
        let claims = store.exchange(&worker, &[], 2).await.unwrap();
        let claims: Vec<_> = claims.iter().map(|claim| (claim.id, claim.attempts)).collect();
        assert_eq!(claims, [(unheard, 0)]);
    }
}
