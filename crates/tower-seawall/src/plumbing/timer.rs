//! A timer that is nearly free if it never fires.
//!
//! Registering a tokio timer takes the driver's lock, and so does dropping it. Most timeouts never
//! fire, so each thread keeps its timers registered between calls and only swaps whom they wake.

use std::{
    cell::RefCell,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use futures_util::task::AtomicWaker;
use tokio::{
    runtime::{self, Handle},
    task::{self, coop::unconstrained},
    time::{Instant, Sleep, sleep_until},
};

use super::clock::Moment;

/// How many idle timers a thread keeps. Each takes about 250 bytes.
const POOL_LIMIT: usize = 16 * 1024;

/// Takes an alarm from the thread's pool when first polled, and returns it when dropped.
#[derive(Debug, Default)]
pub(crate) struct Timer(Option<Box<Alarm>>);

impl Timer {
    /// Is ready once `deadline` has passed. Each poll may name another deadline.
    #[inline]
    pub(crate) fn poll_until(&mut self, deadline: Moment, cx: &mut Context<'_>) -> Poll<()> {
        if deadline.is_never() {
            return Poll::Pending;
        }
        self.0.get_or_insert_with(|| Alarm::take(cx.waker())).poll_until(deadline, cx)
    }
}

impl Drop for Timer {
    #[inline]
    fn drop(&mut self) {
        if let Some(alarm) = self.0.take() {
            alarm.give_back();
        }
    }
}

#[derive(Debug)]
struct Alarm {
    sleep: Pin<Box<Option<Sleep>>>,
    /// The sleep's waker for good, so that changing tasks never touches the sleep.
    relay: Arc<Relay>,
    rings_at: Moment,
    runtime: runtime::Id,
    /// A paused clock jumps to the next timer, so there an idle alarm must not stay registered.
    on_real_clock: bool,
}

#[derive(Debug, Default)]
struct Relay(AtomicWaker);

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.0.wake();
    }
}

#[derive(Default)]
struct Pool {
    #[expect(clippy::vec_box, reason = "alarms move in and out on every call")]
    idle: Vec<Box<Alarm>>,
    /// The runtime that the idle alarms belong to.
    runtime: Option<runtime::Id>,
    /// A task known to run on it, since asking for the runtime writes to memory that all threads
    /// share. Its id is not enough: a blocking task can enter one runtime after another. The waker
    /// is never woken, and is kept only so that no other can take its address.
    task: Option<(task::Id, Waker)>,
}

thread_local!(static POOL: RefCell<Pool> = RefCell::default());

impl Pool {
    /// An idle alarm of the current runtime, if there is one.
    fn take(pool: &RefCell<Self>, waker: &Waker) -> Option<Box<Alarm>> {
        let task = task::try_id();
        let is_known =
            |(id, known): &(task::Id, Waker)| Some(*id) == task && known.will_wake(waker);
        if !pool.borrow().task.as_ref().is_some_and(is_known) {
            let (runtime, task) =
                (Some(Handle::current().id()), task.map(|id| (id, waker.clone())));
            // Dropping a waker can drop a task and its timers, so that waits for the borrow to end.
            let _former_task = std::mem::replace(&mut pool.borrow_mut().task, task);
            let mut pool = pool.borrow_mut();
            if std::mem::replace(&mut pool.runtime, runtime) != runtime {
                pool.idle.clear();
            }
        }
        pool.borrow_mut().idle.pop()
    }
}

impl Alarm {
    fn take(waker: &Waker) -> Box<Self> {
        POOL.try_with(|pool| Pool::take(pool, waker)).ok().flatten().unwrap_or_else(|| {
            let runtime = Handle::current().id();
            Box::new(Self {
                sleep: Box::pin(None),
                relay: Arc::default(),
                rings_at: Moment::NEVER,
                runtime,
                on_real_clock: true,
            })
        })
    }

    fn give_back(mut self: Box<Self>) {
        self.relay.0.take();
        if !self.on_real_clock {
            self.sleep.set(None);
        }
        // The pool is gone only while the thread exits, and then the alarm is simply dropped.
        let _ = POOL.try_with(|pool| {
            let mut pool = pool.borrow_mut();
            if pool.runtime == Some(self.runtime) && pool.idle.len() < POOL_LIMIT {
                pool.idle.push(self);
            }
        });
    }

    #[inline]
    fn poll_until(&mut self, deadline: Moment, cx: &mut Context<'_>) -> Poll<()> {
        self.relay.0.register(cx.waker());
        match &*self.sleep {
            // Ringing early costs one extra poll, which is cheaper than moving it on every call.
            Some(sleep) if !sleep.is_elapsed() && self.rings_at <= deadline => Poll::Pending,
            _ => self.arm(deadline),
        }
    }

    #[cold]
    fn arm(&mut self, deadline: Moment) -> Poll<()> {
        #[expect(clippy::disallowed_methods, reason = "tells a paused clock from the real one")]
        let (before, now, later) =
            (std::time::Instant::now(), Instant::now(), std::time::Instant::now());
        self.on_real_clock = (before..=later).contains(&now.into_std());
        if Moment::from(now) >= deadline {
            return Poll::Ready(());
        }
        (self.runtime, self.rings_at) = (Handle::current().id(), deadline);
        self.sleep.set(Some(sleep_until(deadline.instant())));
        let sleep = self.sleep.as_mut().as_pin_mut().expect("the sleep was just set");
        let relay = Waker::from(self.relay.clone());
        // Unconstrained, or a task that has spent its budget would leave the sleep unregistered.
        Pin::new(&mut unconstrained(sleep)).poll(&mut Context::from_waker(&relay))
    }
}
