//! Records a streaming body as it is sent, so that another attempt can send it too.
//!
//! Collecting the body first would be simpler, but it would hang a two-way stream.

use std::{
    mem,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

use crate::{
    BoxError,
    plumbing::{lock, opaque_debug},
};

const SMALL_FRAME: usize = 4096;
/// This many are kept as they are, whatever their size, so that most bodies are never copied.
const FEW_FRAMES: usize = 16;
/// About what it takes to keep a frame, even an empty one. The limit bounds that memory too.
const BYTES_FOR_A_FRAME: u64 = 64;

/// The retry's end of a recording. Dropping it commits to the attempt that is under way.
pub struct Recording<B>(Arc<Mutex<Tape<B>>>);

opaque_debug!(Recording<B>);

/// One attempt's body: what has been recorded, and then the rest of the source.
pub(super) struct Playback<B> {
    tape: Arc<Mutex<Tape<B>>>,
    attempt: u32,
    position: usize,
    /// The bytes before `position`.
    played: u64,
    /// The source, once the tape is erased and no other attempt can want it.
    own: Option<B>,
}

struct Tape<B> {
    source: Source<B>,
    /// What is left in the source, noted here so that nobody has to ask it under the lock.
    unread: SizeHint,
    frames: Vec<Frame<Bytes>>,
    recorded: u64,
    limit: u64,
    state: State,
    /// Only the latest attempt may read the source.
    latest: u32,
    waiting: Option<Waker>,
}

enum Source<B> {
    Here(B),
    /// An attempt is polling it, outside the lock.
    Out,
    Ended,
    Failed,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Recording,
    /// No attempt will follow, so the frames go once the latest has played them.
    Stopped,
    Erased,
}

impl<B: Body> Recording<B> {
    /// Starts a recording of at most `limit` bytes, and returns the first attempt's body.
    pub(super) fn start(source: B, limit: usize) -> (Self, Playback<B>) {
        let tape = Arc::new(Mutex::new(Tape {
            unread: source.size_hint(),
            source: Source::Here(source),
            frames: Vec::new(),
            recorded: 0,
            limit: limit as u64,
            state: State::Recording,
            latest: 0,
            waiting: None,
        }));
        (Self(tape.clone()), Playback { tape, attempt: 0, position: 0, played: 0, own: None })
    }
}

impl<B> Recording<B> {
    pub(super) fn can_replay(&self) -> bool {
        lock(&self.0).state == State::Recording
    }

    /// Whether all of the body is on tape, so that any number of attempts can play it at once.
    pub(super) fn is_whole(&self) -> bool {
        let tape = lock(&self.0);
        tape.state == State::Recording && matches!(tape.source, Source::Ended)
    }

    /// The next attempt's body. An earlier attempt that is still uploading fails.
    pub(super) fn replay(&self) -> Option<Playback<B>> {
        let mut tape = lock(&self.0);
        if tape.state != State::Recording {
            return None;
        }
        tape.latest += 1;
        let (attempt, earlier) = (tape.latest, tape.waiting.take());
        drop(tape);
        earlier.into_iter().for_each(Waker::wake);
        Some(Playback { tape: self.0.clone(), attempt, position: 0, played: 0, own: None })
    }
}

impl<B> Drop for Recording<B> {
    fn drop(&mut self) {
        lock(&self.0).stop();
    }
}

impl<B> Tape<B> {
    fn stop(&mut self) {
        if self.state == State::Recording {
            self.state = State::Stopped;
        }
    }

    fn record(&mut self, frame: &Frame<Bytes>) {
        self.recorded += length(frame);
        self.frames.push(match frame.data_ref() {
            // A small frame may be a slice of a large read buffer, all of which it would keep alive.
            Some(data) if data.len() < SMALL_FRAME && self.frames.len() >= FEW_FRAMES => {
                Frame::data(Bytes::copy_from_slice(data))
            }
            _ => copy(frame),
        });
        let has_too_many_frames =
            self.frames.len() as u64 > self.limit / BYTES_FOR_A_FRAME + FEW_FRAMES as u64;
        if has_too_many_frames || self.recorded.saturating_add(self.unread.lower()) > self.limit {
            self.stop();
        }
    }
}

type Next = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

impl<B> Playback<B> {
    /// Answers from the tape or, if it has nothing more, borrows the source.
    fn next_on_tape(&mut self, waker: &Waker) -> Result<Next, B> {
        let _dropped_once_unlocked;
        let mut tape = lock(&self.tape);
        let is_whole = matches!(tape.source, Source::Ended) && tape.state != State::Erased;
        if self.attempt != tape.latest && !is_whole {
            return Ok(Poll::Ready(Some(Err(
                "another attempt took over the request's body".into()
            ))));
        }
        if let Some(frame) = tape.frames.get(self.position) {
            self.position += 1;
            self.played += length(frame);
            return Ok(Poll::Ready(Some(Ok(copy(frame)))));
        }
        match tape.source {
            Source::Ended => return Ok(Poll::Ready(None)),
            Source::Failed => {
                return Ok(Poll::Ready(Some(Err("the request's body failed".into()))));
            }
            _ if tape.waiting.as_ref().is_some_and(|known| known.will_wake(waker)) => {}
            _ => _dropped_once_unlocked = tape.waiting.replace(waker.clone()),
        }
        if tape.state == State::Stopped {
            (tape.state, tape.frames, tape.recorded) = (State::Erased, Vec::new(), 0);
            (self.position, self.played) = (0, 0);
        }
        match mem::replace(&mut tape.source, Source::Out) {
            Source::Here(source) => Err(source),
            _ => Ok(Poll::Pending),
        }
    }
}

impl<B> Body for Playback<B>
where
    B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
{
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Next {
        let is_own = self.own.is_some();
        let mut source = match self.own.take().map_or_else(|| self.next_on_tape(cx.waker()), Err) {
            Ok(next) => return next,
            Err(source) => source,
        };
        let next = Pin::new(&mut source).poll_frame(cx).map_err(Into::into);
        let unread = source.size_hint();
        let source = match &next {
            Poll::Ready(Some(Err(_))) => Source::Failed,
            Poll::Ready(None) => Source::Ended,
            Poll::Ready(Some(Ok(frame))) if frame.is_trailers() || source.is_end_stream() => {
                Source::Ended
            }
            _ if is_own => {
                self.own = Some(source);
                return next;
            }
            _ => Source::Here(source),
        };

        let this = &mut *self;
        let mut tape = lock(&this.tape);
        let overtaken = this.attempt != tape.latest;
        match source {
            Source::Here(source) if tape.state == State::Erased && !overtaken => {
                this.own = Some(source);
            }
            source => (tape.source, tape.unread) = (source, unread),
        }
        match &next {
            Poll::Ready(Some(Ok(frame))) if overtaken || tape.state != State::Erased => {
                tape.record(frame);
                this.position += 1;
                this.played += length(frame);
            }
            Poll::Ready(Some(Err(_))) => tape.stop(),
            _ => {}
        }
        // A later attempt may have found the source out, and be waiting for it.
        let later = if overtaken { tape.waiting.take() } else { None };
        drop(tape);
        later.into_iter().for_each(Waker::wake);
        next
    }

    fn is_end_stream(&self) -> bool {
        if let Some(source) = &self.own {
            return source.is_end_stream();
        }
        let tape = lock(&self.tape);
        let was_cut_off = self.attempt != tape.latest && tape.state == State::Erased;
        matches!(tape.source, Source::Ended) && self.position == tape.frames.len() && !was_cut_off
    }

    fn size_hint(&self) -> SizeHint {
        if let Some(source) = &self.own {
            return source.size_hint();
        }
        let tape = lock(&self.tape);
        let on_tape = SizeHint::with_exact(tape.recorded.saturating_sub(self.played));
        if matches!(tape.source, Source::Ended) { on_tape } else { on_tape + tape.unread }
    }
}

#[inline]
fn length(frame: &Frame<Bytes>) -> u64 {
    frame.data_ref().map_or(0, |data| data.len() as u64)
}

#[inline]
fn copy(frame: &Frame<Bytes>) -> Frame<Bytes> {
    match frame.trailers_ref() {
        Some(trailers) => Frame::trailers(trailers.clone()),
        None => Frame::data(frame.data_ref().cloned().unwrap_or_default()),
    }
}
