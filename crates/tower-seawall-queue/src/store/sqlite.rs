//! Opening a SQLite file.

use std::{
    fs::{self, File},
    io,
    path::Path,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use sqlx::{
    Executor, SqlitePool, query_scalar,
    sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous},
};

use super::{Database, Result};

const READERS: u32 = 4;
const SQLITE_BUSY: &str = "5";

/// Counts the tables that are neither ours nor, in a file of format 1, its engine's.
const OTHER_TABLES: &str = "
    SELECT count(*) FROM sqlite_schema
    WHERE type = 'table' AND name NOT GLOB 'seawall_queue*' AND name NOT GLOB 'sqlite_*'
    AND NOT (name IN ('Jobs', 'Workers', '_sqlx_migrations')
             AND EXISTS (SELECT 1 FROM sqlite_schema WHERE name = 'seawall_queues'))";

impl Database {
    /// Unless it `may_create`, this changes nothing. With `erases`, deleted data is overwritten.
    pub(crate) async fn sqlite(path: &Path, may_create: bool, erases: bool) -> Result<Self> {
        let open = async {
            // An absolute path is always a file, never `:memory:` or a URI.
            let path = std::path::absolute(path)?;
            if may_create {
                create_private(&path)?;
            }
            let path = fs::canonicalize(path)?;
            // SQLite has one writer at a time. Tasks take fair turns for a connection, whereas
            // connections would poll for the file's lock.
            let (writer, readers) = (pool(&path, 1, erases), pool(&path, READERS, erases));
            let others: i64 = query_scalar(OTHER_TABLES).fetch_one(&writer).await?;
            // The journal mode and the permissions of an application's own file are its to choose.
            if may_create && others == 0 {
                make_private(&path)?;
                use_write_ahead_log(&writer).await?;
            }
            Result::Ok(Self::Sqlite { writer, readers })
        };
        open.await.map_err(|error| format!("cannot open {}: {error}", path.display()).into())
    }

    /// Copies SQLite's log into the file, so that its space can be used again. With `erase`, it also
    /// waits for readers and empties the log, which may hold records from before their encryption.
    pub(super) async fn checkpoint(&self, erase: bool) -> Result<()> {
        if self.is_sqlite() {
            let mode = if erase { "TRUNCATE" } else { "PASSIVE" };
            self.write(&format!("PRAGMA wal_checkpoint({mode})"), &[]).await?;
        }
        Ok(())
    }
}

fn pool(path: &Path, connections: u32, erases: bool) -> SqlitePool {
    let options = SqliteConnectOptions::new()
        .filename(path)
        // With a write-ahead log this is the same as `FULL`. With a rollback journal, only this
        // level makes the last commit outlast a loss of power.
        .synchronous(SqliteSynchronous::Extra)
        // On macOS, a plain fsync leaves the data in the drive's cache.
        .pragma("fullfsync", "ON")
        .pragma("secure_delete", if erases { "ON" } else { "OFF" })
        .pragma("temp_store", "MEMORY")
        .pragma("cache_size", (-32_768 / i64::from(connections)).to_string())
        // Order keys are spread over their index, so a longer log has more pages written only once.
        .pragma("wal_autocheckpoint", "8000")
        .pragma("journal_size_limit", "67108864")
        .busy_timeout(super::LOCK_TIMEOUT);
    SqlitePoolOptions::new()
        .max_connections(connections)
        .test_before_acquire(false)
        .acquire_timeout(super::NO_POOL_TIMEOUT)
        .connect_lazy_with(options)
}

/// Of two who switch a file together, one is refused at once, whatever its busy timeout.
async fn use_write_ahead_log(pool: &SqlitePool) -> Result<()> {
    loop {
        match pool.execute("PRAGMA journal_mode = WAL").await {
            Err(sqlx::Error::Database(error)) if error.code().as_deref() == Some(SQLITE_BUSY) => {
                tokio::time::sleep(Duration::from_millis(rand::random_range(1..20))).await;
            }
            switched => return Ok(switched.map(drop)?),
        }
    }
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

/// For a file that was made some other way, as by `touch` or from a backup.
fn make_private(_path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    for suffix in ["", "-wal", "-shm"] {
        use std::os::unix::fs::PermissionsExt;
        let mut path = _path.as_os_str().to_owned();
        path.push(suffix);
        let Ok(mode) = fs::metadata(&path).map(|file| file.permissions().mode()) else { continue };
        if mode & 0o077 != 0 {
            fs::set_permissions(&path, PermissionsExt::from_mode(mode & 0o700)).map_err(
                |error| {
                    io::Error::other(format!(
                        "others can read it, and that cannot be changed: {error}"
                    ))
                },
            )?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_first_connection_and_its_replacement_sync_fully() {
        let folder = tempfile::tempdir().unwrap();
        let database = Database::sqlite(&folder.path().join("q.db"), true, false).await.unwrap();
        for _ in 0..2 {
            // It is never committed, so its connection is closed.
            let mut transaction = database.begin().await.unwrap();
            let level = transaction.run("PRAGMA synchronous", &[]).await.unwrap();
            assert_eq!(level[0].int(0).unwrap(), 3);
        }
    }
}
