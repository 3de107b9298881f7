//! The body of a server's response.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;
use pin_project::pin_project;

use super::{Respond, respond::log};
use crate::{
    BoxError, Error, attempt::Permit, http::ResponseBody, plumbing::opaque_debug,
    timeout::TimeoutGate,
};

/// The handler's body, under the caller's deadline, or else the body of a failure.
#[pin_project]
pub struct ServerBody<B, P>(#[pin] Kind<B, P>);

opaque_debug!(ServerBody<B, P>);

#[pin_project(project = Projection)]
enum Kind<B, P> {
    Passed(#[pin] ResponseBody<B, P, Permit<TimeoutGate>>),
    Own(#[pin] Full<Bytes>),
}

impl<B, P> ServerBody<B, P> {
    #[inline(always)]
    pub(super) fn passed(body: ResponseBody<B, P, Permit<TimeoutGate>>) -> Self {
        Self(Kind::Passed(body))
    }

    pub(super) fn own(bytes: Bytes) -> Self {
        Self(Kind::Own(Full::new(bytes)))
    }
}

impl<B, P> Body for ServerBody<B, P>
where
    B: Body<Data = Bytes, Error: Into<BoxError> + 'static>,
    P: Respond,
{
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let mut body = match self.as_mut().project().0.project() {
            Projection::Passed(body) => body,
            Projection::Own(body) => return body.poll_frame(cx).map_err(|never| match never {}),
        };
        Poll::Ready(match ready!(body.as_mut().poll_frame(cx)) {
            Some(Err(error)) => {
                log(&error);
                let last = body.protocol.trailers(&error).map(Frame::trailers).ok_or(error);
                self.set(Self::own(Bytes::new()));
                Some(last)
            }
            frame => frame,
        })
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Kind::Passed(body) => body.is_end_stream(),
            Kind::Own(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Passed(body) => body.size_hint(),
            Kind::Own(body) => body.size_hint(),
        }
    }
}
