//! One policy's state for each key, within a bound.

use std::{
    borrow::Cow,
    collections::VecDeque,
    fmt,
    hash::{BuildHasher, RandomState},
    sync::{
        Arc, LazyLock, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use papaya::Equivalent;
use tokio::time::Instant;

use super::{
    blueprint::{Blueprint, Instance},
    monitor::{Monitor, Watch},
};
use crate::{breaker::State, plumbing::lock};

/// A longer key is stored as its start and a hash, so that a caller cannot choose its size.
const LONGEST_KEY: usize = 128;
/// How many keys one newcomer may look at while it seeks room. That bounds its cost in a flood.
const SWEEP: usize = 32;

/// A host and port, or the user's own key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key<T = Arc<str>>(pub(super) T, pub(super) Option<u16>);

impl Equivalent<Key> for Key<Cow<'_, str>> {
    #[inline]
    fn equivalent(&self, key: &Key) -> bool {
        *self.0 == *key.0 && self.1 == key.1
    }
}

impl Key<Cow<'_, str>> {
    fn shorten(&mut self) {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let start: String = self.0.chars().take(LONGEST_KEY / 4).collect();
        self.0 = format!("{start}…{:016x}", HASHER.hash_one(&self.0)).into();
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)?;
        self.1.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

/// A policy's live state. It lasts across reloads for as long as the policy's name does.
#[derive(Debug)]
pub(super) struct States {
    /// Read with no lock, and written only under `upkeep`.
    keyed: papaya::HashMap<Key, Entry, foldhash::fast::RandomState>,
    upkeep: Mutex<Upkeep>,
    pub(super) monitor: Arc<Monitor>,
}

#[derive(Debug)]
struct Entry {
    instance: Instance,
    watch: Arc<Watch>,
    /// Set by each call, and cleared by each sweep.
    used: AtomicBool,
}

#[derive(Debug)]
struct Upkeep {
    blueprint: Arc<Blueprint>,
    unkeyed: Entry,
    /// The keys in the order of sweeping, each with the last time that it was seen to be in use.
    round: VecDeque<(Key, Instant)>,
}

impl Entry {
    fn new(blueprint: &Blueprint, monitor: &Arc<Monitor>, key: Option<Key>) -> Self {
        let watch = Watch::new(monitor, key);
        Self {
            instance: blueprint.instantiate(&watch.reporter()),
            watch,
            used: AtomicBool::new(false),
        }
    }

    fn reconfigured(&self, blueprint: &Blueprint) -> Self {
        let instance = blueprint.take_over(&self.instance, &self.watch.reporter());
        Self { instance, watch: self.watch.clone(), used: AtomicBool::new(self.used.load(Relaxed)) }
    }

    /// Whether forgetting it would let through calls that it is holding back.
    fn must_stay(&self, is_idle: bool) -> bool {
        let (slots, breaker) =
            (self.instance.bulkhead.snapshot(), self.instance.breaker.snapshot());
        let is_recovering = breaker.state == State::HalfOpen && !is_idle;
        slots.in_flight + slots.queued > 0
            || breaker.state == State::Open
            || breaker.forced
            || is_recovering
    }
}

impl States {
    pub(super) fn new(blueprint: Arc<Blueprint>, monitor: Arc<Monitor>) -> Self {
        let unkeyed = Entry::new(&blueprint, &monitor, None);
        monitor.gauge_budget(unkeyed.instance.retry.budget());
        let upkeep = Mutex::new(Upkeep { blueprint, unkeyed, round: VecDeque::new() });
        Self { keyed: papaya::HashMap::default(), upkeep, monitor }
    }

    /// Gives every key the new settings, and keeps its state.
    pub(super) fn reconfigure(&self, blueprint: Arc<Blueprint>) {
        let (keyed, mut upkeep) = (self.keyed.pin(), lock(&self.upkeep));
        upkeep.unkeyed = upkeep.unkeyed.reconfigured(&blueprint);
        if blueprint.keys.is_none() {
            upkeep.round.clear();
            keyed.clear();
        }
        for (key, _) in &upkeep.round {
            if let Some(entry) = keyed.get(key) {
                keyed.insert(key.clone(), entry.reconfigured(&blueprint));
            }
        }
        upkeep.blueprint = blueprint;
    }

    /// The state of the calls that have no key.
    pub(super) fn unkeyed(&self) -> Instance {
        lock(&self.upkeep).unkeyed.instance.clone()
    }

    /// Lends `key`'s state to `start`, making it if it is new.
    #[inline]
    pub(super) fn with<T>(
        &self,
        mut key: Key<Cow<'_, str>>,
        start: impl FnOnce(&Instance) -> T,
    ) -> T {
        if key.0.len() > LONGEST_KEY {
            key.shorten();
        }
        match self.keyed.pin().get(&key) {
            Some(entry) => {
                if !entry.used.load(Relaxed) {
                    entry.used.store(true, Relaxed);
                }
                start(&entry.instance)
            }
            None => start(&self.admit(Key(key.0.into(), key.1))),
        }
    }

    #[cold]
    fn admit(&self, key: Key) -> Instance {
        let now = Instant::now();
        let (keyed, mut upkeep) = (self.keyed.pin(), lock(&self.upkeep));
        if let Some(entry) = keyed.get(&key) {
            return entry.instance.clone();
        }
        let (max, idle) =
            upkeep.blueprint.keys.map_or((0, Duration::ZERO), |keys| (keys.max, keys.idle));
        self.sweep(&mut upkeep.round, max, idle, now);
        if upkeep.round.len() >= max {
            return upkeep.unkeyed.instance.clone();
        }
        let entry = Entry::new(&upkeep.blueprint, &self.monitor, Some(key.clone()));
        upkeep.round.push_back((key.clone(), now));
        keyed.get_or_insert(key, entry).instance.clone()
    }

    /// Forgets idle keys and, if there is no room, one that has not been used since the last sweep.
    fn sweep(
        &self,
        round: &mut VecDeque<(Key, Instant)>,
        max: usize,
        idle: Duration,
        now: Instant,
    ) {
        let keyed = self.keyed.pin();
        for _ in 0..SWEEP.min(2 * round.len()) {
            let is_full = round.len() >= max;
            let is_due = |(_, seen): &(Key, Instant)| now.saturating_duration_since(*seen) >= idle;
            let Some(is_idle) = round.front().map(is_due).filter(|is_idle| *is_idle || is_full)
            else {
                return;
            };
            let (key, seen) = round.pop_front().expect("it has a front");
            match keyed.get(&key) {
                Some(entry) if entry.used.swap(false, Relaxed) => round.push_back((key, now)),
                Some(entry) if entry.must_stay(is_idle) => round.push_back((key, seen)),
                _ => drop(keyed.remove(&key)),
            }
        }
    }

    /// The settings, and the state of every key, starting with the calls that have none.
    pub(super) fn all(&self) -> (Arc<Blueprint>, Vec<(Option<Key>, Instance)>) {
        let (keyed, upkeep) = (self.keyed.pin(), lock(&self.upkeep));
        let with_keys =
            keyed.iter().map(|(key, entry)| (Some(key.clone()), entry.instance.clone()));
        (
            upkeep.blueprint.clone(),
            [(None, upkeep.unkeyed.instance.clone())].into_iter().chain(with_keys).collect(),
        )
    }
}
