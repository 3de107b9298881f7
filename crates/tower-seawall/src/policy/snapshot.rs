//! The state of policies at one moment, in a form that can be serialised.

use std::sync::Arc;

use super::states::States;
use crate::{breaker, bulkhead};

/// One policy's state at one moment.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct PolicySnapshot {
    /// The policy's name.
    pub name: Arc<str>,
    /// Whether every key's breaker is closed and, if it has replicas, some replica is up with its own closed.
    pub healthy: bool,
    /// The state of the calls that have no key, and then that of each key, in order.
    pub keys: Vec<KeySnapshot>,
    /// The state of each of its replicas, by tier and then by name.
    #[cfg(feature = "balance")]
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Vec::is_empty"))]
    pub replicas: Vec<crate::balance::ReplicaSnapshot>,
}

/// One key's state. A pattern that is off is `None`.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct KeySnapshot {
    /// The host, or your own key.
    pub key: Option<String>,
    /// The breaker.
    pub breaker: Option<BreakerSnapshot>,
    /// The slots and queue in use.
    pub bulkhead: Option<bulkhead::Snapshot>,
    /// The retry budget's tokens.
    pub budget_left: Option<f64>,
    /// The calls that are waiting for the dependency to come back.
    pub waiting: usize,
}

/// A [`breaker::Snapshot`] with its times as seconds.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct BreakerSnapshot {
    /// The state.
    pub state: breaker::State,
    /// Whether the state was forced.
    pub forced: bool,
    /// What the rules have opened, and why.
    pub open: Vec<breaker::OpenPath>,
    /// How long it has been open or half-open.
    pub open_seconds: f64,
    /// The rest of the cooldown.
    pub retry_after_seconds: Option<f64>,
    /// How often it has left the closed state.
    pub trips: u64,
    /// Attempts that reached the dependency and failed.
    pub failures: u64,
    /// Calls that it refused.
    pub rejections: u64,
}

impl PolicySnapshot {
    pub(super) fn of(states: &States) -> Self {
        let snapshots = states.all().into_iter().map(|(key, state)| KeySnapshot {
            key: key.map(|key| key.to_string()),
            breaker: state
                .resolved
                .has_breaker
                .then(|| BreakerSnapshot::of(state.breaker.snapshot())),
            bulkhead: state.resolved.has_bulkhead.then(|| state.bulkhead.snapshot()),
            budget_left: state.core.budget.as_ref().map(|budget| budget.available()),
            waiting: state.core.condition.waiting(),
        });
        let mut keys: Vec<_> = snapshots.collect();
        keys.sort_by(|a, b| a.key.cmp(&b.key));
        let healthy = keys
            .iter()
            .flat_map(|key| &key.breaker)
            .all(|breaker| breaker.state == breaker::State::Closed);
        #[cfg(feature = "balance")]
        let replicas = states.keyed.unkeyed().balance.as_ref().map(|gate| gate.0.snapshot());
        #[cfg(feature = "balance")]
        let healthy = healthy
            && replicas.as_ref().is_none_or(|all| {
                all.iter().any(|it| !it.down && it.breaker == breaker::State::Closed)
            });
        Self {
            name: states.monitor.name.clone(),
            healthy,
            keys,
            #[cfg(feature = "balance")]
            replicas: replicas.unwrap_or_default(),
        }
    }
}

impl BreakerSnapshot {
    fn of(snapshot: breaker::Snapshot) -> Self {
        let breaker::Snapshot { state, forced, open, trips, failures, rejections, .. } = snapshot;
        let open_seconds = snapshot.open_for.as_secs_f64();
        let retry_after_seconds = snapshot.retry_after.map(|wait| wait.as_secs_f64());
        Self { state, forced, open, open_seconds, retry_after_seconds, trips, failures, rejections }
    }
}
