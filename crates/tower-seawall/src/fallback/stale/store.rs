//! The cache of answers.

use std::{any::Any, iter, sync::Arc, time::Duration};

use moka::{ops::compute::Op, policy::EvictionPolicy, sync::Cache};
use tokio::time::Instant;

use super::Key;
use crate::plumbing::{FOREVER, opaque_debug};

/// How many answers one key may have, such as one for each language.
const MOST_VARIANTS: usize = 8;

/// moka expires entries by the real clock. That only frees memory, so it is made to come later.
const EXPIRY_SLACK: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    pub(super) max_age: Duration,
    pub(super) max_entries: usize,
    pub(super) max_bytes: usize,
    pub(crate) max_body: usize,
}

/// One answer.
#[derive(Clone)]
pub(crate) struct Kept {
    pub(crate) answer: Arc<dyn Any + Send + Sync>,
    pub(crate) received: Instant,
    /// Its size, or 0 if that is unknown.
    pub(crate) bytes: usize,
}

/// Each key's answers, newest first. Clones share them.
#[derive(Clone)]
pub struct Store {
    cache: Cache<Key, Arc<[Kept]>>,
    pub(crate) bounds: Bounds,
}

opaque_debug!(Store);

impl Store {
    pub(super) fn new(bounds: Bounds) -> Self {
        // moka has one capacity. It bounds the count too if no entry weighs less than its share.
        let weight = |bytes: usize| u32::try_from(bytes).unwrap_or(u32::MAX);
        let share = weight(bounds.max_bytes / bounds.max_entries.max(1)).max(1);
        let capacity = bounds.max_entries.saturating_mul(share as usize).min(bounds.max_bytes);
        let cache = Cache::builder()
            .max_capacity(capacity as u64)
            .weigher(move |_, variants: &Arc<[Kept]>| {
                weight(variants.iter().map(|kept| kept.bytes).sum()).max(share)
            })
            // The default policy admits by reads, and there are none until the outage.
            .eviction_policy(EvictionPolicy::lru())
            .time_to_live(bounds.max_age.min(FOREVER) + EXPIRY_SLACK)
            .build();
        Self { cache, bounds }
    }

    /// Keeps `new` in place of the answers that it `replaces`, unless one of them is newer, as it is
    /// when an earlier body was read more slowly.
    pub(crate) fn keep<T: 'static>(&self, key: Key, new: Kept, replaces: impl Fn(&T) -> bool) {
        let is_replaced = |old: &Kept| old.answer.downcast_ref().is_some_and(&replaces);
        self.cache.entry(key).and_compute_with(|entry| {
            let old = entry.as_ref().map_or(&[][..], |entry| entry.value());
            if old.iter().any(|old| old.received > new.received && is_replaced(old)) {
                return Op::Nop;
            }
            let others = old.iter().filter(|old| !is_replaced(old)).cloned();
            Op::Put(iter::once(new).chain(others).take(MOST_VARIANTS).collect())
        });
    }

    pub(crate) fn forget(&self, key: &Key) {
        self.cache.invalidate(key);
    }

    /// The newest answer that `fits`, and its age.
    pub(crate) fn recall<T: Send + Sync + 'static>(
        &self,
        key: &Key,
        fits: impl Fn(&T) -> bool,
    ) -> Option<(Arc<T>, Duration)> {
        // moka evicts in batches, as it is written to, and an outage stops the writes.
        self.cache.run_pending_tasks();
        self.cache.get(key)?.iter().find_map(|kept| {
            let (answer, age) = (kept.answer.clone().downcast().ok()?, kept.received.elapsed());
            (age <= self.bounds.max_age && fits(&answer)).then_some((answer, age))
        })
    }
}
