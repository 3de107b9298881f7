//! Limits that start again while an upload makes progress.

#![cfg_attr(not(all(feature = "http", feature = "policy")), allow(dead_code, unreachable_pub))]

use std::{sync::Arc, time::Duration};

use crate::plumbing::{
    Mutex,
    clock::{Moment, Span},
    lock,
};

/// What is known of a request's body.
#[derive(Debug)]
pub enum Upload {
    /// This many bytes, whose progress cannot be seen.
    InMemory(usize),
    /// A stream, which reports its progress here.
    Streaming(Arc<Progress>),
}

/// How far a streaming body has got.
#[derive(Debug, Default)]
pub struct Progress(Mutex<Sent>);

#[derive(Clone, Copy, Debug, Default)]
struct Sent {
    bytes: usize,
    last: Option<Moment>,
    /// The body has nothing to give, so it is the caller that is being waited for.
    is_starved: bool,
}

impl Progress {
    pub(crate) fn note(&self, bytes: usize) {
        let (now, mut sent) = (Moment::now(), lock(&self.0));
        *sent =
            Sent { bytes: sent.bytes.saturating_add(bytes), last: Some(now), is_starved: false };
    }

    pub(crate) fn note_starved(&self, is_starved: bool) {
        lock(&self.0).is_starved = is_starved;
    }
}

/// How one time limit treats a streaming body.
#[derive(Debug)]
pub(crate) struct Restart {
    pub(crate) progress: Arc<Progress>,
    /// What each part that is sent restarts. It is `None` for a limit that is exact.
    pub(crate) limit: Option<Span>,
    /// Past this many bytes the request cannot be repeated, and the limit is lifted.
    pub(crate) lifted_past: usize,
    /// A start, from which each byte earns no more than this time.
    pub(crate) pace: Option<(Moment, Duration)>,
}

impl Restart {
    /// Moves `deadline` to one limit after the latest progress.
    pub(crate) fn extend(&self, deadline: &mut Moment) {
        let Sent { bytes, last, .. } = *lock(&self.progress.0);
        let (Some(last), Some(limit)) = (last, self.limit) else { return };
        let earned = |(start, each): (Moment, Duration)| {
            start + each.saturating_mul(bytes.try_into().unwrap_or(u32::MAX))
        };
        let restart = self.pace.map_or(last, |pace| earned(pace).min(last));
        *deadline =
            if bytes > self.lifted_past { Moment::NEVER } else { (restart + limit).max(*deadline) };
    }

    pub(super) fn is_waiting_for_the_caller(&self) -> bool {
        lock(&self.progress.0).is_starved
    }
}
