//! The count of slots in use, and the queue for them.

use std::{
    collections::BTreeMap,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use super::{
    Snapshot,
    adaptive::Adaptive,
    per_thread::PerThreadSlots,
    tally::Sample,
    unread::{Bodies, Body},
};
use crate::{
    Error, ErrorKind,
    clock::{Moment, Span},
    event::{Level, Reporter},
    plumbing::{
        Mutex,
        atomic::{
            AtomicBool, AtomicUsize,
            Ordering::{AcqRel, Acquire, Relaxed},
        },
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
    /// How long a body may go unread, and keep its slot from other calls.
    pub(crate) body_idle: Span,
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
    has_bodies: AtomicBool,
    pub(super) per_thread: PerThreadSlots,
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
    body_idle: Span,
    bodies: Option<Box<Bodies>>,
}

impl Slots {
    pub(super) fn new(settings: Settings, reporter: Reporter) -> Self {
        let Settings { limit, room, max_wait, ends_at_head, body_idle, adaptive: bounds } =
            settings;
        let (adaptive, per_thread) = (Adaptive::default(), PerThreadSlots::default());
        // loom cannot see the `OnceLock` that they are made in.
        #[cfg(seawall_loom)]
        per_thread.all();
        let limit = adaptive.restart(limit, bounds);
        Self {
            taken: AtomicUsize::new(0),
            limit: AtomicUsize::new(limit),
            room: AtomicUsize::new(room),
            ends_at_head: AtomicBool::new(ends_at_head),
            has_bodies: AtomicBool::new(false),
            per_thread,
            adaptive,
            queue: Mutex::new(Queue {
                waiting: BTreeMap::new(),
                arrivals: 0,
                max_wait,
                body_idle,
                bodies: None,
            }),
            reporter,
        }
    }

    #[inline]
    pub(super) fn take(&self) -> bool {
        let took = self.per_thread.take() || self.take_from_count();
        if took {
            self.reporter.gauge(|| Level::SlotsInUse(1));
        }
        took
    }

    /// Takes a free slot, unless calls are waiting for one.
    #[inline]
    fn take_from_count(&self) -> bool {
        // The flag is read first, so that a refusal is never made from a count that was split.
        let (was_split, mut tries) = (self.per_thread.are_in_use(), 0);
        let took = self.take_if(|taken| {
            tries += 1;
            taken & WAITERS == 0
        });
        if took && tries > 1 && !was_split {
            self.split_count();
        }
        took || ((was_split || self.per_thread.are_in_use()) && {
            self.merge_counts(&lock(&self.queue));
            self.take_if(|taken| taken & WAITERS == 0)
        })
    }

    #[inline]
    fn take_if(&self, mut may: impl FnMut(usize) -> bool) -> bool {
        let take = |taken| {
            (may(taken) && taken / ONE_SLOT < self.limit.load(Relaxed)).then(|| taken + ONE_SLOT)
        };
        self.taken.try_update(AcqRel, Acquire, take).is_ok()
    }

    /// Two threads have collided on the count, so gives each its own, if slots are plentiful.
    #[cold]
    pub(super) fn split_count(&self) {
        let is_plentiful = || self.taken.load(Relaxed) / ONE_SLOT <= self.limit.load(Relaxed) / 2;
        if is_plentiful() && !self.adaptive.is_on() {
            let queue = lock(&self.queue);
            if queue.waiting.is_empty() && is_plentiful() {
                self.per_thread.open();
            }
        }
    }

    fn merge_counts(&self, _locked: &Queue) {
        self.per_thread.close(|slots| {
            self.taken.fetch_sub(slots * ONE_SLOT, AcqRel);
        });
    }

    /// A place in the queue and how long it may be kept, if there is room.
    pub(super) fn enqueue(&self) -> Option<(u64, Duration)> {
        if self.room.load(Relaxed) == 0 {
            return None;
        }
        let mut queue = lock(&self.queue);
        if queue.waiting.len() >= self.room.load(Relaxed) {
            return None;
        }
        self.merge_counts(&queue);
        queue.arrivals += 1;
        let (number, max_wait) = (queue.arrivals, queue.max_wait);
        queue.waiting.insert(number, Waker::noop().clone());
        self.taken.fetch_or(WAITERS, AcqRel);
        drop(queue);
        self.reporter.gauge(|| Level::Queued(1));
        // A slot may have come free before the flag was set.
        self.serve_queue();
        Some((number, max_wait))
    }

    /// Is ready once this place has become a slot.
    pub(super) fn poll_turn(&self, number: u64, cx: &mut Context<'_>) -> Poll<()> {
        // Wakers are cloned and dropped outside the lock, since that runs an executor's code.
        let mut waker = cx.waker().clone();
        if let Some(stored) = lock(&self.queue).waiting.get_mut(&number) {
            std::mem::swap(stored, &mut waker);
            return Poll::Pending;
        }
        self.reporter.gauge(|| Level::Queued(-1));
        self.reporter.gauge(|| Level::SlotsInUse(1));
        Poll::Ready(())
    }

    /// Gives up this place, or the slot that it has just become.
    #[cold]
    pub(super) fn leave_queue(&self, number: u64) {
        let mut queue = lock(&self.queue);
        let waker = queue.waiting.remove(&number);
        self.note_if_empty(&queue);
        drop(queue);
        self.reporter.gauge(|| Level::Queued(-1));
        if waker.is_none() {
            self.release();
        }
    }

    #[inline]
    pub(super) fn release(&self) {
        if !self.per_thread.put() && self.taken.fetch_sub(ONE_SLOT, AcqRel) & WAITERS != 0 {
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

    #[inline]
    pub(super) fn is_half_full(&self) -> bool {
        self.taken.load(Relaxed) / ONE_SLOT > self.limit.load(Relaxed) / 2
    }

    #[cold]
    pub(super) fn watch_body(&self) -> Arc<Body> {
        self.has_bodies.store(true, Relaxed);
        lock(&self.queue).bodies.get_or_insert_default().add()
    }

    /// Says whether the body still had its slot.
    #[cold]
    pub(super) fn forget_body(&self, body: &Body) -> bool {
        lock(&self.queue).bodies.as_mut().is_some_and(|bodies| bodies.remove(body))
    }

    /// No body will have gone unread for too long before this.
    pub(super) fn next_overdue(&self) -> Moment {
        let (now, queue) = (Moment::now(), lock(&self.queue));
        queue.bodies.as_ref().and_then(|bodies| bodies.oldest_read).unwrap_or(now) + queue.body_idle
    }

    /// Frees the slots of the bodies that have gone unread, and says whether there were any.
    #[inline]
    pub(super) fn free_unread(&self) -> bool {
        if !self.has_bodies.load(Relaxed) {
            return false;
        }
        let (now, mut queue) = (Moment::now(), lock(&self.queue));
        let idle = queue.body_idle;
        let freed = queue.bodies.as_mut().map_or(0, |bodies| bodies.take_overdue(idle, now));
        drop(queue);
        for _ in 0..freed {
            self.reporter.gauge(|| Level::SlotsInUse(-1));
            self.release();
        }
        freed > 0
    }

    pub(super) fn resize(&self, limit: usize) {
        self.set_limit(self.adaptive.restart(limit, self.adaptive.bounds()));
        self.serve_queue();
    }

    /// Lets an adaptive limit learn from a call.
    pub(super) fn learn(&self, sample: Sample) {
        let in_flight = self.taken.load(Relaxed) / ONE_SLOT;
        if let Some(limit) = self.adaptive.record(sample, in_flight, Moment::now()) {
            self.set_limit(limit);
            self.serve_queue();
            self.reporter.gauge(|| Level::AdaptiveLimit(limit));
        }
    }

    fn set_limit(&self, limit: usize) {
        let queue = lock(&self.queue);
        self.limit.store(limit, Relaxed);
        self.merge_counts(&queue);
    }

    /// Calls that are already waiting keep their places and their time limits. Serve the queue next.
    pub(super) fn reconfigure(&self, settings: Settings) {
        let Settings { limit, room, max_wait, ends_at_head, body_idle, adaptive: bounds } =
            settings;
        let mut queue = lock(&self.queue);
        (queue.max_wait, queue.body_idle) = (max_wait, body_idle);
        drop(queue);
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
        let in_flight =
            (self.taken.load(Relaxed) / ONE_SLOT).saturating_sub(self.per_thread.count());
        Snapshot { limit: self.limit.load(Relaxed), in_flight, queued: queue.waiting.len() }
    }

    pub(super) fn reject(&self, kind: ErrorKind) -> Error {
        self.reporter.reject(Error::rejection(kind, None))
    }
}
