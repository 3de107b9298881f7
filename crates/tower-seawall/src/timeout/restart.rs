//! Limits that start again while an upload makes progress.

#![cfg_attr(not(all(feature = "http", feature = "policy")), allow(dead_code, unreachable_pub))]

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::plumbing::{Mutex, after, lock};

/// What is known of a request's body.
#[derive(Debug)]
pub enum Upload {
    /// This many bytes, whose progress cannot be seen.
    InMemory(usize),
    /// A stream, which reports its progress here.
    Streaming(Arc<Progress>),
}

/// When a part of a body was last sent, and how many bytes have been.
#[derive(Debug, Default)]
pub struct Progress(Mutex<Option<(Instant, usize)>>);

impl Progress {
    pub(crate) fn note(&self, bytes: usize) {
        let (now, mut progress) = (Instant::now(), lock(&self.0));
        *progress = Some((now, progress.map_or(0, |(_, sent)| sent).saturating_add(bytes)));
    }
}

#[derive(Debug)]
pub(crate) struct Restart {
    pub(crate) progress: Arc<Progress>,
    pub(crate) limit: Duration,
    /// Past this many bytes the request cannot be repeated, and the limit is lifted.
    pub(crate) lifted_past: usize,
}

impl Restart {
    /// Moves `deadline` to one limit after the latest progress.
    pub(crate) fn extend(&self, deadline: &mut Option<Instant>) {
        if let Some((last, sent)) = *lock(&self.progress.0) {
            *deadline = deadline
                .filter(|_| sent <= self.lifted_past)
                .map(|at| at.max(after(last, self.limit)));
        }
    }
}
