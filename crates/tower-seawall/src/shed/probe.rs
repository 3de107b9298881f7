//! Notices a busy scheduler without holding up any call.
//!
//! tokio wakes what has yielded once it runs out of tasks, or has run 61 of them. A waker of our own
//! that yields therefore times a stretch of unbroken work, with no task and no allocation.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU16, AtomicU32, Ordering::Relaxed},
    },
    task::{Context, Wake, Waker},
    time::Duration,
};

use crate::clock::{AtomicMoment, Moment};

const INTERVAL: Duration = Duration::from_millis(10);
/// The scheduler is busy if a probe takes this long, and this many calls end meanwhile.
const SLOW: Duration = Duration::from_millis(10);
const FEWEST_CALLS: u32 = 4;
const BUSY_FOR: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(super) struct Probe {
    due: AtomicMoment,
    /// `NEVER` unless a probe is out.
    sent: AtomicMoment,
    ended: AtomicU32,
    /// The microseconds for each call that ended, in the last two slow probes.
    costs: [AtomicU32; 2],
    busy_until: AtomicMoment,
    /// How often the scheduler has woken it. It wraps.
    turns: AtomicU16,
}

impl Probe {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self {
            due: AtomicMoment::past(),
            sent: AtomicMoment::never(),
            ended: 0.into(),
            costs: Default::default(),
            busy_until: AtomicMoment::past(),
            turns: 0.into(),
        })
    }

    /// Whether calls should time their own wait for the scheduler.
    #[inline]
    pub(super) fn is_busy(&self, now: Moment) -> bool {
        now < self.busy_until.get()
    }

    pub(super) fn stay_busy(&self, now: Moment) {
        self.busy_until.set(now + BUSY_FOR);
    }

    /// The seconds of the scheduler's time that a call takes. A pause spoils only one measurement.
    pub(super) fn cost(&self) -> f64 {
        f64::from(self.costs[0].load(Relaxed).min(self.costs[1].load(Relaxed))) / 1e6
    }

    pub(super) fn send_if_due(self: &Arc<Self>, now: Moment) {
        if now >= self.due.get() {
            self.due.set(now + INTERVAL);
            self.sent.set(self.sent.get().min(now));
            defer(&self.clone().into());
        }
    }

    #[inline]
    pub(super) fn count_end(&self) {
        if !self.sent.get().is_never() {
            self.ended.fetch_add(1, Relaxed);
        }
    }

    pub(super) fn turn(&self) -> u16 {
        self.turns.load(Relaxed)
    }

    /// Has the scheduler start a new [turn](Self::turn), and then wake `task`. A task can be polled
    /// for other reasons, and the turn tells it whether it has really waited.
    pub(super) fn yield_turn(self: &Arc<Self>, task: &Waker) {
        // The last to be deferred is woken first.
        defer(task);
        defer(&self.clone().into());
    }
}

impl Wake for Probe {
    fn wake(self: Arc<Self>) {
        self.turns.fetch_add(1, Relaxed);
        let sent = self.sent.get();
        if sent.is_never() {
            return;
        }
        self.sent.set(Moment::NEVER);
        let (now, ended) = (Moment::now(), self.ended.swap(0, Relaxed));
        if now.since(sent) >= SLOW && ended >= FEWEST_CALLS {
            let cost = (now.since(sent) / ended).as_micros().try_into().unwrap_or(u32::MAX);
            self.costs[1].store(self.costs[0].swap(cost, Relaxed), Relaxed);
            // A short stall of the thread should cost little.
            let until = now + BUSY_FOR.min(3 * now.since(sent));
            self.busy_until.set(until.max(self.busy_until.get()));
        }
    }
}

fn defer(waker: &Waker) {
    _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(waker));
}
