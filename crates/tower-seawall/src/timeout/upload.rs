//! Limits that start again while an upload makes progress.

#![cfg_attr(not(all(feature = "http", feature = "policy")), allow(dead_code, unreachable_pub))]

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use crate::plumbing::clock::{AtomicMoment, Moment, Span};

/// How far a streaming body has got, and what that does to the time limits.
///
/// Only the body writes to it. A reader that sees half of an update is a moment early, no more.
#[derive(Debug)]
pub struct Upload {
    restarts: Restarts,
    bytes: AtomicUsize,
    last_sent: AtomicMoment,
    /// The body has nothing to give, so it is the caller that is being waited for.
    is_starved: AtomicBool,
}

/// What each part that is sent starts again. A limit that is exact is `None`.
#[derive(Debug)]
pub(crate) struct Restarts {
    pub(crate) attempt: Option<Span>,
    pub(crate) total: Option<Span>,
    /// Past this many bytes the request cannot be repeated, and the attempt's limit is lifted.
    pub(crate) repeatable_bytes: usize,
    /// A start, from which each byte earns no more than this time.
    pub(crate) pace: Option<(Moment, Duration)>,
}

impl Upload {
    pub(crate) fn new(restarts: Restarts) -> Self {
        let (bytes, is_starved) = Default::default();
        Self { restarts, bytes, last_sent: AtomicMoment::never(), is_starved }
    }

    #[inline]
    pub(crate) fn note_sent(&self, bytes: usize) {
        self.bytes.store(self.bytes.load(Relaxed).saturating_add(bytes), Relaxed);
        self.last_sent.set(Moment::now());
    }

    #[inline]
    pub(crate) fn note_starved(&self, is_starved: bool) {
        self.is_starved.store(is_starved, Relaxed);
    }

    pub(super) fn is_waiting_for_the_caller(&self) -> bool {
        self.is_starved.load(Relaxed)
    }

    pub(super) fn extend_attempt(&self, deadline: Moment) -> Moment {
        let Restarts { attempt, repeatable_bytes, .. } = self.restarts;
        let is_lifted = attempt.is_some() && self.bytes.load(Relaxed) > repeatable_bytes;
        if is_lifted { Moment::NEVER } else { self.extend(deadline, attempt) }
    }

    pub(crate) fn extend_total(&self, deadline: Moment) -> Moment {
        self.extend(deadline, self.restarts.total)
    }

    /// One `limit` after the latest progress, if that is later than `deadline`.
    fn extend(&self, deadline: Moment, limit: Option<Span>) -> Moment {
        let last = self.last_sent.get();
        let Some(limit) = limit.filter(|_| !last.is_never()) else { return deadline };
        let earned = |(start, each): (Moment, Duration)| {
            start + each.saturating_mul(self.bytes.load(Relaxed).try_into().unwrap_or(u32::MAX))
        };
        let restart = self.restarts.pace.map_or(last, |pace| earned(pace).min(last));
        (restart + limit).max(deadline)
    }
}
