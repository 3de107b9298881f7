//! The policies that a layer is running, and how they are replaced.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use arc_swap::ArcSwap;

use super::{
    Form, InvalidPolicy, Policies,
    blueprint::{Blueprint, Instance, Side},
    monitor::{Audience, Monitor},
    routes::Routes,
    set::Plan,
    states::States,
};
use crate::plumbing::{Shared, lock};

#[derive(Debug)]
pub(super) struct Live<P> {
    pub(super) table: ArcSwap<Table<P>>,
    pub(super) hub: Arc<Hub>,
    pub(super) side: Side,
    protocol: P,
}

/// The part of a layer that a registry sees, whatever its protocol.
#[derive(Debug, Default)]
pub(super) struct Hub {
    pub(super) audience: Arc<Audience>,
    /// Locked while a reload is applied, so that two cannot interleave.
    roster: Mutex<Roster>,
}

#[derive(Debug, Default)]
struct Roster {
    states: Arc<[Arc<States>]>,
    /// Policies that the program has asked for by name, which a reload may not remove.
    pinned: HashSet<Arc<str>>,
}

/// All that a call needs to find its policy. A reload replaces it whole.
#[derive(Debug)]
pub(super) struct Table<P> {
    pub(super) policies: Vec<Target<P>>,
    pub(super) by_name: HashMap<Arc<str>, usize, foldhash::fast::RandomState>,
    pub(super) router: Routes,
    /// Each route's policy, and what the route says of its requests being idempotent.
    pub(super) routes: Vec<(usize, Option<bool>)>,
}

/// One policy.
#[derive(Debug)]
pub(super) struct Target<P> {
    /// For a route that says nothing, that says "not idempotent", and that says "idempotent".
    protocols: [P; 3],
    pub(super) blueprint: Arc<Blueprint>,
    pub(super) unkeyed: Instance,
    pub(super) states: Arc<States>,
    pub(super) monitor: Shared<Arc<Monitor>>,
}

impl<P> Target<P> {
    #[inline]
    pub(super) fn protocol(&self, idempotent: Option<bool>) -> &P {
        &self.protocols[idempotent.map_or(0, |said| 1 + usize::from(said))]
    }
}

impl<P: Form> Live<P> {
    pub(super) fn new(policies: &Policies, protocol: P, side: Side) -> Result<Self, InvalidPolicy> {
        let (plan, hub) = (policies.plan(side)?, Arc::<Hub>::default());
        let states = states_for::<P>(&plan, &[], &hub.audience);
        let table = ArcSwap::from_pointee(Table::new(plan, &states, &protocol));
        lock(&hub.roster).states = states;
        Ok(Self { table, hub, side, protocol })
    }

    /// Checks everything first. Listeners and the metrics recorder run before and after the lock.
    pub(super) fn reload(&self, policies: &Policies) -> Result<(), InvalidPolicy> {
        let plan = policies.plan(self.side)?;
        loop {
            let old = self.hub.states();
            let new = states_for::<P>(&plan, &old, &self.hub.audience);
            let mut roster = lock(&self.hub.roster);
            if !Arc::ptr_eq(&old, &roster.states) {
                continue;
            }
            policies.require_all(&roster.pinned)?;
            let replaced = new.iter().zip(&plan.policies).map(|(states, (_, blueprint))| {
                let instances = states.all();
                states.reconfigure(blueprint);
                (instances, states.monitor.listen(&blueprint.listeners))
            });
            let replaced: Vec<_> = replaced.collect();
            let table = self.table.swap(Arc::new(Table::new(plan, &new, &self.protocol)));
            roster.states = new.clone();
            drop(roster);
            drop((table, replaced));
            new.iter().for_each(|states| states.announce());
            return Ok(());
        }
    }
}

/// Each policy's state: the `old` one of its name, or else a new one.
fn states_for<P: Form>(
    plan: &Plan<'_>,
    old: &[Arc<States>],
    audience: &Arc<Audience>,
) -> Arc<[Arc<States>]> {
    let old: HashMap<_, _> = old.iter().map(|states| (&states.monitor.name, states)).collect();
    let states = plan.policies.iter().map(|(policy, blueprint)| match old.get(&policy.name) {
        Some(&states) => states.clone(),
        None => {
            let monitor = Monitor::new(policy, blueprint, P::FAMILY, audience);
            Arc::new(States::new(blueprint.clone(), monitor))
        }
    });
    states.collect()
}

impl<P: Form> Table<P> {
    fn new(plan: Plan<'_>, states: &[Arc<States>], protocol: &P) -> Self {
        let targets =
            plan.policies.iter().zip(states).map(|((policy, blueprint), states)| Target {
                protocols: [None, Some(false), Some(true)]
                    .map(|idempotent| protocol.tuned(&policy.tuning, idempotent)),
                blueprint: blueprint.clone(),
                unkeyed: states.unkeyed(),
                monitor: Shared::new(states.monitor.clone()),
                states: states.clone(),
            });
        Self {
            policies: targets.collect(),
            by_name: states.iter().map(|states| states.monitor.name.clone()).zip(0..).collect(),
            routes: plan.routes.iter().map(|(route, policy)| (*policy, route.idempotent)).collect(),
            router: plan.router,
        }
    }
}

impl Hub {
    pub(super) fn states(&self) -> Arc<[Arc<States>]> {
        lock(&self.roster).states.clone()
    }

    /// Keeps reloads from removing the policy `name`, which must exist.
    pub(super) fn pin(&self, name: &str) -> Result<Arc<str>, InvalidPolicy> {
        let mut roster = lock(&self.roster);
        let mut names = roster.states.iter().map(|states| &states.monitor.name);
        let name = names
            .find(|known| ***known == *name)
            .ok_or_else(|| InvalidPolicy::missing(name))?
            .clone();
        roster.pinned.insert(name.clone());
        Ok(name)
    }
}
