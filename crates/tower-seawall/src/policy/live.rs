//! The policies that a layer is running, and how they are replaced.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex},
};

use arc_swap::ArcSwap;

use super::{
    Form, InvalidPolicy, Policies, Policy,
    blueprint::{Blueprint, Instance, Side},
    latency::Latency,
    monitor::{Audience, Monitor},
    routes::Routes,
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
    /// Locked for the whole of a reload, so that two cannot interleave.
    roster: Mutex<Roster>,
}

#[derive(Debug, Default)]
struct Roster {
    states: Vec<Arc<States>>,
    /// Policies that the program has asked for by name, which a reload may not remove.
    pinned: HashSet<Arc<str>>,
}

/// All that a call needs to find its policy. A reload replaces it whole.
#[derive(Debug)]
pub(super) struct Table<P> {
    pub(super) policies: Vec<Target<P>>,
    pub(super) by_name: HashMap<Arc<str>, usize, foldhash::fast::RandomState>,
    pub(super) routes: Vec<Target<P>>,
    pub(super) router: Routes,
}

/// A policy, as one route sees it.
#[derive(Clone, Debug)]
pub(super) struct Target<P> {
    pub(super) protocol: P,
    pub(super) blueprint: Arc<Blueprint>,
    pub(super) unkeyed: Instance,
    pub(super) states: Arc<States>,
    pub(super) monitor: Shared<Arc<Monitor>>,
}

impl<P: Form> Live<P> {
    pub(super) fn new(policies: &Policies, protocol: P, side: Side) -> Result<Self, InvalidPolicy> {
        let hub = Arc::<Hub>::default();
        let table = Table::new(policies, &protocol, side, &hub.audience, &mut lock(&hub.roster))?;
        Ok(Self { table: ArcSwap::from_pointee(table), hub, side, protocol })
    }

    pub(super) fn reload(&self, policies: &Policies) -> Result<(), InvalidPolicy> {
        let mut roster = lock(&self.hub.roster);
        self.table.store(Arc::new(Table::new(
            policies,
            &self.protocol,
            self.side,
            &self.hub.audience,
            &mut roster,
        )?));
        Ok(())
    }
}

impl<P: Form> Table<P> {
    /// Checks everything, and only then carries the roster's state over to the new settings.
    fn new(
        policies: &Policies,
        protocol: &P,
        side: Side,
        audience: &Arc<Audience>,
        roster: &mut Roster,
    ) -> Result<Self, InvalidPolicy> {
        policies.require_all(&roster.pinned)?;
        let plan = policies.plan(side)?;

        let mut old: HashMap<_, _> =
            roster.states.drain(..).map(|states| (states.monitor.name.clone(), states)).collect();
        let mut targets = Vec::new();
        for (policy, blueprint) in &plan.policies {
            let states = match old.remove(&policy.name) {
                Some(states) => {
                    states.reconfigure(blueprint);
                    states
                }
                None => {
                    Arc::new(States::new(blueprint.clone(), monitor::<P>(policy, side, audience)))
                }
            };
            roster.states.push(states.clone());
            targets.push(Target {
                protocol: protocol.tuned(&policy.tuning, None),
                blueprint: blueprint.clone(),
                unkeyed: states.unkeyed(),
                monitor: Shared::new(states.monitor.clone()),
                states,
            });
        }
        let routes = plan.routes.iter().map(|&(route, policy)| Target {
            protocol: protocol.tuned(&plan.policies[policy].0.tuning, route.idempotent),
            ..targets[policy].clone()
        });
        Ok(Self {
            by_name: targets
                .iter()
                .map(|target| target.blueprint.name().clone())
                .zip(0..)
                .collect(),
            routes: routes.collect(),
            policies: targets,
            router: plan.router,
        })
    }
}

#[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
fn monitor<P: Form>(policy: &Policy, side: Side, audience: &Arc<Audience>) -> Arc<Monitor> {
    Arc::new(Monitor {
        name: policy.name.clone(),
        audience: audience.clone(),
        latency: Latency::default(),
        #[cfg(feature = "metrics")]
        meters: policy
            .metrics
            .then(|| crate::metrics::Meters::new(&policy.name, P::FAMILY, side == Side::Server)),
    })
}

impl Hub {
    pub(super) fn states(&self) -> Vec<Arc<States>> {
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
