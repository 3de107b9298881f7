//! The state machine, shared between threads.

use std::{collections::VecDeque, mem, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    State, StateChange,
    machine::{Machine, Ticket, Transition},
};
use crate::{
    Error, ErrorKind, Health,
    context::Signal,
    event::{Event, Publisher, Reporter},
    plumbing::{
        Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
        lock,
    },
};

/// How many state changes may wait for a slow listener or subscriber.
const BACKLOG: usize = 64;

#[derive(Debug)]
pub(super) struct Circuit {
    /// All that a healthy call needs to know, so that it takes no lock. It is written only under
    /// the lock, and guards no other memory.
    summary: AtomicU64,
    locked: Mutex<Locked>,
    pub(super) name: Arc<str>,
    reporter: Reporter,
    pub(super) changes: Publisher<StateChange>,
}

#[derive(Debug)]
struct Locked {
    machine: Machine,
    /// Transitions wait here, and one thread at a time announces them with the lock released. That
    /// keeps them in order, even when a listener itself changes the state.
    unannounced: VecDeque<Transition>,
    announcing: bool,
}

/// The machine's generation, above three flags.
#[derive(Clone, Copy)]
struct Summary(u64);

impl Summary {
    const CLOSED: u64 = 1;
    const IGNORES_SUCCESS: u64 = 2;
    const TIMES_CALLS: u64 = 4;
    const FLAG_BITS: u32 = 3;

    fn of(machine: &Machine) -> Self {
        let flag = |flag, set| if set { flag } else { 0 };
        Self(
            machine.generation << Self::FLAG_BITS
                | flag(Self::CLOSED, machine.state() == State::Closed)
                | flag(Self::IGNORES_SUCCESS, machine.ignores_success())
                | flag(Self::TIMES_CALLS, machine.settings.trip.slow_limit().is_some()),
        )
    }

    #[inline]
    fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }
}

impl Circuit {
    pub(super) fn new(machine: Machine, name: &str, mut reporter: Reporter) -> Self {
        reporter.set_name(name);
        Self {
            summary: AtomicU64::new(Summary::of(&machine).0),
            locked: Mutex::new(Locked { machine, unannounced: VecDeque::new(), announcing: false }),
            name: reporter.name().expect("it was just set").clone(),
            reporter,
            changes: Publisher::new(BACKLOG),
        }
    }

    #[inline]
    fn summary(&self) -> Summary {
        Summary(self.summary.load(Relaxed))
    }

    /// Whether some rule needs to know how long calls take.
    #[inline]
    pub(super) fn times_calls(&self) -> bool {
        self.summary().has(Summary::TIMES_CALLS)
    }

    #[inline]
    pub(super) fn admit(&self) -> Result<Ticket, Error> {
        let summary = self.summary();
        if summary.has(Summary::CLOSED) {
            return Ok(Ticket { generation: summary.0 >> Summary::FLAG_BITS, probe: None });
        }
        self.admit_while_open()
    }

    #[cold]
    fn admit_while_open(&self) -> Result<Ticket, Error> {
        match self.read(|machine, now| (machine.admit(now), machine.settings.dry_run)) {
            (Ok(ticket), _) => Ok(ticket),
            (Err(_), true) => Ok(Ticket::VOID),
            (Err(wait), false) => {
                let mut rejection = Error::rejection(ErrorKind::CircuitOpen, wait);
                rejection.give_up();
                Signal::GaveUp.raise();
                Err(self.reporter.reject(rejection))
            }
        }
    }

    #[inline]
    pub(super) fn record(&self, ticket: Ticket, health: Health, latency: Duration) {
        if health != Health::Success || !self.summary().has(Summary::IGNORES_SUCCESS) {
            self.change(|machine, now| machine.record(ticket, health, latency, now));
        }
    }

    /// Takes a step that cannot change the state.
    pub(super) fn read<T>(&self, step: impl FnOnce(&mut Machine, Instant) -> T) -> T {
        self.step(|machine, now| (step(machine, now), None))
    }

    /// Takes a step that may change the state.
    pub(super) fn change(&self, step: impl FnOnce(&mut Machine, Instant) -> Option<Transition>) {
        self.step(|machine, now| ((), step(machine, now)));
    }

    /// Takes a step for a caller that holds a lock, under which no listener may run. The next ordinary
    /// step announces what this one changed.
    pub(super) fn quietly<T>(
        &self,
        step: impl FnOnce(&mut Machine, Instant) -> (T, Option<Transition>),
    ) -> T {
        self.step_locked(&mut lock(&self.locked), step)
    }

    #[inline(never)]
    fn step<T>(&self, step: impl FnOnce(&mut Machine, Instant) -> (T, Option<Transition>)) -> T {
        let mut locked = lock(&self.locked);
        let result = self.step_locked(&mut locked, step);
        if !locked.unannounced.is_empty() {
            self.announce(locked);
        }
        result
    }

    #[inline]
    fn step_locked<T>(
        &self,
        locked: &mut Locked,
        step: impl FnOnce(&mut Machine, Instant) -> (T, Option<Transition>),
    ) -> T {
        let now = Instant::now();
        let cooled = locked.machine.advance(now);
        let (result, stepped) = step(&mut locked.machine, now);
        self.summary.store(Summary::of(&locked.machine).0, Relaxed);
        locked.unannounced.extend(cooled.into_iter().chain(stepped));
        result
    }

    fn announce<'a>(&'a self, mut locked: MutexGuard<'a, Locked>) {
        let excess = locked.unannounced.len().saturating_sub(BACKLOG);
        locked.unannounced.drain(..excess);
        if mem::replace(&mut locked.announcing, true) {
            return;
        }
        while let Some(Transition { from, to, reason, time }) = locked.unannounced.pop_front() {
            drop(locked);
            let change = StateChange { name: self.name.clone(), from, to, reason, time };
            self.changes.publish(|| change.clone());
            self.reporter.report(&Event::StateChanged(change));
            locked = lock(&self.locked);
        }
        locked.announcing = false;
    }
}
