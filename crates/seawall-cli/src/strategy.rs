//! The ways to call a dependency that a simulation compares.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tower_seawall::{
    Policy,
    retry::{Backoff, Jitter},
};

use crate::Case;

/// A way to call a dependency.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    /// No layers at all, or only the timeout that the scenario gives it.
    None,
    /// A timeout, and retries with no wait.
    Instant,
    /// A timeout, and retries with exponential backoff.
    Backoff,
    /// The same, with full jitter.
    Jitter,
    /// The policy under test.
    Policy,
}

impl Strategy {
    /// All of them, from the least protection to the most.
    pub const ALL: [Self; 5] =
        [Self::None, Self::Instant, Self::Backoff, Self::Jitter, Self::Policy];

    /// Its name in a table.
    pub fn label(self) -> &'static str {
        match self {
            Self::None => "no protection",
            Self::Instant => "instant retry",
            Self::Backoff => "backoff",
            Self::Jitter => "jitter",
            Self::Policy => "policy",
        }
    }

    /// Its layers in `case`, if it has any.
    pub(crate) fn policy(self, case: &Case) -> Option<Policy> {
        let plain = &case.plain_retry;
        let doubling = Backoff::exponential(plain.base.0).max(plain.max.0.max(plain.base.0));
        let timeout = |limit| {
            let policy = Policy::new(self.label()).attempt_timeout(limit).total_timeout(None);
            policy.no_breaker().no_bulkhead()
        };
        let backoff = match self {
            Self::None => return case.no_protection.map(|it| timeout(it.timeout.0).no_retry()),
            Self::Policy => return Some(case.policy.clone()),
            Self::Instant => Backoff::constant(Duration::ZERO),
            Self::Backoff => doubling.jitter(Jitter::None),
            Self::Jitter => doubling,
        };
        let policy = timeout(plain.timeout.0)
            .retry(|retry| retry.max_attempts(plain.max_attempts.0).backoff(backoff).budget(None));
        Some(policy)
    }
}
