//! One response type for the primary and its rungs, whose bodies differ.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use pin_project::pin_project;

#[cfg(feature = "stale")]
use super::stale::Copies;
use super::{HttpResponse, OverHttp, ResponseHead, digits};
use crate::{
    BoxError, Error, Verdict,
    attempt::judge,
    fallback::{Degrade, Degraded, StandIn},
    plumbing::opaque_debug,
    protocol::{Classify, Target},
};

/// The body of a fallback's response: the primary's, unchanged, or else a rung's.
#[pin_project]
pub struct FallbackBody<B> {
    #[pin]
    source: Source<B>,
    copies: Copies,
}

opaque_debug!(FallbackBody<B>);

#[pin_project(project = SourceProjection)]
enum Source<B> {
    Primary(#[pin] B),
    Rung(UnsyncBoxBody<Bytes, Error>),
}

/// Only a stale rung copies bodies.
#[cfg(not(feature = "stale"))]
type Copies = ();

impl<B> FallbackBody<B> {
    fn new(source: Source<B>) -> Self {
        Self { source, copies: Copies::default() }
    }

    pub(super) fn of_rung(
        body: impl Body<Data = Bytes, Error: Into<BoxError> + 'static> + Send + 'static,
    ) -> Self {
        Self::new(Source::Rung(body.map_err(Error::new).boxed_unsync()))
    }

    #[cfg(feature = "stale")]
    pub(super) fn copies(&mut self) -> &mut Copies {
        &mut self.copies
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError> + 'static>> Body for FallbackBody<B> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let this = self.project();
        match this.source.project() {
            #[cfg(feature = "stale")]
            SourceProjection::Primary(body) => this.copies.poll(body, cx).map_err(Error::new),
            #[cfg(not(feature = "stale"))]
            SourceProjection::Primary(body) => body.poll_frame(cx).map_err(Error::new),
            SourceProjection::Rung(body) => Pin::new(body).poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.source {
            Source::Primary(body) => body.is_end_stream(),
            Source::Rung(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            Source::Primary(body) => body.size_hint(),
            Source::Rung(body) => body.size_hint(),
        }
    }
}

/// A response type whose place a rung can take.
pub trait Replaceable {
    /// The type that holds this response or a rung's.
    type Answer: HttpResponse;

    /// This response as an answer.
    fn into_answer(self) -> Self::Answer;
}

impl<B: Body<Data = Bytes, Error: Into<BoxError> + 'static>> Replaceable for http::Response<B> {
    type Answer = http::Response<FallbackBody<B>>;

    #[inline]
    fn into_answer(self) -> Self::Answer {
        self.map(|body| FallbackBody::new(Source::Primary(body)))
    }
}

#[cfg(feature = "reqwest")]
impl Replaceable for reqwest::Response {
    type Answer = Self;

    fn into_answer(self) -> Self {
        self
    }
}

impl<P: OverHttp + Classify<Res::Answer>, Res: Replaceable> Degrade<Res> for P {
    type Answer = Res::Answer;

    #[inline]
    fn pass(&self, response: Res) -> Res::Answer {
        response.into_answer()
    }

    #[inline]
    fn judge<S>(
        &self,
        outcome: Result<&Res::Answer, &Error>,
        target: Option<Target<'_>>,
    ) -> Verdict {
        judge::<S, _, _>(self, outcome, || target)
    }

    fn is_conflict(&self, answer: &Res::Answer, target: Target<'_>) -> bool {
        Classify::is_conflict(self, answer, target)
    }

    fn status(&self, answer: &Res::Answer) -> Option<u16> {
        let code = answer.headers().get("grpc-status").and_then(|code| digits(code.as_bytes()));
        code.map_or(Some(answer.status().as_u16()), |code| code.try_into().ok())
    }

    fn label(&self, answer: &mut Res::Answer, degraded: Degraded) {
        answer.extensions_mut().insert(degraded);
    }
}

/// A rung's response type that can take the place of a `Res`.
pub trait Replacement<Res: Replaceable> {
    /// This response as an answer.
    fn into_answer(self) -> Res::Answer;
}

impl<P, Res, Other> StandIn<Res, Other> for P
where
    P: OverHttp + Classify<Res::Answer>,
    Res: Replaceable,
    Other: Replacement<Res>,
{
    fn stand_in(&self, response: Other) -> Res::Answer {
        response.into_answer()
    }
}

impl<B, Other> Replacement<http::Response<B>> for http::Response<Other>
where
    B: Body<Data = Bytes, Error: Into<BoxError> + 'static>,
    Other: Body<Data = Bytes, Error: Into<BoxError> + 'static> + Send + 'static,
{
    fn into_answer(self) -> http::Response<FallbackBody<B>> {
        self.map(FallbackBody::of_rung)
    }
}

#[cfg(feature = "reqwest")]
impl Replacement<Self> for reqwest::Response {
    fn into_answer(self) -> Self {
        self
    }
}

#[cfg(feature = "reqwest")]
impl<Other> Replacement<reqwest::Response> for http::Response<Other>
where
    Other: Body<Data = Bytes, Error: Into<BoxError>> + Send + Sync + 'static,
{
    fn into_answer(self) -> reqwest::Response {
        self.map(reqwest::Body::wrap).into()
    }
}
