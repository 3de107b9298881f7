//! Dropping an attempt through no fault of the dependency.

use std::cell::Cell;

thread_local!(static EXCUSED: Cell<bool> = const { Cell::new(false) });

/// Runs `discard`, so that the attempts that it drops count against nothing, however slow they were.
pub(crate) fn excused(discard: impl FnOnce()) {
    struct Restore(bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            EXCUSED.set(self.0);
        }
    }

    let _restore = Restore(EXCUSED.replace(true));
    discard();
}

pub(crate) fn is_excused() -> bool {
    EXCUSED.get()
}
