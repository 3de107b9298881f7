//! A request body that reports its progress.

use std::{
    mem,
    pin::Pin,
    sync::{Arc, Mutex, PoisonError},
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use crate::{
    plumbing::lock,
    timeout::{Progress, Upload},
};

/// A client asks for the next frame once it has sent the last, so frames must be small to show
/// progress.
const SLICE: usize = 64 * 1024;

/// Replaces `body` with one that reports its progress, unless it is empty.
pub(super) fn watch<B: Body + Default>(
    body: &mut B,
    rebuild: impl FnOnce(Watched<B>) -> B,
) -> Upload {
    if body.is_end_stream() {
        return Upload::InMemory(0);
    }
    let progress = Arc::<Progress>::default();
    *body = rebuild(Watched {
        inner: Mutex::new(mem::take(body)),
        rest: Bytes::new(),
        progress: progress.clone(),
    });
    Upload::Streaming(progress)
}

pub(super) struct Watched<B> {
    /// Never contended. It makes the body `Sync`, as some of the types that box it require.
    inner: Mutex<B>,
    rest: Bytes,
    progress: Arc<Progress>,
}

impl<B: Body<Data = Bytes> + Unpin> Body for Watched<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        if self.rest.is_empty() {
            let inner = self.inner.get_mut().unwrap_or_else(PoisonError::into_inner);
            let next = Pin::new(inner).poll_frame(cx);
            self.progress.note_starved(next.is_pending());
            match ready!(next?).map(Frame::into_data) {
                Some(Ok(data)) => self.rest = data,
                end => return Poll::Ready(end.and_then(Result::err).map(Ok)),
            }
        }
        let length = self.rest.len().min(SLICE);
        self.progress.note(length);
        Poll::Ready(Some(Ok(Frame::data(self.rest.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && lock(&self.inner).is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        lock(&self.inner).size_hint() + SizeHint::with_exact(self.rest.len() as u64)
    }
}
