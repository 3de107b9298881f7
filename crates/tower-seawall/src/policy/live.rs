//! The policies that a layer is running, and how they are replaced.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use arc_swap::ArcSwap;

use super::{
    InvalidPolicy, Policies,
    monitor::Registries,
    resolved::{KeyState, Resolved, Side},
    routes::Routes,
    set::Plan,
    states::{Change, States},
};
use crate::{
    plumbing::{Shared, lock},
    protocol::{Protocol, Tuning},
};

#[derive(Debug)]
pub(super) struct Live<P> {
    pub(super) table: ArcSwap<Table<P>>,
    pub(super) catalog: Arc<Catalog>,
    pub(super) side: Side,
    pub(super) protocol: P,
}

/// The part of a layer that a registry sees, whatever its protocol.
#[derive(Debug, Default)]
pub(super) struct Catalog {
    pub(super) registries: Arc<Registries>,
    /// Locked while a reload is applied, so that two cannot interleave.
    entries: Mutex<Entries>,
}

#[derive(Debug, Default)]
struct Entries {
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
    pub(super) resolved: Arc<Resolved>,
    pub(super) unkeyed: Shared<KeyState>,
    pub(super) states: Arc<States>,
}

impl<P> Target<P> {
    #[inline]
    pub(super) fn protocol(&self, idempotent: Option<bool>) -> &P {
        &self.protocols[idempotent.map_or(0, |said| 1 + usize::from(said))]
    }
}

impl<P: Protocol> Live<P> {
    pub(super) fn new(policies: &Policies, protocol: P, side: Side) -> Result<Self, InvalidPolicy> {
        let (plan, catalog) = (policies.plan(side)?, Arc::<Catalog>::default());
        let states = states_for::<P>(&plan, &[], &catalog.registries);
        for mut change in changes_for::<P>(&plan, &states)? {
            change.apply();
            change.announce();
        }
        let table = ArcSwap::from_pointee(Table::new(plan, &states, &protocol));
        lock(&catalog.entries).states = states;
        Ok(Self { table, catalog, side, protocol })
    }

    /// Checks everything first. Listeners and the metrics recorder run before and after the lock.
    pub(super) fn reload(&self, policies: &Policies) -> Result<(), InvalidPolicy> {
        let plan = policies.plan(self.side)?;
        loop {
            let old = self.catalog.states();
            let new = states_for::<P>(&plan, &old, &self.catalog.registries);
            let mut changes = changes_for::<P>(&plan, &new)?;
            let mut entries = lock(&self.catalog.entries);
            if !Arc::ptr_eq(&old, &entries.states) {
                continue;
            }
            policies.require_all(&entries.pinned)?;
            let replaced: Vec<_> = changes.iter_mut().map(Change::apply).collect();
            let table = self.table.swap(Arc::new(Table::new(plan, &new, &self.protocol)));
            entries.states = new.clone();
            drop(entries);
            drop((table, replaced));
            changes.iter().for_each(Change::announce);
            return Ok(());
        }
    }
}

/// Each policy's state: the `old` one of its name, or else a new one.
fn states_for<P: Protocol>(
    plan: &Plan<'_>,
    old: &[Arc<States>],
    registries: &Arc<Registries>,
) -> Arc<[Arc<States>]> {
    let old: HashMap<_, _> = old.iter().map(|states| (&states.monitor.name, states)).collect();
    let states = plan.policies.iter().map(|resolved| match old.get(&resolved.name) {
        Some(&states) => states.clone(),
        None => Arc::new(States::new(resolved, P::FAMILY, registries)),
    });
    states.collect()
}

fn changes_for<P: Protocol>(
    plan: &Plan<'_>,
    states: &[Arc<States>],
) -> Result<Vec<Change>, InvalidPolicy> {
    let each = states.iter().zip(&plan.policies);
    each.map(|(states, resolved)| Change::new(states, resolved, P::FAMILY)).collect()
}

impl<P: Protocol> Table<P> {
    fn new(plan: Plan<'_>, states: &[Arc<States>], protocol: &P) -> Self {
        let targets = plan.policies.iter().zip(states).map(|(resolved, states)| Target {
            protocols: [None, Some(false), Some(true)].map(|idempotent| {
                protocol.tuned(&Tuning { idempotent, ..resolved.tuning.clone() })
            }),
            resolved: resolved.clone(),
            unkeyed: states.keyed.unkeyed(),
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

impl Catalog {
    pub(super) fn states(&self) -> Arc<[Arc<States>]> {
        lock(&self.entries).states.clone()
    }

    /// Keeps reloads from removing the policy `name`, which must exist.
    pub(super) fn pin(&self, name: &str) -> Result<Arc<str>, InvalidPolicy> {
        let mut entries = lock(&self.entries);
        let mut names = entries.states.iter().map(|states| &states.monitor.name);
        let name = names
            .find(|known| ***known == *name)
            .ok_or_else(|| InvalidPolicy::missing(name))?
            .clone();
        entries.pinned.insert(name.clone());
        Ok(name)
    }
}
