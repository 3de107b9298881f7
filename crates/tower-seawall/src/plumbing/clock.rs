//! One reading of the clock for all the layers of a policy. It is the dearest part of a call.

use std::cell::Cell;

use tokio::time::Instant;

thread_local!(static LENT: Cell<Option<Instant>> = const { Cell::new(None) });

/// Offers `now` to the first timeout that `start` calls.
#[cfg(feature = "policy")]
#[inline]
pub(crate) fn lend<T>(now: Instant, start: impl FnOnce() -> T) -> T {
    struct Withdraw;

    impl Drop for Withdraw {
        #[inline]
        fn drop(&mut self) {
            LENT.set(None);
        }
    }

    LENT.set(Some(now));
    let _withdraw = Withdraw;
    start()
}

/// The time, leaving a lent reading for the timeout further in.
#[cfg(feature = "policy")]
#[inline]
pub(crate) fn peek() -> Instant {
    LENT.get().unwrap_or_else(Instant::now)
}

/// The time. A lent reading is taken away, since the user's service runs next and may take any time.
#[inline]
pub(crate) fn take() -> Instant {
    LENT.take().unwrap_or_else(Instant::now)
}
