//! The mark that says "someone below has already given up".

use std::{
    cell::Cell,
    mem::{self, ManuallyDrop},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

thread_local! {
    // Outside every scope this is `Unwatched`, so there is nothing to drop when the thread exits,
    // and a thread-local without a destructor is faster to reach.
    static CURRENT: Cell<ManuallyDrop<Mark>> = const { Cell::new(ManuallyDrop::new(Mark::Unwatched)) };
}

/// Owned by each attempt and each server request, and set by the calls made inside it.
#[derive(Clone, Debug, Default)]
pub(crate) enum Mark {
    /// No attempt or server request surrounds the call.
    #[default]
    Unwatched,
    Own(bool),
    /// Also held by tasks that the context was carried to.
    Shared(Arc<AtomicBool>),
}

impl Mark {
    pub(crate) const CLEAR: Self = Self::Own(false);

    pub(crate) fn is_set(&self) -> bool {
        match self {
            Self::Unwatched => false,
            Self::Own(set) => *set,
            Self::Shared(set) => set.load(Relaxed),
        }
    }

    /// Runs `work` with this as the current mark.
    #[inline]
    pub(crate) fn install<T>(&mut self, work: impl FnOnce() -> T) -> T {
        struct SwapBack<'a>(&'a mut Mark);

        impl Drop for SwapBack<'_> {
            #[inline]
            fn drop(&mut self) {
                self.0.swap_with_current();
            }
        }

        self.swap_with_current();
        let _swap_back = SwapBack(self);
        work()
    }

    /// Sets or clears the mark of the attempt or server request around the current call.
    pub(crate) fn set_current(gave_up: bool) {
        Self::edit_current(|mark| match mark {
            Self::Unwatched => {}
            Self::Own(set) => *set = gave_up,
            Self::Shared(set) => set.store(gave_up, Relaxed),
        });
    }

    /// A mark that sets the current one from another task.
    pub(crate) fn share_current() -> Self {
        Self::edit_current(|mark| {
            if let Self::Own(set) = *mark {
                *mark = Self::Shared(Arc::new(AtomicBool::new(set)));
            }
            mark.clone()
        })
    }

    fn edit_current<T>(edit: impl FnOnce(&mut Self) -> T) -> T {
        let mut mark = Self::Unwatched;
        mark.swap_with_current();
        let result = edit(&mut mark);
        mark.swap_with_current();
        result
    }

    #[inline]
    fn swap_with_current(&mut self) {
        let current = CURRENT.replace(ManuallyDrop::new(mem::take(self)));
        mem::forget(mem::replace(self, ManuallyDrop::into_inner(current)));
    }
}
