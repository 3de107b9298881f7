//! `seawall queue`.

mod arguments;
mod database;
mod output;
mod terminal;

use anyhow::anyhow;
use tower_seawall_queue::{Change, Filter, Id};

use self::{
    arguments::{Conditions, Selection},
    database::{Database, Location},
    output::Output,
};
use super::Report;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "An encrypted queue's key is read from SEAWALL_QUEUE_KEY, and its old keys \
    from SEAWALL_QUEUE_OLD_KEYS, with commas between them.\n\
    Exits with 1 if a request that matched was skipped, and with 2 on an error."
)]
pub(crate) struct Queue {
    #[command(subcommand)]
    action: Action,
    /// Prints JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Counts the requests in one queue, or in each
    Stats {
        /// A SQLite file, or a postgres:// URL
        database: Database,
        /// The queue's name
        name: Option<String>,
    },
    /// Lists requests, oldest first
    List {
        #[command(flatten)]
        location: Location,
        #[command(flatten)]
        conditions: Conditions,
        /// The most requests to list
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=100_000))]
        limit: u32,
        /// Starts after this id, the last of the page before
        #[arg(long, value_name = "ID")]
        after: Option<Id>,
    },
    /// Shows one request and its last failure
    Show {
        #[command(flatten)]
        location: Location,
        /// The request's id
        id: Id,
    },
    /// Queues dead letters again, or makes waiting requests due now
    Retry {
        #[command(flatten)]
        selection: Selection,
        /// Also retries a dead letter that a later write to its resource has overtaken
        #[arg(long)]
        force: bool,
    },
    /// Deletes requests
    Discard(Selection),
    /// Encrypts every request with the current key, so that old keys can be dropped
    Reencrypt(Location),
    /// Moves a queue out of format 1; first stop the programs that use it
    Upgrade(Location),
}

impl Queue {
    pub(crate) fn run(self) -> anyhow::Result<Report> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        // The queue's errors already quote their causes, and those may quote stored text.
        let output = runtime.block_on(self.action.run());
        let output = output.map_err(|error| anyhow!(terminal::escape(&error.to_string())))?;
        let text = if self.json { terminal::json(&output.json) } else { output.text };
        Ok(Report { text: text + "\n", passed: output.passed })
    }
}

impl Action {
    async fn run(self) -> anyhow::Result<Output> {
        Ok(match self {
            Self::Stats { database, name } => {
                let names = match name {
                    Some(name) => vec![name],
                    None => database.names().await?,
                };
                let mut queues = Vec::new();
                for name in names {
                    let stats = database.open_without_keys(&name).await?.stats().await?;
                    queues.push((name, stats));
                }
                output::stats(&queues)
            }
            Self::List { location, conditions, limit, after } => {
                let filter = conditions.filter(Filter::all());
                // One more shows whether there is another page.
                let mut entries = location.open().await?.list(&filter, after, limit + 1).await?;
                let has_more = entries.len() > limit as usize;
                entries.truncate(limit as usize);
                output::list(&entries, has_more)
            }
            Self::Show { location, id } => {
                output::show(&location.open().await?.get(id).await?.ok_or_else(|| missing(id))?)
            }
            Self::Retry { selection, force: false } => change(Change::Retry, selection).await?,
            Self::Retry { selection, force: true } => change(Change::ForceRetry, selection).await?,
            Self::Discard(selection) => change(Change::Discard, selection).await?,
            Self::Reencrypt(location) => {
                output::reencrypted(location.open().await?.reencrypt().await?)
            }
            Self::Upgrade(location) => {
                let stats = location.upgrade().await?.stats().await?;
                output::stats(&[(location.name, stats)])
            }
        })
    }
}

async fn change(change: Change, selection: Selection) -> anyhow::Result<Output> {
    let Selection { location, id, conditions, dry_run, .. } = selection;
    let filter = conditions.filter(if id.is_some() { Filter::all() } else { Filter::dead() });
    let filter = id.into_iter().fold(filter, Filter::id);
    let queue = location.open().await?;
    let changes = match dry_run {
        true => queue.dry_run(change, &filter).await?,
        false => queue.change(change, &filter).await?,
    };
    match id {
        Some(id) if changes.changed.is_empty() && changes.skipped.is_empty() => Err(missing(id)),
        _ => Ok(output::changes(change, &changes, dry_run)),
    }
}

fn missing(id: Id) -> anyhow::Error {
    anyhow!("no request {id} matches; it may have been delivered or discarded")
}
