//! Times each attempt, for metrics and for suggested timeouts.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use pin_project::pin_project;
use tower_service::Service;

use super::{FormResponse, monitor::Monitor};
use crate::{
    Error, ErrorKind, Health, Verdict,
    plumbing::{
        Shared,
        clock::{self, Moment},
        opaque_debug,
    },
    protocol::Hold,
};

/// The kind of protocol, which decides the names of its metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Plain,
    Http,
    Grpc,
}

#[derive(Debug)]
pub(crate) struct Attempt {
    /// Until the response's head, which is what a timeout limits.
    pub(crate) duration: Duration,
    pub(crate) outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Outcome {
    pub(crate) status: Option<u16>,
    pub(crate) error: Option<ErrorKind>,
    pub(crate) health: Health,
}

/// Goes directly around one of our layers, which is always ready.
#[derive(Clone, Debug)]
pub struct Measure<S, P> {
    pub(super) inner: S,
    pub(super) protocol: P,
    pub(super) monitor: Option<Shared<Arc<Monitor>>>,
}

impl<S, P, Req> Service<Req> for Measure<S, P>
where
    S: Service<Req, Error = Error>,
    P: FormResponse<S::Response>,
{
    type Response = P::Held<Stopwatch>;
    type Error = Error;
    type Future = MeasureFuture<S::Future, P>;

    #[inline(always)]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.inner.poll_ready(cx)
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        let stopwatch = Stopwatch {
            monitor: self.monitor.clone(),
            start: if self.monitor.is_some() { clock::peek() } else { Moment::NEVER },
            head: Moment::NEVER,
            outcome: Outcome { status: None, error: None, health: Health::Cancelled },
        };
        MeasureFuture {
            inner: self.inner.call(request),
            stopwatch,
            protocol: self.protocol.clone(),
        }
    }
}

#[pin_project]
pub struct MeasureFuture<F, P> {
    #[pin]
    inner: F,
    stopwatch: Stopwatch,
    protocol: P,
}

opaque_debug!(MeasureFuture<F, P>);

impl<F, P, Res> Future for MeasureFuture<F, P>
where
    F: Future<Output = Result<Res, Error>>,
    P: FormResponse<Res>,
{
    type Output = Result<P::Held<Stopwatch>, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let poll = this.inner.poll(cx);
        let Poll::Ready(outcome) = &poll else { return Poll::Pending };
        if this.stopwatch.monitor.is_none() {
            return poll.map_ok(|response| this.protocol.carry(response, None));
        }
        let stopwatch = Stopwatch {
            monitor: this.stopwatch.monitor.take(),
            start: this.stopwatch.start,
            head: Moment::now(),
            outcome: Outcome {
                status: outcome.as_ref().ok().and_then(P::status),
                error: outcome.as_ref().err().map(Error::kind),
                health: Verdict::of(outcome.as_ref(), |outcome| this.protocol.classify(outcome))
                    .health,
            },
        };
        let hold = match outcome {
            Ok(response) => this.protocol.settle_at_head(response, stopwatch),
            Err(_) => None,
        };
        poll.map_ok(|response| this.protocol.carry(response, hold))
    }
}

/// Records the attempt when dropped, by which time a failure in its body is known too.
#[derive(Debug)]
pub struct Stopwatch {
    /// `None` if nobody is listening.
    monitor: Option<Shared<Arc<Monitor>>>,
    start: Moment,
    head: Moment,
    outcome: Outcome,
}

impl Hold for Stopwatch {
    #[cfg(feature = "grpc")]
    fn note_trailers(&mut self, trailers: &http::HeaderMap) {
        let code = crate::grpc::Code::read(trailers).map(|code| code.0);
        self.outcome.status = self.outcome.status.or(code);
    }

    #[inline(always)]
    fn settle(mut self, judge: impl FnOnce() -> Health) -> Option<Self> {
        self.outcome.health = judge();
        None
    }
}

impl Drop for Stopwatch {
    #[inline]
    fn drop(&mut self) {
        let Some(monitor) = &self.monitor else { return };
        let end = if self.head.is_never() { Moment::now() } else { self.head };
        monitor.record(&Attempt { duration: end.since(self.start), outcome: self.outcome });
    }
}
