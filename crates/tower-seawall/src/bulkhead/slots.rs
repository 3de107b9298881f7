//! The count of slots in use, and the queue for them.

use std::{
    collections::BTreeMap,
    task::{Context, Poll, Waker},
    time::Duration,
};

use super::{Slot, Snapshot, adaptive::Adaptive, shelves::Shelves, tally::Sample};
use crate::{
    Error, ErrorKind,
    event::{Level, Reporter},
    plumbing::{
        Mutex, Shared,
        atomic::{
            AtomicBool, AtomicUsize,
            Ordering::{AcqRel, Acquire, Relaxed},
        },
        clock::Moment,
        lock,
    },
};

/// The low bit of `Slots::taken`. While it is set, slots change hands only under the queue's lock,
/// so that no newcomer overtakes a waiter and no release goes unnoticed.
const WAITERS: usize = 1;
const ONE_SLOT: usize = 2;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) limit: usize,
    /// The queue's greatest length.
    pub(crate) room: usize,
    pub(crate) max_wait: Duration,
    /// Frees each slot at the response's head, and not at the end of its body.
    pub(crate) ends_at_head: bool,
    /// The floor and ceiling of an adaptive limit.
    pub(crate) adaptive: Option<(usize, usize)>,
}

#[derive(Debug)]
pub(super) struct Slots {
    taken: AtomicUsize,
    limit: AtomicUsize,
    /// Outside the lock, so that a plain rejection takes none.
    room: AtomicUsize,
    pub(super) ends_at_head: AtomicBool,
    pub(super) shelves: Shelves,
    pub(super) adaptive: Adaptive,
    queue: Mutex<Queue>,
    pub(super) reporter: Reporter,
}

#[derive(Debug)]
struct Queue {
    /// By order of arrival. A waiter learns that it has a slot by finding itself gone from here.
    waiting: BTreeMap<u64, Waker>,
    arrivals: u64,
    max_wait: Duration,
}

pub(super) enum Admission {
    Now(Slot),
    Queued(Place, Duration),
    Full,
}

impl Slots {
    pub(super) fn new(settings: Settings, reporter: Reporter) -> Self {
        let Settings { limit, room, max_wait, ends_at_head, adaptive: bounds } = settings;
        let (adaptive, shelves) = (Adaptive::default(), Shelves::default());
        // loom cannot see the `OnceLock` that they are made in.
        #[cfg(seawall_loom)]
        shelves.all();
        let limit = adaptive.restart(limit, bounds);
        Self {
            taken: AtomicUsize::new(0),
            limit: AtomicUsize::new(limit),
            room: AtomicUsize::new(room),
            ends_at_head: AtomicBool::new(ends_at_head),
            shelves,
            adaptive,
            queue: Mutex::new(Queue { waiting: BTreeMap::new(), arrivals: 0, max_wait }),
            reporter,
        }
    }

    #[inline(always)]
    pub(super) fn admit(this: &Shared<Self>) -> Admission {
        if this.shelves.take() || this.take_from_count() {
            Admission::Now(Slot::new(this.clone()))
        } else {
            Self::enqueue(this)
        }
    }

    /// Takes a free slot, unless calls are waiting for one.
    #[inline]
    fn take_from_count(&self) -> bool {
        // The flag is read first, so that a refusal is never made from a count that included shelves.
        let (had_shelves, mut tries) = (self.shelves.are_in_use(), 0);
        let took = self.take_if(|taken| {
            tries += 1;
            taken & WAITERS == 0
        });
        if took && tries > 1 && !had_shelves {
            self.open_shelves();
        }
        took || ((had_shelves || self.shelves.are_in_use()) && {
            self.close_shelves(&lock(&self.queue));
            self.take_if(|taken| taken & WAITERS == 0)
        })
    }

    #[inline]
    fn take_if(&self, mut may: impl FnMut(usize) -> bool) -> bool {
        let take = |taken| {
            (may(taken) && taken / ONE_SLOT < self.limit.load(Relaxed)).then(|| taken + ONE_SLOT)
        };
        self.taken.fetch_update(AcqRel, Acquire, take).is_ok()
    }

    /// Two threads have collided on the count, so gives each a shelf, if slots are plentiful.
    #[cold]
    pub(super) fn open_shelves(&self) {
        let is_plentiful = || self.taken.load(Relaxed) / ONE_SLOT <= self.limit.load(Relaxed) / 2;
        if is_plentiful() && !self.adaptive.is_on() {
            let queue = lock(&self.queue);
            if queue.waiting.is_empty() && is_plentiful() {
                self.shelves.open();
            }
        }
    }

    fn close_shelves(&self, _locked: &Queue) {
        self.shelves.close(|slots| {
            self.taken.fetch_sub(slots * ONE_SLOT, AcqRel);
        });
    }

    #[cold]
    fn enqueue(this: &Shared<Self>) -> Admission {
        if this.room.load(Relaxed) == 0 {
            return Admission::Full;
        }
        let mut queue = lock(&this.queue);
        if queue.waiting.len() >= this.room.load(Relaxed) {
            return Admission::Full;
        }
        this.close_shelves(&queue);
        queue.arrivals += 1;
        let (number, max_wait) = (queue.arrivals, queue.max_wait);
        queue.waiting.insert(number, Waker::noop().clone());
        this.taken.fetch_or(WAITERS, AcqRel);
        drop(queue);
        this.reporter.gauge(|| Level::Queued(1));
        // A slot may have come free before the flag was set.
        this.serve_queue();
        Admission::Queued(Place { slots: Some(this.clone()), number }, max_wait)
    }

    #[inline(always)]
    pub(super) fn release(&self) {
        if !self.shelves.put() && self.taken.fetch_sub(ONE_SLOT, AcqRel) & WAITERS != 0 {
            self.serve_queue();
        }
    }

    /// Hands free slots to the waiters, in order.
    #[cold]
    pub(super) fn serve_queue(&self) {
        loop {
            let mut queue = lock(&self.queue);
            let first = queue.waiting.first_entry().filter(|_| self.take_if(|_| true));
            let served = first.map(|first| first.remove());
            self.note_if_empty(&queue);
            drop(queue);
            match served {
                Some(waker) => waker.wake(),
                None => return,
            }
        }
    }

    fn note_if_empty(&self, queue: &Queue) {
        if queue.waiting.is_empty() {
            self.taken.fetch_and(!WAITERS, AcqRel);
        }
    }

    pub(super) fn resize(&self, limit: usize) {
        self.set_limit(self.adaptive.restart(limit, self.adaptive.bounds()));
        self.serve_queue();
    }

    /// Lets an adaptive limit learn from a call.
    pub(super) fn learn(&self, sample: Sample, now: Moment) {
        if let Some(limit) = self.adaptive.record(sample, self.taken.load(Relaxed) / ONE_SLOT, now)
        {
            self.set_limit(limit);
            self.serve_queue();
            self.reporter.gauge(|| Level::AdaptiveLimit(limit));
        }
    }

    fn set_limit(&self, limit: usize) {
        let queue = lock(&self.queue);
        self.limit.store(limit, Relaxed);
        self.close_shelves(&queue);
    }

    /// Calls that are already waiting keep their places and their time limits. Serve the queue next.
    #[cfg(feature = "policy")]
    pub(super) fn reconfigure(&self, settings: Settings) {
        let Settings { limit, room, max_wait, ends_at_head, adaptive: bounds } = settings;
        lock(&self.queue).max_wait = max_wait;
        self.room.store(room, Relaxed);
        self.ends_at_head.store(ends_at_head, Relaxed);
        // An adaptive limit keeps what it has learnt.
        let learnt = self.adaptive.bounds().and(bounds).map(|_| self.limit.load(Relaxed));
        if learnt.is_none() || bounds != self.adaptive.bounds() {
            self.set_limit(self.adaptive.restart(learnt.unwrap_or(limit), bounds));
        }
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        let queue = lock(&self.queue);
        let in_flight = (self.taken.load(Relaxed) / ONE_SLOT).saturating_sub(self.shelves.count());
        Snapshot { limit: self.limit.load(Relaxed), in_flight, queued: queue.waiting.len() }
    }

    pub(super) fn reject(&self, kind: ErrorKind) -> Error {
        self.reporter.reject(Error::rejection(kind, None))
    }
}

/// A place in the queue.
#[derive(Debug)]
pub(super) struct Place {
    /// `None` once the place has become a slot.
    slots: Option<Shared<Slots>>,
    number: u64,
}

impl Place {
    pub(super) fn slots(&self) -> &Slots {
        self.slots.as_ref().expect("the place is still held")
    }

    pub(super) fn poll_slot(&mut self, cx: &mut Context<'_>) -> Poll<Slot> {
        // Wakers are cloned and dropped outside the lock, since that runs an executor's code.
        let mut waker = cx.waker().clone();
        if let Some(stored) = lock(&self.slots().queue).waiting.get_mut(&self.number) {
            std::mem::swap(stored, &mut waker);
            return Poll::Pending;
        }
        self.slots().reporter.gauge(|| Level::Queued(-1));
        Poll::Ready(Slot::new(self.slots.take().expect("the place is still held")))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let Some(slots) = &self.slots else { return };
        let mut queue = lock(&slots.queue);
        let waker = queue.waiting.remove(&self.number);
        slots.note_if_empty(&queue);
        drop(queue);
        slots.reporter.gauge(|| Level::Queued(-1));
        if waker.is_none() {
            slots.release();
        }
    }
}
