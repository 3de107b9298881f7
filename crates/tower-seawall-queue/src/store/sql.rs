//! Runs one statement on either database.
//!
//! Statements are written for PostgreSQL, and [`TO_SQLITE`] lists all that differs. Only constants
//! are ever written into them; everything else is bound.

use futures_util::future::BoxFuture;
use sqlx::{
    AssertSqlSafe, Executor, Row as _, Sqlite, SqliteConnection, SqlitePool, pool::PoolConnection,
    sqlite::SqliteRow,
};
#[cfg(feature = "postgres")]
use sqlx::{PgConnection, PgPool, Postgres, postgres::PgRow};

use super::Result;
use crate::Id;

/// The database's clock, in milliseconds since 1970. No machine's own clock is compared with it.
pub(super) const NOW: &str = "(extract(epoch FROM statement_timestamp()) * 1000)::bigint";

const TO_SQLITE: [(&str, &str); 6] = [
    (NOW, "CAST(unixepoch('subsec') * 1000 AS INTEGER)"),
    ("seawall.", "seawall_"),
    ("= ANY($1)", "IN (SELECT value FROM json_each($1))"),
    ("= ANY(ARRAY(", "IN (SELECT * FROM ("),
    ("FOR UPDATE SKIP LOCKED", ""),
    ("FOR UPDATE", ""),
];

pub(crate) enum Database {
    /// Reads have their own connections, so that they do not wait for a commit.
    Sqlite { writer: SqlitePool, readers: SqlitePool },
    #[cfg(feature = "postgres")]
    Postgres(PgPool),
}

impl Database {
    pub(super) fn is_sqlite(&self) -> bool {
        matches!(self, Self::Sqlite { .. })
    }

    pub(super) async fn read(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<Row>> {
        match self {
            Self::Sqlite { readers, .. } => {
                on_sqlite(&mut *readers.acquire().await?, sql, values).await
            }
            #[cfg(feature = "postgres")]
            Self::Postgres(pool) => on_postgres(&mut *pool.acquire().await?, sql, values).await,
        }
    }

    /// Runs a statement that is its own transaction.
    pub(super) async fn write(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<Row>> {
        match self {
            Self::Sqlite { writer, .. } => {
                on_sqlite(&mut *writer.acquire().await?, sql, values).await
            }
            #[cfg(feature = "postgres")]
            Self::Postgres(pool) => on_postgres(&mut *pool.acquire().await?, sql, values).await,
        }
    }

    pub(super) async fn begin(&self) -> Result<Transaction> {
        let (connection, begin) = match self {
            Self::Sqlite { writer, .. } => {
                (Connection::Sqlite(writer.acquire().await?), "BEGIN IMMEDIATE")
            }
            #[cfg(feature = "postgres")]
            Self::Postgres(pool) => (Connection::Postgres(pool.acquire().await?), "BEGIN"),
        };
        let mut transaction = Transaction { connection, is_open: true };
        transaction.script(begin).await?;
        Ok(transaction)
    }
}

enum Connection {
    Sqlite(PoolConnection<Sqlite>),
    #[cfg(feature = "postgres")]
    Postgres(PoolConnection<Postgres>),
}

/// Dropping it closes its connection, which rolls it back whatever state it is in. sqlx's own
/// transactions lose count when SQLite rolls one back by itself, as it does on a full disk.
pub(super) struct Transaction {
    connection: Connection,
    is_open: bool,
}

impl Transaction {
    pub(super) async fn run(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Vec<Row>> {
        match &mut self.connection {
            Connection::Sqlite(connection) => on_sqlite(connection, sql, values).await,
            #[cfg(feature = "postgres")]
            Connection::Postgres(connection) => on_postgres(connection, sql, values).await,
        }
    }

    /// Runs statements in the database's own dialect.
    pub(super) async fn script(&mut self, sql: &'static str) -> Result<()> {
        match &mut self.connection {
            Connection::Sqlite(connection) => connection.execute(sql).await.map(drop)?,
            #[cfg(feature = "postgres")]
            Connection::Postgres(connection) => connection.execute(sql).await.map(drop)?,
        }
        Ok(())
    }

    pub(super) async fn commit(mut self) -> Result<()> {
        self.script("COMMIT").await?;
        self.is_open = false;
        Ok(())
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        match &mut self.connection {
            _ if !self.is_open => {}
            Connection::Sqlite(connection) => connection.close_on_drop(),
            #[cfg(feature = "postgres")]
            Connection::Postgres(connection) => connection.close_on_drop(),
        }
    }
}

fn on_sqlite<'a>(
    connection: &'a mut SqliteConnection,
    sql: &str,
    values: &'a [Value<'a>],
) -> BoxFuture<'a, Result<Vec<Row>>> {
    let sql = TO_SQLITE.iter().fold(sql.to_owned(), |sql, (from, to)| sql.replace(from, to));
    Box::pin(async move {
        let mut query = sqlx::query(AssertSqlSafe(sql));
        for value in values {
            query = match *value {
                Value::Int(int) => query.bind(int),
                Value::Id(id) => query.bind(id.to_string()),
                Value::Text(text) => query.bind(text),
                Value::Bytes(bytes) => query.bind(bytes),
                Value::Ints(ints) => query.bind(serde_json::to_string(ints)?),
                Value::Texts(texts) => query.bind(serde_json::to_string(texts)?),
            };
        }
        Ok(query.fetch_all(connection).await?.into_iter().map(Row::Sqlite).collect())
    })
}

#[cfg(feature = "postgres")]
fn on_postgres<'a>(
    connection: &'a mut PgConnection,
    sql: &'a str,
    values: &'a [Value<'a>],
) -> BoxFuture<'a, Result<Vec<Row>>> {
    Box::pin(async move {
        let mut query = sqlx::query(AssertSqlSafe(sql));
        for value in values {
            query = match *value {
                Value::Int(int) => query.bind(int),
                Value::Id(id) => query.bind(id.to_string()),
                Value::Text(text) => query.bind(text),
                Value::Bytes(bytes) => query.bind(bytes),
                Value::Ints(ints) => query.bind(ints),
                Value::Texts(texts) => query.bind(texts),
            };
        }
        Ok(query.fetch_all(connection).await?.into_iter().map(Row::Postgres).collect())
    })
}

/// A bound parameter. A list must be `$1`.
pub(super) enum Value<'a> {
    Int(Option<i64>),
    Id(Id),
    Text(&'a str),
    Bytes(Option<&'a [u8]>),
    Ints(&'a [i64]),
    Texts(&'a [String]),
}

macro_rules! conversions {
    ($($variant:ident: $type:ty,)*) => {$(
        impl<'a> From<$type> for Value<'a> {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

conversions! {
    Int: i64,
    Int: Option<i64>,
    Text: &'a str,
    Bytes: &'a [u8],
    Bytes: Option<&'a [u8]>,
    Ints: &'a [i64],
    Texts: &'a [String],
}

macro_rules! values {
    ($($value:expr),* $(,)?) => { &[$($crate::store::sql::Value::from($value)),*] };
}
pub(super) use values;

pub(super) enum Row {
    Sqlite(SqliteRow),
    #[cfg(feature = "postgres")]
    Postgres(PgRow),
}

macro_rules! getters {
    ($($name:ident: $type:ty,)*) => {$(
        pub(super) fn $name(&self, column: usize) -> Result<$type> {
            Ok(match self {
                Self::Sqlite(row) => row.try_get(column)?,
                #[cfg(feature = "postgres")]
                Self::Postgres(row) => row.try_get(column)?,
            })
        }
    )*};
}

impl Row {
    getters! {
        int: i64,
        optional_int: Option<i64>,
        text: String,
        optional_text: Option<String>,
        bytes: Vec<u8>,
        optional_bytes: Option<Vec<u8>>,
    }
}
