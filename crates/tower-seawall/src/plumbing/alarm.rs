//! A tokio timer that can pass from one task to another while it stays registered.

use std::{
    pin::Pin,
    ptr,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
};

use tokio::{
    runtime::{self, Handle},
    task::{self, coop::unconstrained},
    time::{Instant, Sleep, sleep_until},
};

use super::{Mutex, clock::Moment, lock};

#[derive(Debug)]
pub(super) struct Alarm {
    sleep: Pin<Box<Option<Sleep>>>,
    rings_at: Moment,
    /// The sleep's waker for good, so that changing tasks never touches the sleep.
    relay: Arc<Relay>,
    /// The waker in the relay, which keeps any other from taking its address.
    wakes: Option<Address>,
    runtime: runtime::Id,
    /// A task that was seen on that runtime.
    task: Option<task::Id>,
    /// A paused clock jumps to the next timer, so there an idle alarm must not stay registered.
    on_real_clock: bool,
}

/// Tells wakers apart as `Waker::will_wake` does, with no need to hold one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Address(usize, usize);

impl Address {
    #[inline]
    fn of(waker: &Waker) -> Option<Self> {
        Some(Self(waker.data().addr(), ptr::from_ref(waker.vtable()).addr()))
    }
}

#[derive(Debug, Default)]
struct Relay(Mutex<Option<Waker>>);

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        let waker = lock(&self.0).clone();
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Alarm {
    #[cold]
    pub(super) fn new() -> Self {
        Self {
            sleep: Box::pin(None),
            rings_at: Moment::NEVER,
            relay: Arc::default(),
            wakes: None,
            runtime: Handle::current().id(),
            task: task_on_a_worker(),
            on_real_clock: true,
        }
    }

    /// Asking for the runtime writes to memory that all threads share, so the last task to ask is
    /// taken to be there still, for as long as it has the same waker.
    #[inline]
    pub(super) fn serves_this_runtime(&mut self, waker: &Waker) -> bool {
        if self.task.is_some() && self.task == task::try_id() && self.wakes == Address::of(waker) {
            return true;
        }
        self.task = task_on_a_worker();
        self.runtime == Handle::current().id()
    }

    #[inline]
    pub(super) fn poll_until(&mut self, deadline: Moment, cx: &mut Context<'_>) -> Poll<()> {
        if self.wakes != Address::of(cx.waker()) {
            self.set_waker(Some(cx.waker()));
        }
        match &*self.sleep {
            // Ringing early costs one extra poll, which is cheaper than moving it on every call.
            Some(sleep) if !sleep.is_elapsed() && self.rings_at <= deadline => Poll::Pending,
            _ => self.arm(deadline),
        }
    }

    /// Its call has ended. A task's waker stays, since that task is likely to make the next call.
    #[inline]
    pub(super) fn rest(&mut self) {
        if !self.on_real_clock {
            self.sleep.set(None);
        }
        if self.task.is_none() {
            self.forget_waker();
        }
    }

    #[inline]
    pub(super) fn wakes_another_than(&self, other: &Self) -> bool {
        self.wakes.is_some() && self.wakes != other.wakes
    }

    pub(super) fn forget_waker(&mut self) {
        self.set_waker(None);
    }

    fn set_waker(&mut self, waker: Option<&Waker>) {
        let waker = waker.cloned();
        // A clone may have another address than its original, and it is the clone that is kept.
        self.wakes = waker.as_ref().and_then(Address::of);
        let _dropped_once_unlocked = std::mem::replace(&mut *lock(&self.relay.0), waker);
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

/// Off a worker, a blocking task can enter one runtime after another, all with its thread's waker.
fn task_on_a_worker() -> Option<task::Id> {
    runtime::worker_index().and(task::try_id())
}
