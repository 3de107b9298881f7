//! A breaker's state and totals at one moment.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Reason, State};

/// A breaker's state and totals at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// The state. It is open if any path is, and otherwise half-open if any is.
    pub state: State,
    /// Whether the state was forced, and so stays until a reset.
    pub forced: bool,
    /// What the rules have opened, and why.
    pub open: Vec<OpenPath>,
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

/// Paths for which a breaker is open or half-open.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct OpenPath {
    /// The segments that they begin with. If it is empty, the whole breaker is open.
    pub prefix: Arc<str>,
    /// Their state.
    pub state: State,
    /// The rule that tripped.
    pub reason: Reason,
    /// Whether the dependency had grown slow before the trip. If so, calls do not wait for it, and
    /// return through a window.
    pub under_strain: bool,
    /// How many calls that window admits at once, after the probes have succeeded.
    pub window: Option<usize>,
}
