//! A request body that reports its progress.

use std::{
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use crate::protocol::Upload;

/// A client asks for the next frame once it has sent the last, so frames must be small to show
/// progress.
const SLICE: usize = 64 * 1024;

/// Replaces `body` with one that reports its progress, unless it is empty.
pub(super) fn watch<B: Body + Default>(
    body: &mut B,
    upload: impl FnOnce() -> Arc<Upload>,
    rebuild: impl FnOnce(Watched<B>) -> B,
) {
    if !body.is_end_stream() {
        *body = rebuild(Watched { inner: mem::take(body), rest: Bytes::new(), upload: upload() });
    }
}

pub(super) struct Watched<B> {
    inner: B,
    rest: Bytes,
    upload: Arc<Upload>,
}

impl<B: Body<Data = Bytes> + Unpin> Body for Watched<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        if self.rest.is_empty() {
            let next = Pin::new(&mut self.inner).poll_frame(cx);
            self.upload.note_starved(next.is_pending());
            match ready!(next?).map(Frame::into_data) {
                Some(Ok(data)) => self.rest = data,
                end => return Poll::Ready(end.and_then(Result::err).map(Ok)),
            }
        }
        let length = self.rest.len().min(SLICE);
        self.upload.note_sent(length);
        Poll::Ready(Some(Ok(Frame::data(self.rest.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint() + SizeHint::with_exact(self.rest.len() as u64)
    }
}
