//! Time limits on a response's body.

use std::{
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::time::Instant;

use crate::{
    Error, Health,
    context::{Deadline, Limits},
    plumbing::{Timer, after},
    protocol::Hold,
};

/// How long a body may stall.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Idle {
    Standard,
    Exactly(Duration),
    Unlimited,
}

impl Idle {
    #[inline]
    pub(super) fn limit(self, may_be_quiet: impl FnOnce() -> bool) -> Option<Duration> {
        match self {
            Self::Standard => (!may_be_quiet()).then_some(Duration::from_secs(60)),
            Self::Exactly(limit) => Some(limit),
            Self::Unlimited => None,
        }
    }
}

/// The timeout's [`Hold`]: it ends a body that stalls, or that runs past the whole-call deadline.
#[derive(Debug)]
pub struct BodyWatch {
    idle: Option<Duration>,
    /// The head deadline here is that of the current stall. It starts when the reader begins to
    /// wait, so that a slow reader is not blamed on the dependency.
    limits: Limits,
    /// The deadline had passed when the last frame came. That frame still goes through, since it may
    /// be the whole body, such as a handler's report of that very deadline.
    overdue: bool,
    timer: Timer,
}

impl BodyWatch {
    #[inline]
    pub(super) fn new(idle: Option<Duration>, whole: Option<Deadline>) -> Self {
        Self { idle, limits: Limits { head: None, whole }, overdue: false, timer: Timer::default() }
    }
}

impl Hold for BodyWatch {
    #[inline]
    fn outlasts_head(&self) -> bool {
        self.idle.is_some() || self.limits.whole.is_some()
    }

    #[inline]
    fn settle(self, _: impl FnOnce() -> Health) -> Option<Self> {
        self.outlasts_head().then_some(self)
    }

    fn poll_body<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, Error>> {
        let whole = self.limits.whole;
        if let Some(passed) = whole.filter(|_| self.overdue) {
            return Poll::Ready(Err(passed.origin.timeout()));
        }
        if let Poll::Ready(frame) = (Limits { head: None, whole }).join(|| poll(cx)) {
            self.limits.head = None;
            self.overdue = whole.is_some_and(|deadline| Instant::now() >= deadline.at);
            return Poll::Ready(Ok(frame));
        }
        self.limits.head = self.limits.head.or_else(|| Some(after(Instant::now(), self.idle?)));
        let Some(deadline) = self.limits.earliest() else { return Poll::Pending };
        ready!(self.timer.poll_until(deadline.at, cx));
        Poll::Ready(Err(deadline.origin.timeout()))
    }

    fn discard_body(self, discard: impl FnOnce()) {
        self.limits.join(discard);
    }
}
