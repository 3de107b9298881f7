//! Finding the queue that the arguments name.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{anyhow, bail};
use tower_seawall_queue::{Key, Queue, QueueBuilder, QueueError};

const KEY: &str = "SEAWALL_QUEUE_KEY";
const OLD_KEYS: &str = "SEAWALL_QUEUE_OLD_KEYS";
/// The endings of the files that are searched for queues, after a mistyped path.
const EXTENSIONS: [&str; 4] = ["db", "db3", "sqlite", "sqlite3"];
const MOST_FILES_SEARCHED: usize = 20;

#[derive(Clone, Debug)]
pub(super) enum Database {
    Sqlite(PathBuf),
    Postgres(String),
}

impl From<&str> for Database {
    fn from(text: &str) -> Self {
        match text.split_once(':') {
            Some(("postgres" | "postgresql", _)) => Self::Postgres(text.to_owned()),
            // As in sqlx's `DATABASE_URL`.
            Some(("sqlite", path)) => Self::Sqlite(path.trim_start_matches("//").into()),
            _ => Self::Sqlite(text.into()),
        }
    }
}

impl Database {
    /// The names of its queues, of which there must be one.
    pub(super) async fn names(&self) -> anyhow::Result<Vec<String>> {
        let names = match self {
            Self::Sqlite(path) => Queue::sqlite_names(require_file(path).await?).await?,
            Self::Postgres(url) => Queue::postgres_names(url).await?,
        };
        if names.is_empty() {
            bail!("the database has no queues");
        }
        Ok(names)
    }

    /// Enough to count, so that one command can cover queues with different keys.
    pub(super) async fn open_without_keys(&self, name: &str) -> anyhow::Result<Queue> {
        self.open(Queue::builder(name).existing()).await
    }

    async fn open(&self, builder: QueueBuilder) -> anyhow::Result<Queue> {
        Ok(match self {
            Self::Sqlite(path) => builder.sqlite(require_file(path).await?).await?,
            Self::Postgres(url) => builder.postgres(url).await?,
        })
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct Location {
    /// A SQLite file, or a postgres:// URL
    database: Database,
    /// The queue's name
    pub(super) name: String,
}

impl Location {
    pub(super) async fn open(&self) -> anyhow::Result<Queue> {
        self.database.open(self.builder()?.existing()).await
    }

    pub(super) async fn upgrade(&self) -> anyhow::Result<Queue> {
        match self.open().await {
            Err(error) if matches!(error.downcast_ref(), Some(QueueError::NeedsUpgrade { .. })) => {
                self.database.open(self.builder()?).await
            }
            opened => opened,
        }
    }

    fn builder(&self) -> anyhow::Result<QueueBuilder> {
        let builder =
            keys(OLD_KEYS)?.into_iter().fold(Queue::builder(&*self.name), QueueBuilder::old_key);
        match &keys(KEY)?[..] {
            [] => Ok(builder),
            [key] => Ok(builder.key(key.clone())),
            _ => bail!("{KEY} takes one key; put the others in {OLD_KEYS}"),
        }
    }
}

fn keys(variable: &str) -> anyhow::Result<Vec<Key>> {
    let text = env::var_os(variable).unwrap_or_default();
    let parse = |key: &str| key.parse().map_err(|error| anyhow!("{variable}: {error}"));
    text.to_string_lossy().split(',').filter(|key| !key.trim().is_empty()).map(parse).collect()
}

/// If there is no such file, the error lists the queues in the files beside it.
async fn require_file(path: &Path) -> anyhow::Result<&Path> {
    // It may be a mistyped URL, with a password in it.
    if path.to_string_lossy().contains("://") {
        bail!("the database is a SQLite file, or a URL that starts with postgres://");
    }
    if !matches!(path.try_exists(), Ok(false)) && !path.is_dir() {
        return Ok(path);
    }
    let folder = path.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("."));
    let files = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_database = |file: &PathBuf| {
        file.is_file()
            && file.extension().is_some_and(|it| EXTENSIONS.iter().any(|known| it == *known))
    };
    let mut files: Vec<_> = files.filter(is_database).collect();
    files.sort();
    let mut message = format!("there is no file {}", path.display());
    for file in files.iter().take(MOST_FILES_SEARCHED) {
        if let Ok(names @ [_, ..]) = Queue::sqlite_names(file).await.as_deref() {
            message += &format!("; {} has the queues {names:?}", file.display());
        }
    }
    bail!(message)
}
