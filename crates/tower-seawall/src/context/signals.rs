//! What the calls inside an attempt tell whoever might repeat it.

use std::{
    mem::{self, ManuallyDrop},
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering::Relaxed},
    },
};

use super::current::CURRENT;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Signal {
    /// Retries were used up, or a breaker is open.
    GaveUp = 1,
    /// A route says that the request must not be sent twice.
    NotIdempotent = 2,
}

/// Set in all that someone will read, so that none is shared for nothing.
const HAS_OWNER: usize = 4;
const IS_SHARED: usize = 8;
const IS_ASKING_AGAIN: usize = 16;
const PASSES_OUTWARD: usize = HAS_OWNER | Signal::NotIdempotent as usize;

impl Signal {
    /// Tells the attempt or server request around the current call.
    #[inline]
    pub(crate) fn raise(self) {
        CURRENT.with(|current| {
            current.signals.set(current.signals.get() | self as usize);
            let shared = current.shared_signals.take();
            if let Some(shared) = &*shared {
                shared.fetch_or(self as u8, Relaxed);
            }
            current.shared_signals.set(shared);
        });
    }
}

/// Owned by each retry, hedge, fallback and server request, and raised by the calls made inside it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Signals {
    local: usize,
    /// Raised by the tasks that the context was carried to.
    shared: Option<Arc<AtomicU8>>,
}

impl Signals {
    pub(crate) const NONE: Self = Self { local: HAS_OWNER, shared: None };

    /// Marks the attempt of a call that is waiting for a breaker, which has refused it before.
    pub(crate) fn set_asking_again(&mut self, is_asking: bool) {
        self.local = self.local & !IS_ASKING_AGAIN | if is_asking { IS_ASKING_AGAIN } else { 0 };
    }

    pub(crate) fn is_asking_again() -> bool {
        CURRENT.with(|current| current.signals.get() & IS_ASKING_AGAIN != 0)
    }

    #[inline]
    pub(crate) fn has(&self, signal: Signal) -> bool {
        let shared = self.shared.as_ref().map_or(0, |shared| shared.load(Relaxed));
        (self.local | usize::from(shared)) & signal as usize != 0
    }

    /// Makes these the current ones until the guard is dropped.
    #[inline]
    pub(crate) fn enter(&mut self) -> impl Drop {
        struct SwapBack<'a>(&'a mut Signals);

        impl Drop for SwapBack<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.swap();
                // Their owner decides whether giving up passes outward. This always does.
                if self.0.local & PASSES_OUTWARD == PASSES_OUTWARD {
                    Signal::NotIdempotent.raise();
                }
            }
        }

        self.swap();
        SwapBack(self)
    }

    /// Signals that raise the current ones from another task.
    pub(crate) fn share_current() -> Self {
        let mut current = Self::default();
        current.swap();
        if current.local & HAS_OWNER != 0 {
            current.local |= IS_SHARED;
            current.shared.get_or_insert_default();
        }
        let copy =
            Self { local: current.local & (HAS_OWNER | IS_SHARED), shared: current.shared.clone() };
        current.swap();
        copy
    }

    #[inline]
    fn swap(&mut self) {
        CURRENT.with(|current| {
            let outer = current.signals.replace(self.local);
            if (mem::replace(&mut self.local, outer) | outer) & IS_SHARED != 0 {
                let outer = current.shared_signals.replace(ManuallyDrop::new(self.shared.take()));
                // An assignment would drop the `None` in place. See `ByValue`.
                mem::forget(mem::replace(&mut self.shared, ManuallyDrop::into_inner(outer)));
            }
        });
    }
}
