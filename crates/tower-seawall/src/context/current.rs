//! The one thread-local that holds the context of the call that is running.

use std::{
    cell::Cell,
    mem::ManuallyDrop,
    sync::{
        Arc,
        atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed},
    },
};

use crate::clock::Moment;

/// Whatever is installed here is swapped back out, so it needs no destructor, and a field costs one
/// move to read or write.
pub(super) struct Current {
    pub(super) head: Cell<Moment>,
    pub(super) whole: Cell<Moment>,
    pub(super) remote: Cell<Moment>,
    pub(super) began: Cell<Moment>,
    pub(super) signals: Cell<u64>,
    pub(super) shared_signals: Cell<ManuallyDrop<Option<Arc<AtomicU8>>>>,
    #[cfg(feature = "balance")]
    pub(super) replica: Cell<ManuallyDrop<Option<super::replicas::AnyReplica>>>,
    progress: Cell<Progress>,
    is_superseded: Cell<bool>,
    resends: Cell<u32>,
    until_sample: Cell<usize>,
    thread: Cell<usize>,
}

thread_local! {
    pub(super) static CURRENT: Current = const {
        Current {
            head: Cell::new(Moment::NEVER),
            whole: Cell::new(Moment::NEVER),
            remote: Cell::new(Moment::NEVER),
            began: Cell::new(Moment::NEVER),
            signals: Cell::new(0),
            shared_signals: Cell::new(ManuallyDrop::new(None)),
            #[cfg(feature = "balance")]
            replica: Cell::new(ManuallyDrop::new(None)),
            progress: Cell::new(Progress::Sent),
            is_superseded: Cell::new(false),
            resends: Cell::new(0),
            until_sample: Cell::new(0),
            thread: Cell::new(0),
        }
    };
}

/// How far an attempt has got. It is a whole word, since copying a narrower field stalls the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(usize)]
pub(crate) enum Progress {
    /// One of our layers is holding it back, or has refused it.
    Queued,
    /// It is waiting for the service's readiness.
    Unready,
    Sent,
    /// The service's code is running. An attempt that is dropped now has panicked.
    InService,
    InBody,
    /// Its deadline passed while the body's last frame was being read.
    Overdue,
}

impl Progress {
    /// Tells the layer outside, which reads it once our `call` or `poll` has returned. That is how
    /// separate layers agree on when an attempt was sent.
    #[inline]
    pub(crate) fn report(self) {
        CURRENT.with(|current| current.progress.set(self));
    }

    #[inline]
    pub(crate) fn reported() -> Self {
        CURRENT.with(|current| current.progress.get())
    }
}

/// Runs `discard`, which drops attempts that another has made needless. They count against nothing.
pub(crate) fn supersede(discard: impl FnOnce()) {
    struct Restore(bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.with(|current| current.is_superseded.set(self.0));
        }
    }

    let _restore = Restore(CURRENT.with(|current| current.is_superseded.replace(true)));
    discard();
}

pub(crate) fn is_superseded() -> bool {
    CURRENT.with(|current| current.is_superseded.get())
}

/// How many attempts of the current call came before this one.
pub(crate) fn resends() -> u32 {
    CURRENT.with(|current| current.resends.get())
}

/// Counts `earlier` more attempts, until the guard is dropped.
pub(crate) fn add_resends(earlier: u32) -> impl Drop {
    struct Restore(u32);

    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.with(|current| current.resends.set(self.0));
        }
    }

    Restore(CURRENT.with(|current| current.resends.replace(resends().saturating_add(earlier))))
}

/// Whether to time this attempt. The period is a prime, so that layers which ask in turn all get some.
#[inline]
pub(crate) fn is_sampled() -> bool {
    const PERIOD: usize = 251;
    CURRENT.with(|current| {
        let left = current.until_sample.get();
        current.until_sample.set(if left == 0 { PERIOD - 1 } else { left - 1 });
        left == 0
    })
}

pub(crate) fn restart_sampling() {
    CURRENT.with(|current| current.until_sample.set(0));
}

/// A number for this thread, from 1.
#[inline]
pub(crate) fn thread_number() -> usize {
    #[cold]
    fn assign() -> usize {
        static THREADS: AtomicUsize = AtomicUsize::new(1);
        let number = THREADS.fetch_add(1, Relaxed);
        CURRENT.with(|current| current.thread.set(number));
        number
    }
    Some(CURRENT.with(|current| current.thread.get())).filter(|it| *it != 0).unwrap_or_else(assign)
}
