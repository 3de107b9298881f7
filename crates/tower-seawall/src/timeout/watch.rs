//! Time limits on a response's body.

use std::{
    task::{Context, Poll, ready},
    time::Duration,
};

use crate::{
    Error, Health,
    context::Limits,
    plumbing::{
        Timer,
        clock::{Moment, Span},
    },
    protocol::Hold,
};

/// How long a body may stall.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Idle {
    pub(super) limit: Span,
    /// The default spares bodies that may be quiet, and gives way to a request's own timeout.
    is_default: bool,
}

impl Idle {
    pub(crate) const DEFAULT: Self = Self { limit: Span::seconds(60), is_default: true };

    pub(crate) fn set(limit: Option<Duration>) -> Self {
        Self { limit: limit.into(), is_default: false }
    }

    #[inline(always)]
    pub(super) fn for_request(self, own_timeout: Option<Duration>) -> Self {
        let own = own_timeout.filter(|_| self.is_default);
        Self { limit: own.map_or(self.limit, |own| self.limit.max(own.into())), ..self }
    }

    #[inline(always)]
    pub(super) fn limit(self, may_be_quiet: impl FnOnce() -> bool) -> Span {
        if self.is_default && may_be_quiet() { Span::UNLIMITED } else { self.limit }
    }
}

/// The timeout's [`Hold`]: it ends a body that stalls, or that runs past the whole-call deadline.
#[derive(Debug)]
pub struct BodyWatch {
    idle: Span,
    /// The head deadline here is that of the current stall. It starts when the reader begins to
    /// wait, so that a slow reader is not blamed on the dependency.
    limits: Limits,
    /// The deadline had passed when the last frame came. That frame still goes through, since it may
    /// be the whole body, such as a handler's report of that very deadline.
    overdue: bool,
    timer: Timer,
}

impl BodyWatch {
    #[inline(always)]
    pub(super) fn new(idle: Span, limits: Limits) -> Self {
        Self {
            idle,
            limits: Limits { head: Moment::NEVER, ..limits },
            overdue: false,
            timer: Timer::default(),
        }
    }
}

impl Hold for BodyWatch {
    #[inline]
    fn outlasts_head(&self) -> bool {
        self.idle != Span::UNLIMITED || !self.limits.whole_call().is_never()
    }

    #[inline(always)]
    fn settle(self, _: impl FnOnce() -> Health) -> Option<Self> {
        self.outlasts_head().then_some(self)
    }

    #[inline(always)]
    fn poll_body<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, Error>> {
        let whole = Limits { head: Moment::NEVER, ..self.limits };
        if self.overdue {
            return Poll::Ready(Err(whole.origin().timeout()));
        }
        if let Poll::Ready(frame) = whole.joined().install(|| poll(cx)) {
            self.limits = whole;
            self.overdue = whole.earliest().has_passed();
            return Poll::Ready(Ok(frame));
        }
        if self.limits.head.is_never() && self.idle != Span::UNLIMITED {
            self.limits.head = Moment::now() + self.idle;
        }
        ready!(self.timer.poll_until(self.limits.earliest(), cx));
        Poll::Ready(Err(self.limits.origin().timeout()))
    }

    fn discard_body(self, discard: impl FnOnce()) {
        self.limits.joined().install(discard);
    }
}
