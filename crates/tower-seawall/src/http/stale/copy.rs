//! Copies a body as its caller reads it, so that keeping it delays nothing.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;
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

/// A body, and the copies being made of it: one for each stale rung.
#[pin_project]
pub(crate) struct Copied<B> {
    #[pin]
    pub(crate) body: B,
    drafts: Vec<Draft>,
}

impl<B> From<B> for Copied<B> {
    fn from(body: B) -> Self {
        Self { body, drafts: Vec::new() }
    }
}

impl<B> Copied<B> {
    /// Starts a copy of a body that has at least `length` bytes, or that has already ended.
    pub(crate) fn start(&mut self, draft: Draft, length: u64, has_ended: bool) {
        if has_ended {
            draft.keep();
        } else if draft.has_room_for(length) {
            self.drafts.push(draft);
        }
    }
}

impl<B: Body<Data = Bytes>> Body for Copied<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let mut this = self.project();
        let next = ready!(this.body.as_mut().poll_frame(cx));
        if this.drafts.is_empty() {
            return Poll::Ready(next);
        }
        match next.as_ref().map(|frame| frame.as_ref().ok().and_then(Frame::data_ref)) {
            Some(Some(data)) => {
                this.drafts.retain(|draft| draft.has_room_for(data.len() as u64));
                this.drafts.iter_mut().for_each(|draft| draft.body.extend_from_slice(data));
            }
            // An error, or trailers, which may report one.
            Some(None) => this.drafts.clear(),
            None => {}
        }
        // hyper drops a finished body without polling it to the end, so look ahead.
        if next.is_none() || this.body.is_end_stream() {
            this.drafts.drain(..).for_each(Draft::keep);
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
