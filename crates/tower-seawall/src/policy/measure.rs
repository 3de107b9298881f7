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
    Error, ErrorKind, Health,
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
        let outcome = Outcome { status: None, error: None, health: Health::Cancelled };
        let start = |monitor| Running { monitor, start: clock::peek(), head: None, outcome };
        let stopwatch = Stopwatch(self.monitor.clone().map(start));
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
        let mut stopwatch = Stopwatch(this.stopwatch.0.take());
        if let Some(running) = &mut stopwatch.0 {
            running.head = Some(Moment::now().since(running.start));
            running.outcome = Outcome {
                status: outcome.as_ref().ok().and_then(P::status),
                error: outcome.as_ref().err().map(Error::kind),
                health: this.protocol.classify(outcome.as_ref()).health,
            };
        }
        let hold = match outcome {
            Ok(response) => this.protocol.settle_at_head(response, stopwatch),
            Err(_) => None,
        };
        poll.map_ok(|response| this.protocol.carry(response, hold))
    }
}

/// Records the attempt when dropped, by which time a failure in its body is known too.
#[derive(Debug)]
pub struct Stopwatch(Option<Running>);

#[derive(Debug)]
struct Running {
    monitor: Shared<Arc<Monitor>>,
    start: Moment,
    head: Option<Duration>,
    outcome: Outcome,
}

impl Hold for Stopwatch {
    #[inline(always)]
    fn outlasts_head(&self) -> bool {
        self.0.is_some()
    }

    #[cfg(feature = "grpc")]
    fn note_trailers(&mut self, trailers: &http::HeaderMap) {
        if let Some(Running { outcome, .. }) = &mut self.0 {
            outcome.status =
                outcome.status.or(crate::grpc::Code::read(trailers).map(|code| code.0));
        }
    }

    #[inline(always)]
    fn settle(mut self, judge: impl FnOnce() -> Health) -> Option<Self> {
        if let Some(running) = &mut self.0 {
            running.outcome.health = judge();
        }
        None
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let duration = self.head.unwrap_or_else(|| Moment::now().since(self.start));
        self.monitor.record(&Attempt { duration, outcome: self.outcome });
    }
}
