//! A database of a test's own, in which it can run SQL.

use sqlx::{AssertSqlSafe, Connection, Row, SqliteConnection, sqlite::SqliteConnectOptions};
use tempfile::TempDir;
use tower_seawall_queue::{Queue, QueueBuilder, QueueError};

pub(crate) struct Database {
    /// A path or a URL.
    pub(crate) address: String,
    _folder: Option<TempDir>,
}

impl Database {
    pub(crate) async fn new() -> Self {
        #[cfg(feature = "postgres")]
        if let Ok(url) = std::env::var(crate::support::POSTGRES_URL) {
            let name = format!("test_{}", rand::random::<u64>());
            Self::at(&url).run(&format!("CREATE DATABASE {name}")).await;
            return Self::at(&format!("{}/{name}", url.rsplit_once('/').unwrap().0));
        }
        let folder = tempfile::tempdir().unwrap();
        let address = folder.path().join("app.db").to_str().unwrap().to_owned();
        Self { address, _folder: Some(folder) }
    }

    pub(crate) fn at(address: &str) -> Self {
        Self { address: address.to_owned(), _folder: None }
    }

    pub(crate) fn is_sqlite(&self) -> bool {
        !self.address.starts_with("postgres://")
    }

    /// Whichever of the two is for this kind of database.
    pub(crate) fn pick<T>(&self, sqlite: T, postgres: T) -> T {
        if self.is_sqlite() { sqlite } else { postgres }
    }

    pub(crate) async fn open(&self, builder: QueueBuilder) -> Result<Queue, QueueError> {
        #[cfg(feature = "postgres")]
        if !self.is_sqlite() {
            return builder.postgres(&self.address).await;
        }
        builder.sqlite(&self.address).await
    }

    /// Runs statements, and returns the text in the first column of their rows.
    pub(crate) async fn run(&self, sql: &str) -> Vec<String> {
        let sql = sqlx::raw_sql(AssertSqlSafe(sql));
        #[cfg(feature = "postgres")]
        if !self.is_sqlite() {
            let mut connection = sqlx::PgConnection::connect(&self.address).await.unwrap();
            let rows = sql.fetch_all(&mut connection).await.unwrap();
            return rows.iter().map(|row| row.get(0)).collect();
        }
        let options = SqliteConnectOptions::new().filename(&self.address).create_if_missing(true);
        let mut connection = SqliteConnection::connect_with(&options).await.unwrap();
        let rows = sql.fetch_all(&mut connection).await.unwrap();
        connection.close().await.unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    }
}
