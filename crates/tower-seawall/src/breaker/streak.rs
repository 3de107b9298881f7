//! The default rule: a run of failures that is too long to be chance.

use tokio::time::Instant;

use super::{counter::Sample, path};
use crate::strain::MUST_LAST;
use std::time::Duration;

/// The failures in a row that trip it, for a dependency that has been healthy.
pub(super) const FAILURES: u32 = 12;
/// How many more it takes for each failure that has lately come with a success.
pub(super) const MORE_PER_ODDS: f64 = 9.0;

/// How many successes the odds are a mean over.
const RECENT_SUCCESSES: f64 = 8.0;

#[derive(Debug, Default)]
pub(super) struct Streak {
    /// Failures since the last success or trip, and when the first came.
    run: Option<(u32, Instant)>,
    /// The prefix that all failures since the last success share. A trip keeps it, so the next is wider.
    prefix: Option<String>,
    /// Failures for each success, lately.
    odds: f64,
}

impl Streak {
    pub(super) fn restart(&mut self, odds: f64) {
        self.succeed();
        self.odds = self.odds.max(odds);
    }

    fn succeed(&mut self) {
        let run = self.run.take().map_or(0, |(failures, _)| failures);
        self.prefix = None;
        self.odds += (f64::from(run) - self.odds) / RECENT_SUCCESSES;
    }

    /// Counts an outcome. If that trips the breaker, says since when which prefix has been failing.
    pub(super) fn add(&mut self, sample: Sample<'_>, now: Instant) -> Option<(Instant, &str)> {
        let Sample { failed, path, latency, was_slow } = sample;
        if !failed {
            self.succeed();
            return None;
        }
        let prefix = self.prefix.get_or_insert_with(|| path.into());
        prefix.truncate(path::shared(prefix, path).len());
        let (failures, _) = self.run.get_or_insert((0, now));
        *failures = failures.saturating_add(1);

        let needed = FAILURES + (MORE_PER_ODDS * self.odds) as u32;
        // An attempt that hung shows that the trouble is at least that old.
        let hung_for = if was_slow { latency } else { Duration::ZERO };
        let (_, since) = self.run.take_if(|&mut (failures, since)| {
            failures >= needed && now.saturating_duration_since(since) + hung_for >= MUST_LAST
        })?;
        Some((since, prefix))
    }

    /// Whether a success would change nothing that matters.
    pub(super) fn ignores_success(&self) -> bool {
        self.prefix.is_none() && MORE_PER_ODDS * self.odds < 0.1
    }
}
