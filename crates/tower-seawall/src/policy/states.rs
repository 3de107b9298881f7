//! One policy's live state, for each key.

use std::sync::Arc;

use super::{
    blueprint::{Blueprint, Instance},
    monitor::{Monitor, Watch},
};
use crate::{
    breaker::State,
    event::Level,
    plumbing::keyed::{Factory, Key, KeyLimits, Keyed},
};

/// It lasts across reloads for as long as the policy's name does.
#[derive(Debug)]
pub(super) struct States {
    pub(super) keyed: Keyed<Maker>,
    pub(super) monitor: Arc<Monitor>,
}

pub(super) struct Maker {
    blueprint: Arc<Blueprint>,
    monitor: Arc<Monitor>,
}

impl Factory for Maker {
    type State = Instance;

    fn limits(&self, unkeyed: &Instance) -> Option<KeyLimits> {
        // Someone who has forced a policy's breakers means the keys that are yet to come too.
        self.blueprint.keys.filter(|_| !unkeyed.breaker.peek().forced)
    }

    fn make(&self, key: Option<Key>) -> Instance {
        self.blueprint.instantiate(Watch::new(&self.monitor, key))
    }

    fn must_stay(instance: &Instance, is_idle: bool) -> bool {
        let (slots, breaker) = (instance.bulkhead.snapshot(), instance.breaker.peek());
        let is_tripped =
            breaker.state == State::Open || (breaker.state == State::HalfOpen && !is_idle);
        let is_limiting = instance.bucket.as_ref().is_some_and(|bucket| bucket.is_in_use());
        slots.in_flight + slots.queued > 0 || is_tripped || breaker.forced || is_limiting
    }
}

impl States {
    pub(super) fn new(blueprint: Arc<Blueprint>, monitor: Arc<Monitor>) -> Self {
        let keyed = Keyed::new(Maker { blueprint, monitor: monitor.clone() });
        if let Some(budget) = keyed.unkeyed().retry.budget() {
            monitor.level(Level::BudgetLeft(budget.available()));
        }
        Self { keyed, monitor }
    }

    /// Gives every key the new settings, and keeps its state. It calls no listener, and wakes no call.
    pub(super) fn reconfigure(&self, blueprint: &Arc<Blueprint>) {
        let maker = Maker { blueprint: blueprint.clone(), monitor: self.monitor.clone() };
        self.keyed.refit(maker, blueprint.keys.is_some(), |old| blueprint.take_over(old));
    }

    /// Does what [`reconfigure`](Self::reconfigure) left until no lock is held.
    pub(super) fn announce(&self) {
        for (_, instance) in self.all() {
            instance.breaker.state();
            instance.bulkhead.serve_queue();
        }
    }

    /// The state of the calls that have no key.
    pub(super) fn unkeyed(&self) -> Instance {
        self.keyed.unkeyed()
    }

    /// The state of every key, starting with the calls that have none.
    pub(super) fn all(&self) -> Vec<(Option<Key>, Instance)> {
        self.keyed.all()
    }
}
