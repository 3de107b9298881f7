//! A response body that carries a layer's hold.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use pin_project::pin_project;

use super::{HttpResponse, Wire};
use crate::{BoxError, Error, Health, plumbing::opaque_debug, protocol::Hold};

/// A response's body, unchanged, together with what one layer holds until it ends.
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

/// What is left of `hold` after the head. Unless the outcome `is_open`, it is settled now, so that a
/// failure's body holds nothing back.
#[inline(always)]
pub(crate) fn hold_from_head<H: Hold>(
    hold: H,
    protocol: &impl Wire,
    response: &impl HttpResponse,
    is_open: bool,
    judge: impl FnOnce() -> Health,
) -> Option<H> {
    let mut hold = if is_open && hold.outlasts_head() { Some(hold) } else { hold.settle(judge) };
    if hold.is_some() && response.has_ended() {
        end(&mut hold, protocol, Ok(None));
    }
    hold
}

#[inline]
fn end<H: Hold>(
    hold: &mut Option<H>,
    protocol: &impl Wire,
    how: Result<Option<&HeaderMap>, &Error>,
) {
    if let Some(mut hold) = hold.take() {
        if let Ok(Some(trailers)) = how {
            hold.note_trailers(trailers);
        }
        hold.settle(|| protocol.judge_body(how));
    }
}

impl<B, P, H> Body for ResponseBody<B, P, H>
where
    B: Body<Error: Into<BoxError> + 'static>,
    P: Wire,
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
                this.hold.take().expect("it was just polled").discard_body(|| this.inner.set(None));
                return Poll::Ready(Some(Err(protocol.explain(timeout))));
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
