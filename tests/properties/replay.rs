//! The model of replay is the body itself: whatever an attempt reads is the body's start, and an attempt
//! that reads to a clean end has had all of it.

use std::task::Poll;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, StreamBody};
use proptest::prelude::*;
use tower_seawall::http::{RepeatableBody, RequestBody};

use crate::check;

#[derive(Clone, Copy, Debug)]
enum Op {
    /// Polls the attempt that is this many before the latest.
    Read(usize),
    Repeat,
    Commit,
}

struct Attempt {
    body: RequestBody,
    read: Vec<u8>,
    /// Whether it ended cleanly, once it has ended.
    end: Option<bool>,
}

impl Attempt {
    fn new(body: RequestBody) -> Self {
        Self { body, read: Vec::new(), end: None }
    }

    fn read(&mut self) {
        if self.end.is_none() && self.body.is_end_stream() {
            self.end = Some(true);
        }
        match self.end.is_none().then(|| self.body.frame().now_or_never()).flatten() {
            Some(Some(Ok(frame))) => self.read.extend(frame.into_data().unwrap()),
            Some(end) => self.end = Some(end.is_none()),
            None => {}
        }
    }
}

#[test]
fn every_attempt_reads_the_same_body_or_fails() {
    // `None` is a moment at which the source has nothing.
    let source = prop::collection::vec(
        prop::option::weighted(0.7, prop::collection::vec(any::<u8>(), 0..9)),
        0..12,
    );
    let op = prop_oneof![12 => Just(Op::Read(0)), 4 => (1..3_usize).prop_map(Op::Read), 4 => Just(Op::Repeat), 1 => Just(Op::Commit)];
    check(
        (source, any::<bool>(), 0..50_usize, prop::collection::vec(op, 0..60)),
        async |(source, breaks, limit, ops)| {
            let whole: Vec<u8> = source.iter().flatten().flatten().copied().collect();
            let mut parts = source.into_iter();
            let mut first =
                RequestBody::new(StreamBody::new(stream::poll_fn(move |_| match parts.next() {
                    Some(Some(chunk)) => Poll::Ready(Some(Ok(Frame::data(Bytes::from(chunk))))),
                    Some(None) => Poll::Pending,
                    None => Poll::Ready(breaks.then_some(Err("the source broke"))),
                })));
            let mut spare = first.keep(limit);
            let mut attempts = vec![Attempt::new(first)];

            for op in ops {
                match op {
                    Op::Read(back) => {
                        attempts.iter_mut().rev().nth(back).into_iter().for_each(Attempt::read)
                    }
                    Op::Repeat => {
                        let Some(spare) = &spare else { continue };
                        let taken =
                            attempts.iter().map(|attempt| attempt.read.len()).max().unwrap();
                        let has_broken = breaks && attempts.last().unwrap().end.is_some();
                        let again = RequestBody::repeat(spare);
                        assert_eq!(again.is_some(), taken <= limit && !has_broken);
                        attempts.extend(again.map(Attempt::new));
                    }
                    Op::Commit => spare = None,
                }
            }
            let latest = attempts.last_mut().unwrap();
            (0..30).for_each(|_| latest.read());
            assert_eq!((latest.end, &latest.read), (Some(!breaks), &whole));
            for Attempt { read, end, .. } in attempts {
                assert!(
                    whole.starts_with(&read) && (end != Some(true) || (read == whole && !breaks))
                );
            }
        },
    );
}

#[test]
fn body_past_the_limit_stays_ended() {
    let chunks = futures_util::stream::unfold(0, async |sent| {
        (sent < 9).then(|| (std::io::Result::Ok(vec![0; 10]), sent + 1))
    });
    let mut body = axum::body::Body::from_stream(chunks);
    let _spare = body.keep(15);
    let frames = (0..12).filter_map(|_| body.frame().now_or_never().unwrap());
    assert_eq!((frames.count(), body.is_end_stream()), (9, true));
}
