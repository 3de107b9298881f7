//! Order keys, and the locks that keep one process's calls in order.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use sha2::{Digest, Sha256};
use tokio::{
    sync::{Mutex as AsyncMutex, OwnedMutexGuard},
    task::coop::unconstrained,
};

/// A digest of a queue's name and a request's key, so the key's text is never stored. Two keys that
/// collide are only ordered as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct OrderKey(pub(crate) i64);

impl OrderKey {
    pub(crate) fn new(queue: &str, key: &str) -> Self {
        let digest =
            Sha256::new().chain_update(queue).chain_update([0]).chain_update(key).finalize();
        Self(i64::from_be_bytes(*digest.first_chunk().expect("a digest has 32 bytes")))
    }
}

/// A lock for each key that has calls under way, and the number of those calls.
type Locks = HashMap<OrderKey, (Arc<AsyncMutex<()>>, usize)>;

/// Lets one call with a key proceed at a time. Otherwise a later call could succeed while an
/// earlier one was still failing, and so not yet in the database.
#[derive(Clone, Default)]
pub(crate) struct KeyLocks(Arc<Mutex<Locks>>);

impl KeyLocks {
    pub(crate) async fn lock(&self, key: OrderKey) -> KeyGuard {
        let lock = {
            let mut locks = self.locks();
            let (lock, calls) = locks.entry(key).or_default();
            *calls += 1;
            lock.clone()
        };
        let mut guard = KeyGuard { locks: self.clone(), key, held: None };
        // A task that is out of budget would yield before joining the line, and lose its place.
        guard.held = Some(unconstrained(lock.lock_owned()).await);
        guard
    }

    fn locks(&self) -> MutexGuard<'_, Locks> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) struct KeyGuard {
    locks: KeyLocks,
    pub(crate) key: OrderKey,
    held: Option<OwnedMutexGuard<()>>,
}

impl Drop for KeyGuard {
    fn drop(&mut self) {
        let mut locks = self.locks.locks();
        match locks.get_mut(&self.key) {
            Some((_, calls @ 2..)) => *calls -= 1,
            _ => drop(locks.remove(&self.key)),
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_key_is_forgotten_once_its_calls_have_ended_or_been_dropped() {
        let locks = KeyLocks::default();
        let first = locks.lock(OrderKey(1)).await;
        assert!(locks.lock(OrderKey(1)).now_or_never().is_none());
        assert!(locks.lock(OrderKey(2)).now_or_never().is_some());
        drop(first);
        assert!(locks.locks().is_empty());
    }
}
