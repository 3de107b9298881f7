//! The replicas from one source, as they come and go.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use arc_swap::ArcSwap;
use tokio::sync::{Notify, watch};

use super::{
    member::{Member, MemberSettings},
    replicas::Source,
};
use crate::{event::ReplicaChange, plumbing::Shared, replica::Replica};

pub(super) type Members = Vec<Shared<Member>>;

#[derive(Debug)]
pub(super) struct Tier {
    pub(super) members: ArcSwap<Members>,
    pub(super) source: Source,
    /// Whether the source has answered, even if with nothing.
    pub(super) has_answered: watch::Sender<bool>,
    /// Asks for an early lookup.
    pub(super) connection_failed: Notify,
    settings: Arc<MemberSettings>,
}

impl Tier {
    pub(super) fn new(
        source: Source,
        members: Option<Members>,
        settings: Arc<MemberSettings>,
    ) -> Arc<Self> {
        Arc::new(Self {
            has_answered: watch::Sender::new(members.is_some()),
            members: ArcSwap::from_pointee(members.unwrap_or_default()),
            connection_failed: Notify::new(),
            source,
            settings,
        })
    }

    pub(super) async fn follow(self: Arc<Self>) {
        match &self.source {
            Source::List(_) => {}
            Source::Dns(dns) => dns.follow(&self).await,
            Source::Stream(feed) => feed.follow(&self).await,
        }
    }

    /// Replaces the replicas. Only the task that follows the source does, so no two calls overlap.
    pub(super) fn set(&self, replicas: impl IntoIterator<Item = Replica>) {
        let old = self.members.load_full();
        let new = Arc::new(members(replicas, &old, &self.settings));
        self.members.store(new.clone());
        announce(&old, &new);
    }

    pub(super) fn end_first_wait(&self) {
        self.has_answered.send_replace(true);
    }
}

/// A member for each distinct replica, in order of name: its `old` one, or else a new one.
pub(super) fn members(
    replicas: impl IntoIterator<Item = Replica>,
    old: &[Shared<Member>],
    settings: &MemberSettings,
) -> Members {
    let mut replicas: Vec<_> = replicas.into_iter().collect();
    replicas.sort_by(|a, b| a.name().cmp(b.name()));
    replicas.dedup_by(|a, b| a.identity() == b.identity());
    let kept: HashMap<_, _> = old.iter().map(|it| (it.replica.identity(), it)).collect();
    let member = |replica: Replica| match kept.get(replica.identity()) {
        Some(&member) => member.clone(),
        None => Shared::new(Member::new(replica.share(), !old.is_empty(), settings)),
    };
    replicas.into_iter().map(member).collect()
}

/// Reports the members that have come and gone.
pub(super) fn announce(old: &[Shared<Member>], new: &[Shared<Member>]) {
    for (these, others, change) in
        [(new, old, ReplicaChange::Added), (old, new, ReplicaChange::Removed)]
    {
        let others: HashSet<_> = others.iter().map(|member| member.replica.identity()).collect();
        let changed = these.iter().filter(|member| !others.contains(member.replica.identity()));
        changed.for_each(|member| member.report(change));
    }
}
