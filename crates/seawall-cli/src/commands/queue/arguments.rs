//! The arguments that pick requests.

use std::time::Duration;

use tower_seawall_queue::{Filter, Id};

use super::Location;

#[derive(Debug, clap::Args)]
pub(super) struct Conditions {
    /// Only dead letters
    #[arg(long, conflicts_with = "waiting")]
    dead: bool,
    /// Only requests that are still to be delivered
    #[arg(long)]
    waiting: bool,
    /// Only those whose last response had this HTTP status
    #[arg(long, value_parser = clap::value_parser!(u16).range(100..1000))]
    status: Option<u16>,
    /// Only those with this text in the request, its last error or its last response
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    contains: Option<String>,
    /// Only those whose call was made at least this long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    older_than: Option<Duration>,
}

impl Conditions {
    /// `default` applies unless `--dead` or `--waiting` is given.
    pub(super) fn filter(self, default: Filter) -> Filter {
        let filter = match (self.dead, self.waiting) {
            (true, _) => Filter::dead(),
            (_, true) => Filter::waiting(),
            _ => default,
        };
        let filter = self.status.into_iter().fold(filter, Filter::status);
        let filter = self.contains.into_iter().fold(filter, Filter::contains);
        filter.older_than(self.older_than.unwrap_or_default())
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct Selection {
    #[command(flatten)]
    pub(super) location: Location,
    /// One request's id
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    pub(super) id: Option<Id>,
    /// Every dead letter that matches or, with --waiting, every waiting request
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    pub(super) conditions: Conditions,
    /// Reports what would be done, and changes nothing
    #[arg(long)]
    pub(super) dry_run: bool,
}
