//! Tells one slow call from a dependency that has stopped answering.

use crate::plumbing::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Calls are numbered as they begin, from 1.
#[derive(Debug, Default)]
pub(crate) struct Traffic {
    latest: AtomicU64,
    latest_answered: AtomicU64,
    hedge_is_unanswered: AtomicBool,
}

impl Traffic {
    pub(crate) fn begin(&self) -> u64 {
        self.latest.fetch_add(1, Relaxed) + 1
    }

    pub(crate) fn answered(&self, call: u64) {
        self.latest_answered.fetch_max(call, Relaxed);
        self.hedge_is_unanswered.store(false, Relaxed);
    }

    /// Whether there is reason to think that another attempt at `call` would be answered.
    pub(crate) fn is_worth_hedging(&self, call: u64) -> bool {
        self.latest_answered.load(Relaxed) > call
            || (self.latest.load(Relaxed) == call && !self.hedge_is_unanswered.swap(true, Relaxed))
    }
}
