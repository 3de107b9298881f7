//! Finding a queue in a database, or adding it.

use std::sync::Arc;

use super::{Database, Result, Store, sql::Row, values};
use crate::{QueueError, encryption::Keys};

const FORMAT: i64 = 2;
const DEFAULT_CAPACITY: i64 = 100_000;
/// Held by whoever creates the tables. The number is "seawall" in ASCII.
const CREATION_LOCK: &str = "SELECT pg_advisory_xact_lock(32481138738179180)";

impl Database {
    /// The names of its queues, in either format.
    pub(crate) async fn names(&self) -> Result<Vec<String>> {
        let mut names: Vec<_> = self.old_queues().await?.into_iter().map(|old| old.0).collect();
        if self.has_table("seawall", "queue_catalog").await? {
            for row in self.read("SELECT name FROM seawall.queue_catalog", &[]).await? {
                names.push(row.text(0)?);
            }
        }
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// Opens a queue that is there already, and changes nothing. With no key at all, it can still
    /// be counted.
    pub(crate) async fn find(self, name: Arc<str>, keys: &Keys) -> Result<Store> {
        let queues = self.names().await?;
        if !queues.iter().any(|queue| *queue == *name) {
            return Err(QueueError::NotFound { name: name.to_string(), queues }.into());
        }
        let needs_upgrade = || QueueError::NeedsUpgrade { name: name.to_string() };
        if !self.has_table("seawall", "queue_catalog").await? {
            return Err(needs_upgrade().into());
        }
        let sql = "SELECT id, format, key_ids FROM seawall.queue_catalog WHERE name = $1";
        let row = self.read(sql, values![&*name]).await?.pop().ok_or_else(needs_upgrade)?;
        check_format(&row)?;
        if !keys.is_empty() {
            keys.require(&row.bytes(2)?)?;
        }
        let store = Store {
            database: self,
            name: name.clone(),
            queue: row.int(0)?,
            cursor: Default::default(),
        };
        if store.old_ids().await?.is_empty() { Ok(store) } else { Err(needs_upgrade().into()) }
    }

    /// Opens a queue, and creates whatever is missing.
    pub(crate) async fn open(
        self,
        name: Arc<str>,
        capacity: Option<u32>,
        keys: &Keys,
    ) -> Result<Store> {
        self.create_tables().await?;
        let old = self.old_queues().await?.into_iter().find(|old| *old.0 == *name);
        let first_capacity = old.map_or(DEFAULT_CAPACITY, |old| old.1);

        let mut transaction = self.begin().await?;
        let sql = "INSERT INTO seawall.queue_catalog AS known (name, format, capacity)
                   VALUES ($1, $2, coalesce($3, $4))
                   ON CONFLICT (name) DO UPDATE SET capacity = coalesce($3, known.capacity)
                   RETURNING id, format, key_ids";
        let values = values![&*name, FORMAT, capacity.map(i64::from), first_capacity];
        let row = transaction.run(sql, values).await?.pop().ok_or("the queue was not added")?;
        check_format(&row)?;
        let (queue, key_ids) = (row.int(0)?, keys.require(&row.bytes(2)?)?);
        transaction.run(SET_KEY_IDS, values![queue, &*key_ids]).await?;
        transaction.commit().await?;
        Ok(Store { database: self, name, queue, cursor: Default::default() })
    }

    /// Runs no DDL if the tables are there, so that a role needs no right to.
    async fn create_tables(&self) -> Result<()> {
        if self.has_table("seawall", "queue_catalog").await? {
            return Ok(());
        }
        let mut transaction = self.begin().await?;
        if !self.is_sqlite() {
            transaction.script(CREATION_LOCK).await?;
        }
        let catalog = values!["seawall", "queue_catalog"];
        if transaction.run(self.table_query(), catalog).await?.is_empty() {
            let (script, advice) = match self.is_sqlite() {
                true => (include_str!("sqlite.sql"), ""),
                false => (include_str!("postgres.sql"), "; the role must own the schema `seawall`"),
            };
            let explain = |error| format!("cannot create the queue's tables: {error}{advice}");
            transaction.script(script).await.map_err(explain)?;
        }
        transaction.commit().await
    }

    /// In SQLite, `schema` is the start of the table's name.
    pub(super) async fn has_table(&self, schema: &str, table: &str) -> Result<bool> {
        Ok(!self.read(self.table_query(), values![schema, table]).await?.is_empty())
    }

    fn table_query(&self) -> &'static str {
        match self.is_sqlite() {
            true => "SELECT 1 FROM sqlite_schema WHERE name = $1 || '_' || $2",
            false => "SELECT 1 FROM pg_catalog.pg_tables WHERE schemaname = $1 AND tablename = $2",
        }
    }
}

const SET_KEY_IDS: &str = "UPDATE seawall.queue_catalog SET key_ids = $2 WHERE id = $1";

impl Store {
    /// Checks that `keys` can read the queue, and notes that the current one is in use: beside the
    /// others, or `alone`.
    pub(crate) async fn note_key(&self, keys: &Keys, alone: bool) -> Result<()> {
        let mut transaction = self.lock().await?;
        let sql = "SELECT key_ids FROM seawall.queue_catalog WHERE id = $1";
        for row in transaction.run(sql, values![self.queue]).await? {
            let all = keys.require(&row.bytes(0)?)?;
            let key_ids = if alone { keys.current_id() } else { &all };
            transaction.run(SET_KEY_IDS, values![self.queue, key_ids]).await?;
        }
        transaction.commit().await
    }

    pub(crate) async fn checkpoint(&self, erase: bool) -> Result<()> {
        self.database.checkpoint(erase).await
    }
}

fn check_format(row: &Row) -> Result<()> {
    match row.int(1)? {
        FORMAT => Ok(()),
        other => {
            Err(format!("the queue has format {other}, and this version reads {FORMAT}").into())
        }
    }
}
