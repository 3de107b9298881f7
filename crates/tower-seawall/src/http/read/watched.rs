//! A body that gives again what was read of it, and then follows a model's tokens.

use std::{
    collections::VecDeque,
    io::IoSlice,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Buf;
use http_body::{Body, Frame, SizeHint};

use crate::{
    BoxError, Error,
    clock::{Moment, Span},
    context::Blame,
    http::llm::{Failure, TokenStream},
    plumbing::Timer,
    protocol::{OnUsage, Usage},
};

/// A stall is timed from the next look, at most this much later, so that a token costs no reading of the clock.
const LOOK_EVERY: Duration = Duration::from_millis(500);

type Next<D> = Result<Frame<D>, Error>;

/// `D` is always `B::Data`. Given a `Body` bound, the compiler cannot prove a future that holds this `Send`.
pub(crate) struct Watched<B, D> {
    /// `None` once it has ended.
    rest: Option<Pin<Box<B>>>,
    kept: VecDeque<Next<D>>,
    has_length: bool,
    pub(super) follow: Follow,
    pub(super) between_tokens: Span,
    /// When to start timing a stall, and then when it ends. It is set only while the reader waits,
    /// so that a slow reader is not blamed on the model.
    look_at: Moment,
    is_timing_a_stall: bool,
    timer: Timer,
    pub(super) on_usage: Option<OnUsage>,
}

/// What shows that a model is making progress.
pub(super) enum Follow {
    Nothing,
    Chunks(Option<Usage>),
    Events(Box<TokenStream>),
}

impl<B: Body<Data = D>, D> Watched<B, D> {
    pub(super) fn new(body: B) -> Self {
        Self {
            has_length: body.size_hint().exact().is_some(),
            rest: Some(Box::pin(body)),
            kept: VecDeque::new(),
            follow: Follow::Nothing,
            between_tokens: Span::UNLIMITED,
            look_at: Moment::NEVER,
            is_timing_a_stall: false,
            timer: Timer::default(),
            on_usage: None,
        }
    }

    /// How many frames have been read ahead.
    pub(super) fn kept(&self) -> usize {
        self.kept.len()
    }

    #[inline]
    pub(crate) fn is_end_stream(&self) -> bool {
        self.kept.is_empty() && self.rest.as_ref().is_none_or(|rest| rest.is_end_stream())
    }

    /// Whether all of it has been read ahead, with no error and no trailers.
    pub(crate) fn has_all_come(&self) -> bool {
        self.rest.as_ref().is_none_or(|rest| rest.is_end_stream())
            && matches!(self.kept.back(), Some(Ok(frame)) if frame.is_data())
            && self.failure().is_none()
    }

    /// The error that a model has reported in its stream.
    #[inline]
    pub(crate) fn failure(&self) -> Option<Failure> {
        let Follow::Events(stream) = &self.follow else { return None };
        stream.failure()
    }
}

impl<B: Body<Data = D, Error: Into<BoxError>>, D: Buf> Watched<B, D> {
    #[inline]
    fn poll_rest(&mut self, cx: &mut Context<'_>) -> Poll<Option<Next<D>>> {
        let Some(rest) = &mut self.rest else { return Poll::Ready(None) };
        let next = ready!(rest.as_mut().poll_frame(cx));
        if !matches!(next, Some(Ok(_))) {
            self.rest = None;
        }
        Poll::Ready(next.map(|next| next.map_err(|error| Error::new(error.into()))))
    }

    /// Reads a frame, and keeps it for the caller.
    pub(super) fn poll_ahead(&mut self, cx: &mut Context<'_>) -> Poll<Option<&Next<D>>> {
        let Some(next) = ready!(self.poll_rest(cx)) else { return Poll::Ready(None) };
        self.kept.push_back(next);
        Poll::Ready(self.kept.back())
    }

    #[inline(never)]
    pub(crate) fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Next<D>>> {
        if let Some(kept) = self.kept.pop_front() {
            return Poll::Ready(Some(kept));
        }
        let Poll::Ready(next) = self.poll_rest(cx) else {
            return self.poll_stall(cx).map(|timeout| Some(Err(timeout)));
        };
        let mut has_progress = false;
        match (&mut self.follow, next.as_ref().and_then(|next| next.as_ref().ok()?.data_ref())) {
            (Follow::Events(stream), Some(data)) => {
                for_each_chunk(data, |chunk| has_progress |= stream.feed(chunk));
            }
            _ => has_progress = true,
        }
        if has_progress && self.is_timing_a_stall {
            (self.look_at, self.is_timing_a_stall) = (Moment::NEVER, false);
        }
        Poll::Ready(next)
    }

    #[inline]
    fn poll_stall(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        if self.between_tokens == Span::UNLIMITED || matches!(self.follow, Follow::Nothing) {
            return Poll::Pending;
        }
        if self.look_at.is_never() {
            self.look_at = Moment::now() + (self.between_tokens.duration() / 100).min(LOOK_EVERY);
        }
        ready!(self.timer.poll_until(self.look_at, cx));
        if !self.is_timing_a_stall {
            (self.look_at, self.is_timing_a_stall) = (Moment::now() + self.between_tokens, true);
            ready!(self.timer.poll_until(self.look_at, cx));
        }
        self.rest = None;
        Poll::Ready(Error::timeout(Blame::Dependency))
    }

    pub(crate) fn size_hint(&self) -> SizeHint {
        let kept = self.kept.iter().filter_map(|next| next.as_ref().ok()?.data_ref());
        let kept = SizeHint::with_exact(kept.map(|data| data.remaining() as u64).sum());
        match &self.rest {
            // A length would make a proxy pass a broken body on as a whole one.
            _ if !self.has_length || self.kept.back().is_some_and(Result::is_err) => {
                kept + SizeHint::default()
            }
            Some(rest) => kept + rest.size_hint(),
            None => kept,
        }
    }
}

/// SDKs stop reading at a stream's last event, and never see the body end.
impl<B, D> Drop for Watched<B, D> {
    fn drop(&mut self) {
        let Some(report) = self.on_usage.take() else { return };
        let usage = match &self.follow {
            Follow::Nothing => None,
            Follow::Chunks(usage) => *usage,
            Follow::Events(stream) => stream.usage(),
        };
        if let Some(usage) = usage {
            report(usage);
        }
    }
}

/// Shows `data` to `look`, and leaves it as it is.
#[inline]
pub(super) fn for_each_chunk(data: &impl Buf, mut look: impl FnMut(&[u8])) {
    if data.chunk().len() == data.remaining() {
        return look(data.chunk());
    }
    let mut chunks = [IoSlice::new(&[]); 64];
    let count = data.chunks_vectored(&mut chunks);
    chunks[..count].iter().for_each(|chunk| look(chunk));
}
