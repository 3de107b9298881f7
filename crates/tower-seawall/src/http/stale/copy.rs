//! Copies a body as its caller reads it, so that keeping it delays nothing.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame};
use tokio::time::Instant;

use super::{Lookup, Stored};
use crate::{
    fallback::stale::{Scope, Store},
    plumbing::opaque_debug,
};

/// A response that is kept if its body ends. Dropping it keeps nothing.
pub struct Draft {
    lookup: Lookup,
    own: Scope,
    stored: Stored,
    body: Vec<u8>,
    received: Instant,
    store: Store,
}

opaque_debug!(Draft);

impl Draft {
    pub(super) fn new(lookup: Lookup, own: Scope, stored: Stored, store: Store) -> Self {
        Self { lookup, own, stored, body: Vec::new(), received: Instant::now(), store }
    }

    /// Whether the body can take `more` bytes. If not, the answer that is kept has been overtaken.
    fn has_room_for(&self, more: u64) -> bool {
        let has_room = more <= (self.store.bounds.max_body - self.body.len()) as u64;
        if !has_room {
            self.store.scopes.invalidate(self.own);
        }
        has_room
    }

    fn keep(self) {
        let stored = Stored { body: self.body.into_boxed_slice().into(), ..self.stored };
        self.lookup.keep(stored, self.received, &self.store);
    }
}

/// The copies being made of one body, one for each stale rung.
#[derive(Default)]
pub(crate) struct Copies(Vec<Draft>);

impl Copies {
    /// Starts a copy of a body that has at least `length` bytes, or that has already ended.
    pub(super) fn start(&mut self, draft: Draft, length: u64, has_ended: bool) {
        if has_ended {
            draft.keep();
        } else if draft.has_room_for(length) {
            self.0.push(draft);
        }
    }

    /// Polls `body`, and copies what it gives.
    #[inline]
    pub(crate) fn poll<B: Body<Data = Bytes>>(
        &mut self,
        mut body: Pin<&mut B>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let next = ready!(body.as_mut().poll_frame(cx));
        if self.0.is_empty() {
            return Poll::Ready(next);
        }
        match next.as_ref().map(|frame| frame.as_ref().ok().and_then(Frame::data_ref)) {
            Some(Some(data)) => {
                self.0.retain(|draft| draft.has_room_for(data.len() as u64));
                self.0.iter_mut().for_each(|draft| draft.body.extend_from_slice(data));
            }
            // An error, or trailers, which may report one.
            Some(None) => self.0.clear(),
            None => {}
        }
        // hyper drops a finished body without polling it to the end, so look ahead.
        if next.is_none() || body.is_end_stream() {
            self.0.drain(..).for_each(Draft::keep);
        }
        Poll::Ready(next)
    }
}
