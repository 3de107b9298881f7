//! Invalidation that holds in whatever order the responses arrive.
//!
//! A read belongs to some *scopes*, such as its URL. Invalidating a scope outdates every read in it
//! that began earlier, whether its answer is stored, still arriving, or yet to come.

use std::{
    collections::HashMap,
    hash::{BuildHasher, Hash, RandomState},
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use crate::plumbing::lock;

/// A scope, by its hash. A collision only outdates an answer for nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scope(u64);

#[derive(Debug, Default)]
pub(crate) struct Scopes {
    hasher: RandomState,
    table: Mutex<Table>,
}

#[derive(Debug, Default)]
struct Table {
    reads: u64,
    /// The last read that each scope has outdated. A scope lasts while some read holds it.
    outdated: HashMap<Scope, Weak<AtomicU64>>,
}

/// When a read began, and the scopes that can outdate it.
#[derive(Clone, Debug)]
pub(crate) struct Read {
    pub(super) number: u64,
    outdated: Arc<[Arc<AtomicU64>]>,
}

impl Read {
    pub(super) fn is_outdated(&self) -> bool {
        self.outdated.iter().any(|last| last.load(SeqCst) >= self.number)
    }
}

impl Scopes {
    pub(crate) fn of(&self, name: impl Hash) -> Scope {
        Scope(self.hasher.hash_one(name))
    }

    pub(crate) fn begin_read(&self, scopes: &[Scope]) -> Read {
        let Table { reads, outdated } = &mut *lock(&self.table);
        if outdated.len() + scopes.len() > outdated.capacity() {
            outdated.retain(|_, last| last.strong_count() > 0);
            outdated.reserve(outdated.len() + scopes.len());
        }
        let hold = |scope: &Scope| {
            let known = outdated.entry(*scope).or_default();
            let last = known.upgrade().unwrap_or_default();
            *known = Arc::downgrade(&last);
            last
        };
        *reads += 1;
        Read { number: *reads, outdated: scopes.iter().map(hold).collect() }
    }

    pub(crate) fn invalidate(&self, scope: Scope) {
        let table = lock(&self.table);
        if let Some(last) = table.outdated.get(&scope).and_then(Weak::upgrade) {
            last.store(table.reads, SeqCst);
        }
    }
}

/// A write that is under way. It invalidates its scope when it ends, however it ends.
#[derive(Debug)]
pub(crate) struct Write(Option<(Arc<Scopes>, Scope)>);

impl Write {
    pub(crate) fn new(scopes: &Arc<Scopes>, scope: Scope) -> Self {
        Self(Some((scopes.clone(), scope)))
    }

    /// It is known to have had no effect.
    pub(crate) fn dismiss(mut self) {
        self.0 = None;
    }
}

impl Drop for Write {
    fn drop(&mut self) {
        self.0.iter().for_each(|(scopes, scope)| scopes.invalidate(*scope));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scopes_that_no_read_holds_are_forgotten() {
        let scopes = Scopes::default();
        let held = scopes.begin_read(&[scopes.of("held")]);
        (0..100_000).for_each(|url| drop(scopes.begin_read(&[scopes.of(url)])));
        assert!(lock(&scopes.table).outdated.capacity() < 100 && !held.is_outdated());
        scopes.invalidate(scopes.of("held"));
        assert!(held.is_outdated());
    }
}
