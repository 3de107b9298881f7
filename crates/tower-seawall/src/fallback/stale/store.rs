//! The cache of answers.

use std::{any::Any, sync::Arc, time::Duration};

use moka::{policy::EvictionPolicy, sync::Cache};
use tokio::time::Instant;

use super::{Key, Read, Scopes};
use crate::plumbing::{FOREVER, opaque_debug};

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
    pub(crate) read: Read,
    pub(crate) received: Instant,
    /// Its size, or 0 if that is unknown.
    pub(crate) bytes: usize,
}

/// The answers of a stale rung. Clones share them.
#[derive(Clone)]
pub struct Store {
    cache: Cache<Key, Kept>,
    pub(crate) scopes: Arc<Scopes>,
    pub(crate) bounds: Bounds,
    /// The request headers that the user says make no difference to an answer.
    #[cfg_attr(not(feature = "http"), expect(dead_code))]
    pub(crate) ignored_headers: Arc<[String]>,
}

opaque_debug!(Store);

impl Store {
    pub(super) fn new(bounds: Bounds, ignored_headers: Vec<String>) -> Self {
        // moka has one capacity. It bounds the count too if no entry weighs less than its share.
        let weight = |bytes: usize| u32::try_from(bytes).unwrap_or(u32::MAX);
        let share = weight(bounds.max_bytes / bounds.max_entries.max(1)).max(1);
        let capacity = bounds.max_entries.saturating_mul(share as usize).min(bounds.max_bytes);
        let cache = Cache::builder()
            .max_capacity(capacity as u64)
            .weigher(move |_, kept: &Kept| weight(kept.bytes).max(share))
            // The default policy admits by reads, and there are none until the outage.
            .eviction_policy(EvictionPolicy::lru())
            .time_to_live(bounds.max_age.min(FOREVER) + EXPIRY_SLACK)
            .build();
        Self { cache, scopes: Arc::default(), bounds, ignored_headers: ignored_headers.into() }
    }

    /// Keeps `new`, unless it is outdated or a later read has been answered first.
    pub(crate) fn keep(&self, key: Key, new: Kept) {
        if !new.read.is_outdated() {
            let number = new.read.number;
            self.cache.entry(key).or_insert_with_if(|| new, |old| old.read.number < number);
        }
    }

    /// The answer for `key`, if it may still be served, and its age.
    pub(crate) fn recall<T: Send + Sync + 'static>(&self, key: &Key) -> Option<(Arc<T>, Duration)> {
        let Kept { answer, read, received, .. } = self.cache.get(key)?;
        let age = received.elapsed();
        (age <= self.bounds.max_age && !read.is_outdated())
            .then_some((answer.downcast().ok()?, age))
    }

    /// moka evicts in batches, as it is written to, and an outage stops the writes.
    pub(super) fn evict(&self) {
        self.cache.run_pending_tasks();
    }
}
