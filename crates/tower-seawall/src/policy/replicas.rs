//! A policy's replicas.

use std::sync::Arc;

use super::{
    Counts, InvalidPolicy, Policies, Policy,
    monitor::KeyObserver,
    resolved::{Resolved, Side},
    set::Place,
    states::States,
};
use crate::{
    Replicas,
    balance::{BalanceGate, MemberSettings, Pool, Roster},
    event::Reporter,
    keyed::Key,
    plumbing::Shared,
    protocol::Family,
    setting::{Checked, InvalidSetting, require},
};

/// Every policy of a file may inherit a list, and each keeps its own state for every replica.
const MOST_LISTED: usize = 50_000;

#[derive(Clone, Debug, Default)]
pub(super) struct Balance {
    pub(super) replicas: Option<Replicas>,
    /// They come from a file's `[defaults]`, so a server does not take them.
    pub(super) is_for_clients: bool,
    pub(super) seed: Option<u64>,
}

impl Policy {
    /// [Sends each attempt to a healthy replica](crate::balance), and a retry or a hedge to another.
    ///
    /// Every call that this policy takes goes to them, whatever host it names. Each replica has its
    /// own breaker, with this policy's settings.
    pub fn replicas(mut self, replicas: Replicas) -> Self {
        (self.balance.replicas, self.balance.is_for_clients) = (Some(replicas), false);
        self
    }

    /// Sends each call to the host that it names.
    pub fn no_replicas(mut self) -> Self {
        self.balance.replicas = None;
        self
    }

    /// Whether the replicas' breakers count the attempts, in place of each key's.
    pub(super) fn has_replica_breakers(&self) -> bool {
        self.balance.replicas.is_some() && self.counts == Counts::Attempts
    }
}

impl Policies {
    /// Gives these [replicas](Policy::replicas) to each policy that has none.
    pub fn replicas(mut self, replicas: Replicas) -> Self {
        for policy in self.iter_mut() {
            policy.balance.replicas.get_or_insert_with(|| replicas.clone());
        }
        self
    }

    pub(super) fn limit_replicas(&self) -> Result<(), InvalidPolicy> {
        let mut listed = 0;
        self.iter().try_for_each(|policy| {
            listed += policy.balance.replicas.as_ref().map_or(0, Replicas::listed);
            let advice = format_args!("at most {MOST_LISTED} in all policies together");
            require(listed <= MOST_LISTED, "replicas", format_args!("too long"), advice)
                .map_err(|setting| invalid(policy, setting))
        })
    }
}

impl Balance {
    pub(super) fn resolve(&mut self, side: Side) -> Checked {
        if side == Side::Server && self.replicas.take().is_some() && !self.is_for_clients {
            return Err(InvalidSetting::described("replicas", "set", "them only to a client"));
        }
        self.replicas.as_ref().map_or(Ok(()), |replicas| replicas.check(Family::Other))
    }
}

fn invalid(policy: &Policy, setting: InvalidSetting) -> InvalidPolicy {
    InvalidPolicy { place: Place::Policy(policy.name.clone()), setting }
}

/// One policy's replicas after a reload, and before it.
pub(super) struct Handover {
    new: Option<BalanceGate>,
    old: Option<BalanceGate>,
    before: Roster,
}

impl Handover {
    /// Changes nothing yet.
    pub(super) fn new(
        states: &States,
        policy: &Resolved,
        family: Family,
    ) -> Result<Self, InvalidPolicy> {
        let unkeyed = states.keyed.unkeyed();
        let old = unkeyed.balance.clone();
        let pool = |replicas| {
            let whole = unkeyed.observer.clone();
            let reporter = Box::new(move |replica: Option<&str>| {
                let own =
                    |name: &str| KeyObserver::new(&whole.monitor, Some(Key(name.into(), None)));
                let mut reporter = Reporter::default();
                replica.map_or_else(|| Arc::clone(&whole), own).observe(&mut reporter);
                reporter
            });
            let settings = MemberSettings { breaker: policy.breaker.clone(), reporter };
            Pool::new(
                replicas,
                family,
                settings,
                policy.balance.seed,
                old.as_ref().map(|it| &*it.0),
            )
        };
        let pool = policy.balance.replicas.as_ref().map(pool).transpose();
        let new = pool.map_err(|it| invalid(policy, it))?.map(|it| BalanceGate(Shared::new(it)));
        Ok(Self { new, old, before: Roster::default() })
    }

    /// Returns the gate for every key. It calls no listener.
    pub(super) fn apply(&mut self) -> Option<BalanceGate> {
        if let (Some(new), Some(old)) = (&self.new, &self.old) {
            self.before = new.0.take_over(&old.0);
        }
        self.new.clone()
    }

    pub(super) fn announce(&self) {
        self.new.iter().for_each(|new| new.0.start(&self.before));
    }
}
