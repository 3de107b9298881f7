//! The body of a server's response.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::{Either, Full};
use pin_project::pin_project;

use super::{Respond, respond::log};
use crate::{
    BoxError, Error, attempt::Permit, http::ResponseBody, plumbing::opaque_debug,
    timeout::TimeoutGate,
};

/// A handler's body, under the caller's deadline.
pub(super) type Timed<B, P> = ResponseBody<B, P, Permit<TimeoutGate>>;

/// The handler's body, under the caller's deadline, or else the body of a failure.
#[pin_project]
pub struct ServerBody<B, P>(#[pin] Either<Timed<B, P>, Full<Bytes>>);

opaque_debug!(ServerBody<B, P>);

impl<B, P> ServerBody<B, P> {
    #[inline(always)]
    pub(super) fn passed(body: Timed<B, P>) -> Self {
        Self(Either::Left(body))
    }

    pub(super) fn own(bytes: Bytes) -> Self {
        Self(Either::Right(Full::new(bytes)))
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
        let frame = ready!(self.as_mut().project().0.poll_frame(cx));
        Poll::Ready(match (frame.map(|frame| frame.map_err(Error::new)), &self.0) {
            (Some(Err(error)), Either::Left(body)) => {
                log(&error);
                let last = body.protocol.trailers(&error).map(Frame::trailers).ok_or(error);
                self.set(Self::own(Bytes::new()));
                Some(last)
            }
            (frame, _) => frame,
        })
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
