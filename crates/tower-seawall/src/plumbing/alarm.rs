//! A tokio timer that can pass from one task to another while it stays registered.

use std::{
    pin::Pin,
    ptr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Wake, Waker},
};

use tokio::{
    runtime::{self, Handle, RuntimeFlavor},
    task::coop::unconstrained,
    time::{Sleep, sleep_until},
};

use crate::clock::{AtomicMoment, Moment};

/// Whether tokio was built with `pause`. If it was, the glob's function hides the constant.
#[allow(unused, non_upper_case_globals)]
const CAN_PAUSE: bool = {
    const pause: u8 = 0;
    {
        use tokio::time::*;
        size_of_val(&pause) == 0
    }
};

#[derive(Debug)]
pub(super) struct Alarm {
    /// The sleep's waker for good, so that changing tasks never touches the sleep.
    relay: Arc<Relay>,
    /// The waker in the relay, which keeps any other from taking its address.
    wakes: Option<Address>,
    runtime: runtime::Id,
    is_multi_thread: bool,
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

/// The sleep and the waker each keep their runtime's descriptors open. Both are dropped when the
/// alarm rings, and a runtime that shuts down rings every timer.
#[derive(Debug)]
struct Relay {
    /// `NEVER` unless it is armed. It is written only under the lock.
    rings_at: AtomicMoment,
    /// Never loom's, since a pooled alarm outlives each run of a model.
    armed: Mutex<Armed>,
}

#[derive(Debug, Default)]
struct Armed {
    sleep: Option<Pin<Box<Option<Sleep>>>>,
    waker: Option<Waker>,
}

impl Relay {
    fn lock(&self) -> MutexGuard<'_, Armed> {
        self.armed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn disarm(&self) -> Option<Waker> {
        let mut armed = self.lock();
        self.rings_at.set(Moment::NEVER);
        armed.sleep.iter_mut().for_each(|sleep| sleep.set(None));
        armed.waker.take()
    }
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.disarm().into_iter().for_each(Waker::wake);
    }
}

impl Alarm {
    #[cold]
    pub(super) fn new() -> Self {
        let (runtime, rings_at) = (Handle::current(), AtomicMoment::never());
        Self {
            relay: Arc::new(Relay { rings_at, armed: Mutex::default() }),
            wakes: None,
            runtime: runtime.id(),
            is_multi_thread: runtime.runtime_flavor() != RuntimeFlavor::CurrentThread,
        }
    }

    /// Asking for the runtime writes to memory that its threads share. So the task that used this
    /// alarm last does not ask, if the runtime has threads of its own to ring it in any case.
    #[inline]
    pub(super) fn serves_this_runtime(&self, waker: &Waker) -> bool {
        (self.is_multi_thread && self.wakes == Address::of(waker))
            || self.runtime == Handle::current().id()
    }

    #[inline]
    pub(super) fn poll_until(&mut self, deadline: Moment, cx: &mut Context<'_>) -> Poll<()> {
        // Ringing early costs one extra poll, which is cheaper than moving it on every call.
        let is_armed = self.relay.rings_at.get() <= deadline
            && (self.wakes == Address::of(cx.waker()) || self.set_waker(Some(cx.waker())));
        if is_armed { Poll::Pending } else { self.arm(deadline, cx.waker()) }
    }

    /// Its call has ended. It stays armed for the next, unless this runtime's clock could be paused:
    /// a paused clock jumps to the next timer.
    #[inline]
    pub(super) fn rest(&mut self) {
        if CAN_PAUSE && !self.is_multi_thread {
            self.wakes = None;
            self.relay.disarm();
        }
    }

    #[inline]
    pub(super) fn wakes_another_than(&self, other: &Self) -> bool {
        self.wakes.is_some() && self.wakes != other.wakes
    }

    /// Changes whom it wakes, and says whether it is still armed.
    pub(super) fn set_waker(&mut self, waker: Option<&Waker>) -> bool {
        let mut waker = waker.cloned();
        // A clone may have another address than its original, and it is the clone that is kept.
        self.wakes = waker.as_ref().and_then(Address::of);
        let mut armed = self.relay.lock();
        let is_armed = !self.relay.rings_at.get().is_never();
        if is_armed {
            std::mem::swap(&mut armed.waker, &mut waker);
        }
        is_armed
    }

    #[cold]
    fn arm(&mut self, deadline: Moment, waker: &Waker) -> Poll<()> {
        if deadline.has_passed() {
            return Poll::Ready(());
        }
        if self.runtime != Handle::current().id() {
            *self = Self::new();
        }
        let mut waker = Some(waker.clone());
        self.wakes = waker.as_ref().and_then(Address::of);
        let mut armed = self.relay.lock();
        self.relay.rings_at.set(deadline);
        std::mem::swap(&mut armed.waker, &mut waker);
        let mut sleep = armed.sleep.take().unwrap_or_else(|| Box::pin(None));
        // Polling the sleep may ring it.
        drop(armed);
        sleep.set(Some(sleep_until(deadline.instant())));
        // Unconstrained, or a task that has spent its budget would leave the sleep unregistered.
        let mut polled = unconstrained(sleep.as_mut().as_pin_mut().expect("it was just set"));
        let poll = Pin::new(&mut polled).poll(&mut Context::from_waker(&self.relay.clone().into()));
        self.relay.lock().sleep = Some(sleep);
        if poll.is_ready() || self.relay.rings_at.get().is_never() {
            self.relay.disarm();
        }
        poll
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        // The sleep holds the relay that holds it.
        self.relay.disarm();
    }
}
