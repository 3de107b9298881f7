//! One policy's live state, for each key.

use std::sync::Arc;

use super::{
    monitor::{KeyObserver, Monitor, Registries},
    resolved::{KeyState, Resolved},
};
use crate::{
    breaker::State,
    keyed::{Factory, Key, KeyLimits, Keyed},
    plumbing::Shared,
    protocol::Family,
    rate_limit::Quota,
};

/// It lasts across reloads for as long as the policy's name does.
#[derive(Debug)]
pub(super) struct States {
    pub(super) keyed: Keyed<KeyFactory>,
    pub(super) monitor: Arc<Monitor>,
}

pub(super) struct KeyFactory {
    resolved: Arc<Resolved>,
    monitor: Arc<Monitor>,
}

impl Factory for KeyFactory {
    type State = Shared<KeyState>;

    fn limits(&self, unkeyed: &Shared<KeyState>) -> Option<KeyLimits> {
        // Someone who has forced a policy's breakers means the keys that are yet to come too.
        self.resolved.keys.filter(|_| !unkeyed.breaker.peek().forced)
    }

    fn make(&self, key: Option<Key>) -> Shared<KeyState> {
        self.resolved.key_state(KeyObserver::new(&self.monitor, key), None)
    }

    fn must_stay(state: &Shared<KeyState>, is_idle: bool) -> bool {
        let (slots, breaker) = (state.bulkhead.snapshot(), state.breaker.peek());
        let is_tripped =
            breaker.state == State::Open || (breaker.state == State::HalfOpen && !is_idle);
        let is_limiting = state.quota.as_deref().is_some_and(Quota::is_in_use);
        slots.in_flight + slots.queued > 0 || is_tripped || breaker.forced || is_limiting
    }
}

impl States {
    pub(super) fn new(
        resolved: &Arc<Resolved>,
        family: Family,
        registries: &Arc<Registries>,
    ) -> Self {
        let monitor = Monitor::new(resolved, family, registries);
        let keyed = Keyed::new(KeyFactory { resolved: resolved.clone(), monitor: monitor.clone() });
        keyed.unkeyed().core.gauge_budget();
        Self { keyed, monitor }
    }

    /// Gives every key the new settings, and keeps its state. It calls no listener, and wakes no call.
    pub(super) fn reconfigure(&self, resolved: &Arc<Resolved>) {
        let factory = KeyFactory { resolved: resolved.clone(), monitor: self.monitor.clone() };
        let renew = |old: &Shared<KeyState>| resolved.key_state(old.observer.clone(), Some(old));
        self.keyed.replace_all(factory, resolved.keys.is_some(), renew);
    }

    /// Does what [`reconfigure`](Self::reconfigure) left until no lock is held.
    pub(super) fn announce(&self) {
        for (_, state) in self.all() {
            state.breaker.state();
            state.bulkhead.serve_queue();
            state.quota.iter().for_each(|quota| quota.wake_queue());
        }
    }

    /// The state of every key, starting with the calls that have none.
    pub(super) fn all(&self) -> Vec<(Option<Key>, Shared<KeyState>)> {
        self.keyed.all()
    }
}
