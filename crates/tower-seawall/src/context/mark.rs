//! The mark that says "someone below has already given up".

use std::{
    cell::Cell,
    mem::ManuallyDrop,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

thread_local! {
    static STATE: Cell<State> = const { Cell::new(State::Unwatched) };
    /// Every mark is swapped back out, so nothing is left here to drop. With no destructor to
    /// register, a swap is two moves.
    static FLAG: Cell<ManuallyDrop<Option<Arc<AtomicBool>>>> = const { Cell::new(ManuallyDrop::new(None)) };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(usize)]
enum State {
    /// No attempt or server request surrounds the call.
    #[default]
    Unwatched,
    Clear,
    Set,
    /// Tasks that the context was carried to hold it too, so its value is in the flag.
    Shared,
}

/// Owned by each attempt and each server request, and set by the calls made inside it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mark {
    state: State,
    flag: Option<Arc<AtomicBool>>,
}

impl Mark {
    pub(crate) const CLEAR: Self = Self { state: State::Clear, flag: None };

    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        self.state == State::Set || self.flag.as_ref().is_some_and(|flag| flag.load(Relaxed))
    }

    /// Runs `work` with this as the current mark.
    #[inline(always)]
    pub(crate) fn install<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let _scope = self.enter();
        work()
    }

    /// Makes this the current mark until the guard is dropped.
    #[inline(always)]
    pub(crate) fn enter(&mut self) -> impl Drop {
        struct SwapBack<'a>(&'a mut Mark);

        impl Drop for SwapBack<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.swap_with_current();
            }
        }

        self.swap_with_current();
        SwapBack(self)
    }

    /// Marks the attempt or server request around the current call.
    pub(crate) fn set_current() {
        match STATE.get() {
            State::Clear => STATE.set(State::Set),
            State::Shared => {
                Self::share_current().flag.iter().for_each(|flag| flag.store(true, Relaxed))
            }
            State::Unwatched | State::Set => {}
        }
    }

    /// A mark that sets the current one from another task.
    pub(crate) fn share_current() -> Self {
        let mut mark = Self::default();
        mark.swap_with_current();
        if let State::Clear | State::Set = mark.state {
            mark = Self { flag: Some(Arc::new(mark.is_set().into())), state: State::Shared };
        }
        let copy = mark.clone();
        mark.swap_with_current();
        copy
    }

    #[inline(always)]
    fn swap_with_current(&mut self) {
        self.state = STATE.replace(self.state);
        let outer = ManuallyDrop::into_inner(FLAG.replace(ManuallyDrop::new(self.flag.take())));
        self.flag = outer;
    }
}
