//! A response body that carries a layer's hold.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;

use super::{OverHttp, read::Watched};
use crate::{
    BoxError, Error,
    plumbing::{PooledBox, opaque_debug},
    protocol::Hold,
};

/// A response's body, unchanged, together with what a layer or a policy holds until it ends.
/// `D` is the data of `B`.
#[pin_project]
pub struct ResponseBody<B, P, H: 'static, D = Bytes> {
    #[pin]
    inner: Inner<B, D>,
    pub(crate) protocol: P,
    /// Boxed, since a response is moved many times.
    hold: Option<PooledBox<H>>,
}

#[pin_project(project = Projection)]
enum Inner<B, D> {
    Plain(#[pin] B),
    /// A policy has read its start.
    Watched(Box<Watched<B, D>>),
    OutOfTime,
}

opaque_debug!(ResponseBody<B, P, H, D> where H: 'static);

impl<B, P, H: 'static, D> ResponseBody<B, P, H, D> {
    #[inline(always)]
    pub(super) fn new(inner: B, protocol: P, hold: Option<H>) -> Self {
        Self { inner: Inner::Plain(inner), protocol, hold: hold.map(PooledBox::new) }
    }

    pub(super) fn watched(inner: Watched<B, D>, protocol: P, hold: Option<H>) -> Self
    where
        B: Body<Data = D>,
        P: OverHttp,
        H: Hold,
    {
        let mut hold = hold.map(PooledBox::new);
        // The dependency's work is done, however late the caller reads it.
        if inner.has_all_come() {
            end(&mut hold, &protocol, Ok(None));
        }
        Self { inner: Inner::Watched(inner.into()), protocol, hold }
    }
}

#[inline]
fn end(
    hold: &mut Option<PooledBox<impl Hold>>,
    protocol: &impl OverHttp,
    how: Result<Option<&HeaderMap>, &Error>,
) {
    if let Some(held) = hold {
        let (health, status) = protocol.judge_body(how);
        held.end(health, status, how.err());
    }
    *hold = None;
}

impl<B, P, H> Body for ResponseBody<B, P, H, B::Data>
where
    B: Body<Error: Into<BoxError> + 'static>,
    P: OverHttp,
    H: Hold,
{
    type Data = B::Data;
    type Error = Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, Error>>> {
        let mut this = self.project();
        let protocol = &*this.protocol;
        let mut poll = |cx: &mut Context<'_>| {
            let frame = match this.inner.as_mut().project() {
                Projection::Plain(body) => body.poll_frame(cx).map_err(Error::new),
                Projection::Watched(body) => body.poll_frame(cx),
                Projection::OutOfTime => Poll::Ready(None),
            };
            frame.map_err(|error| protocol.explain(error))
        };
        let Some(hold) = this.hold else { return poll(cx) };

        let frame = match ready!(hold.poll_body(cx, poll)) {
            Ok(frame) => frame,
            Err(timeout) => {
                hold.discard_body(|| this.inner.set(Inner::OutOfTime));
                let timeout = protocol.explain(timeout);
                end(this.hold, protocol, Err(&timeout));
                return Poll::Ready(Some(Err(timeout)));
            }
        };
        // At once, since a caller who sees the error reads no further.
        if let Inner::Watched(body) = &*this.inner
            && let Some(failure) = body.failure()
        {
            hold.end(failure.verdict.health, Some(failure.status), None);
            *this.hold = None;
        }
        match &frame {
            // hyper drops a finished body without polling it to the end, so look ahead.
            Some(Ok(frame)) if frame.is_data() && !this.inner.is_end_stream() => {}
            Some(Ok(frame)) => end(this.hold, protocol, Ok(frame.trailers_ref())),
            Some(Err(error)) => end(this.hold, protocol, Err(error)),
            None => end(this.hold, protocol, Ok(None)),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        match &self.inner {
            Inner::Plain(body) => body.size_hint(),
            Inner::Watched(body) => body.size_hint(),
            Inner::OutOfTime => SizeHint::default(),
        }
    }
}

impl<B: Body> Inner<B, B::Data> {
    #[inline]
    fn is_end_stream(&self) -> bool {
        match self {
            Self::Plain(body) => body.is_end_stream(),
            Self::Watched(body) => body.is_end_stream(),
            Self::OutOfTime => true,
        }
    }
}
