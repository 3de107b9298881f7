//! A breaker's state and totals at one moment.

use std::time::Duration;

use tokio::time::Instant;

use super::State;

/// A breaker's state and totals at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// The state.
    pub state: State,
    /// Whether the state was forced, and so stays until a reset.
    pub forced: bool,
    /// When the breaker last left the closed state.
    pub tripped_at: Option<Instant>,
    /// How long it has been open or half-open since then. It is zero while closed.
    pub open_for: Duration,
    /// How long it has been open or half-open in all.
    pub total_open: Duration,
    /// The rest of the cooldown.
    pub retry_after: Option<Duration>,
    /// How often it has left the closed state.
    pub trips: u64,
    /// Attempts that reached the dependency and failed.
    pub failures: u64,
    /// Calls that it refused or, in a dry run, would have refused.
    pub rejections: u64,
}
