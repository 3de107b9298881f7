//! A response body that carries a layer's hold.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;

use super::OverHttp;
use crate::{BoxError, Error, plumbing::opaque_debug, protocol::Hold};

/// A response's body, unchanged, together with what a layer or a policy holds until it ends.
#[pin_project]
pub struct ResponseBody<B, P, H> {
    /// `None` once it has run out of time.
    #[pin]
    inner: Option<B>,
    pub(crate) protocol: P,
    hold: Option<H>,
}

opaque_debug!(ResponseBody<B, P, H>);

impl<B, P, H> ResponseBody<B, P, H> {
    #[inline(always)]
    pub(super) fn new(inner: B, protocol: P, hold: Option<H>) -> Self {
        Self { inner: Some(inner), protocol, hold }
    }
}

#[inline]
fn end(
    hold: &mut Option<impl Hold>,
    protocol: &impl OverHttp,
    how: Result<Option<&HeaderMap>, &Error>,
) {
    if let Some(held) = hold {
        let (health, status) = protocol.judge_body(how);
        held.end(health, status, how.err());
    }
    *hold = None;
}

impl<B, P, H> Body for ResponseBody<B, P, H>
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
        let Some(mut inner) = this.inner.as_mut().as_pin_mut() else { return Poll::Ready(None) };
        let mut poll = |cx: &mut Context<'_>| {
            inner.as_mut().poll_frame(cx).map_err(|error| protocol.explain(Error::new(error)))
        };
        let Some(hold) = this.hold else { return poll(cx) };

        let frame = match ready!(hold.poll_body(cx, poll)) {
            Ok(frame) => frame,
            Err(timeout) => {
                hold.discard_body(|| this.inner.set(None));
                let timeout = protocol.explain(timeout);
                end(this.hold, protocol, Err(&timeout));
                return Poll::Ready(Some(Err(timeout)));
            }
        };
        match &frame {
            // hyper drops a finished body without polling it to the end, so look ahead.
            Some(Ok(frame)) if frame.is_data() && !inner.is_end_stream() => {}
            Some(Ok(frame)) => end(this.hold, protocol, Ok(frame.trailers_ref())),
            Some(Err(error)) => end(this.hold, protocol, Err(error)),
            None => end(this.hold, protocol, Ok(None)),
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().is_none_or(B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.as_ref().map_or_else(SizeHint::default, B::size_hint)
    }
}
