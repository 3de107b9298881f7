//! One view of all of a program's policies.

use std::{
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use super::{NoSuggestion, PolicyLayer, PolicySnapshot, live::Catalog, states::States};
use crate::{
    event::{Event, Publisher, Subscription},
    plumbing::lock,
};

/// One view of many policy layers: a snapshot for a health endpoint, and a stream of every event.
///
/// ```
/// use tower_seawall::{Policy, policy::Registry};
///
/// let (crm, search) = (Policy::new("crm").on_error()?, Policy::new("search").on_error()?);
/// let registry = Registry::new();
/// registry.add(&crm).add(&search);
///
/// let mut events = registry.subscribe();
/// assert!(registry.snapshot().iter().all(|policy| policy.healthy));
/// # Ok::<_, tower_seawall::policy::InvalidPolicy>(())
/// ```
///
/// Clones share the same view. A layer leaves it when the layer and its services are dropped.
#[derive(Clone, Debug)]
pub struct Registry {
    layers: Arc<Mutex<Vec<Weak<Catalog>>>>,
    events: Arc<Publisher<PolicyEvent>>,
}

/// An event, and where it happened.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PolicyEvent {
    /// The policy's name.
    pub policy: Arc<str>,
    /// The host, or your own key.
    pub key: Option<String>,
    /// What happened.
    pub event: Event,
}

impl Registry {
    /// An empty registry.
    pub fn new() -> Self {
        Self { layers: Arc::default(), events: Arc::new(Publisher::new(1024)) }
    }

    /// Adds every policy of `layer`, including those that reloads bring.
    pub fn add<P, C, K, W>(&self, layer: &PolicyLayer<P, C, K, W>) -> &Self {
        let (catalog, mut layers) = (&layer.live.catalog, lock(&self.layers));
        layers.retain(|known| known.strong_count() > 0);
        if !layers.iter().any(|known| known.as_ptr() == Arc::as_ptr(catalog)) {
            layers.push(Arc::downgrade(catalog));
            catalog.registries.rcu(|others| [others, &[self.events.clone()][..]].concat());
        }
        self
    }

    /// The state of every policy now. With the `serde` feature it can be serialised.
    pub fn snapshot(&self) -> Vec<PolicySnapshot> {
        self.policies().map(|states| PolicySnapshot::of(&states)).collect()
    }

    /// A stream of every policy's events from now on. It keeps the latest 1,024 that are unread.
    pub fn subscribe(&self) -> Subscription<PolicyEvent> {
        self.events.subscribe()
    }

    /// Starts to record how long the attempts of the policies that it has now take, from nothing.
    /// That costs each attempt a short lock, and each policy about 30 KiB.
    pub fn record_latency(&self) {
        self.policies().for_each(|states| states.monitor.latency.start());
    }

    /// The attempt timeout that would have cut off at most this share of the recorded attempts, to
    /// within 1%. A `false_timeout_rate` of 0.001 gives the 99.9th percentile.
    pub fn suggest_timeout(
        &self,
        policy: &str,
        false_timeout_rate: f64,
    ) -> Result<Duration, NoSuggestion> {
        if !(false_timeout_rate > 0.0 && false_timeout_rate < 1.0) {
            return Err(NoSuggestion::InvalidRate(false_timeout_rate));
        }
        let mut record = None;
        for states in self.policies().filter(|states| *states.monitor.name == *policy) {
            states.monitor.latency.add_to(&mut record);
        }
        record.ok_or(NoSuggestion::NotRecording)?.suggest(false_timeout_rate)
    }

    fn policies(&self) -> impl Iterator<Item = Arc<States>> {
        let catalogs: Vec<_> = lock(&self.layers).iter().filter_map(Weak::upgrade).collect();
        catalogs.into_iter().flat_map(|catalog| catalog.states().to_vec())
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}
