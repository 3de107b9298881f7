//! Limits that start again while an upload makes progress.

#![cfg_attr(not(all(feature = "http", feature = "policy")), allow(dead_code, unreachable_pub))]

use std::sync::Arc;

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

/// When a part of a body was last sent, and how many bytes have been.
#[derive(Debug, Default)]
pub struct Progress(Mutex<Option<(Moment, usize)>>);

impl Progress {
    pub(crate) fn note(&self, bytes: usize) {
        let (now, mut progress) = (Moment::now(), lock(&self.0));
        *progress = Some((now, progress.map_or(0, |(_, sent)| sent).saturating_add(bytes)));
    }
}

#[derive(Debug)]
pub(crate) struct Restart {
    pub(crate) progress: Arc<Progress>,
    pub(crate) limit: Span,
    /// Past this many bytes the request cannot be repeated, and the limit is lifted.
    pub(crate) lifted_past: usize,
}

impl Restart {
    /// Moves `deadline` to one limit after the latest progress.
    pub(crate) fn extend(&self, deadline: &mut Moment) {
        if let Some((last, sent)) = *lock(&self.progress.0) {
            *deadline = if sent > self.lifted_past {
                Moment::NEVER
            } else {
                (last + self.limit).max(*deadline)
            };
        }
    }
}
