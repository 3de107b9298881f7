//! The streaks, shared between threads.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    fingerprint::Fingerprints,
    streaks::{Settings, Streaks},
};
use crate::{
    Error,
    event::Reporter,
    plumbing::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
        lock,
    },
};

#[derive(Debug)]
pub(super) struct Memory {
    /// Spares a healthy call the lock. It is written only under the lock.
    is_empty: AtomicBool,
    streaks: Mutex<Streaks>,
    pub(super) fingerprints: Fingerprints,
    pub(super) settings: Settings,
    pub(super) reporter: Reporter,
}

impl Memory {
    pub(super) fn new(settings: Settings, reporter: Reporter) -> Self {
        Self {
            is_empty: AtomicBool::new(true),
            streaks: Mutex::new(Streaks::new(settings)),
            fingerprints: Fingerprints::default(),
            settings,
            reporter,
        }
    }

    #[inline]
    pub(super) fn admit(&self, call: u64) -> Result<(), Error> {
        if self.is_empty.load(Relaxed) {
            return Ok(());
        }
        let Some(refusal) = lock(&self.streaks).refusal(call, Instant::now()) else {
            return Ok(());
        };
        Err(self.reporter.reject(refusal))
    }

    #[inline]
    pub(super) fn succeed(&self, call: u64) {
        if !self.is_empty.load(Relaxed) {
            self.change(|streaks| streaks.succeed(call));
        }
    }

    pub(super) fn fail(&self, call: u64, error: u64, name: Option<Arc<str>>) {
        self.change(|streaks| streaks.fail(call, error, name, Instant::now()));
    }

    fn change(&self, change: impl FnOnce(&mut Streaks)) {
        let mut streaks = lock(&self.streaks);
        change(&mut streaks);
        self.is_empty.store(streaks.len() == 0, Relaxed);
    }
}
