//! Where claims start in the index of due times.
//!
//! PostgreSQL keeps the entries of delivered requests until its next vacuum. In a long drain, every
//! claim would otherwise step over all of them.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::Instant;

/// The longest that a request which becomes ready behind the cursor is passed over.
const LIFETIME: Duration = Duration::from_millis(250);

/// The earliest due time of a ready request, and when that was read.
#[derive(Default)]
pub(super) struct Cursor(Mutex<Option<(i64, Instant)>>);

impl Cursor {
    /// `None` once it is too old to use.
    pub(super) fn get(&self) -> Option<i64> {
        self.lock().filter(|(_, read)| read.elapsed() < LIFETIME).map(|(due, _)| due)
    }

    pub(super) fn set(&self, due: i64) {
        *self.lock() = Some((due, Instant::now()));
    }

    /// Goes back to the start, for the rest of its lifetime.
    pub(super) fn rewind(&self) {
        if let Some((due, _)) = &mut *self.lock() {
            *due = 0;
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<(i64, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
