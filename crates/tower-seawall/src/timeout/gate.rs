//! The timeout as a gate.

use std::{
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use crate::{
    Error, Gate,
    attempt::{Head, Timeline},
    clock::{Moment, Span},
    context::{Deadlines, Origin, Progress},
    plumbing::Timer,
    protocol::Upload,
};

/// Ends an attempt that is late with its head, and a body that stalls or runs past the whole-call
/// deadline.
#[derive(Clone, Debug)]
pub struct TimeoutGate {
    pub(crate) attempt: Span,
    pub(crate) idle: Idle,
    pub(crate) upload: Option<Arc<Upload>>,
}

/// How long a body may stall.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Idle {
    pub(super) limit: Span,
    /// For a body that may be quiet. Only the default differs here, and only it gives way to a request's
    /// own timeout.
    quiet: Span,
}

impl Idle {
    pub(crate) const DEFAULT: Self = Self { limit: Span::seconds(60), quiet: Span::UNLIMITED };

    pub(crate) fn set(limit: Option<Duration>) -> Self {
        Self { limit: limit.into(), quiet: limit.into() }
    }

    #[inline]
    pub(crate) fn for_request(self, own_timeout: Option<Duration>) -> Self {
        let own = own_timeout.filter(|_| self.quiet != self.limit);
        Self { limit: own.map_or(self.limit, |own| self.limit.max(own.into())), ..self }
    }
}

/// One attempt's deadlines, and the timer that enforces them.
#[derive(Debug)]
pub struct Countdown {
    /// In a body, the head deadline is that of the current stall. It starts when the reader begins to
    /// wait, so that a slow reader is not blamed on the dependency.
    deadlines: Deadlines,
    idle: Span,
    timer: Timer,
}

impl Gate for TimeoutGate {
    type Ticket = Countdown;

    #[inline(always)]
    fn admit(&self, timeline: &mut Timeline) -> Result<Countdown, Error> {
        let start = timeline.start();
        let deadlines = Deadlines { head: start + self.attempt, ..Deadlines::NONE };
        if start >= timeline.latest().min(deadlines.head) {
            return Err(Error::too_late());
        }
        Ok(Countdown { deadlines, idle: self.idle.limit, timer: Timer::default() })
    }

    #[inline(always)]
    fn deadlines(&self, countdown: &Countdown, timeline: &Timeline) -> Deadlines {
        let (head, total) = (countdown.deadlines.head, timeline.total);
        let head = match self.upload.as_ref().filter(|_| !timeline.is_in_body()) {
            Some(upload) => upload.extend_attempt(head).min(upload.extend_total(total)),
            None => head.min(total),
        };
        Deadlines { head, ..countdown.deadlines }
    }

    #[inline(always)]
    fn poll_cancel(
        &self,
        countdown: &mut Countdown,
        timeline: &mut Timeline,
        cx: &mut Context<'_>,
    ) -> Poll<Error> {
        let is_in_body = timeline.is_in_body();
        if is_in_body && countdown.deadlines.head.is_never() {
            countdown.deadlines.head = Moment::now() + countdown.idle;
        }
        let deadlines = self.deadlines(countdown, timeline).and(whole_call(timeline));
        if timeline.progress != Progress::Overdue {
            ready!(countdown.timer.poll_until(deadlines.earliest(), cx));
        }
        // Or callers who stall their uploads could trip the breaker of a healthy dependency.
        let upload = self.upload.as_deref().filter(|_| !is_in_body);
        Poll::Ready(match timeline.progress {
            Progress::Queued => Error::too_late(),
            _ if upload.is_some_and(Upload::is_waiting_for_the_caller) => {
                Error::timeout(Origin::Remote)
            }
            _ => Error::timeout(deadlines.origin()),
        })
    }

    #[inline(always)]
    fn head(
        &self,
        countdown: &mut Countdown,
        timeline: &mut Timeline,
        head: &mut Head<'_>,
    ) -> bool {
        if !head.has_body {
            return false;
        }
        let idle = if head.may_be_quiet { self.idle.quiet } else { self.idle.limit };
        // The body may be read in another task, where this call's context is not.
        *countdown = Countdown { deadlines: whole_call(timeline), idle, timer: Timer::default() };
        timeline.total = Moment::NEVER;
        idle != Span::UNLIMITED || !countdown.deadlines.whole_call().is_never()
    }

    #[inline(always)]
    fn frame(&self, countdown: &mut Countdown, timeline: &mut Timeline) {
        countdown.deadlines.head = Moment::NEVER;
        // This frame still goes through. It may be the whole body, such as a report of that deadline.
        if countdown.deadlines.whole_call().has_passed() {
            timeline.progress = Progress::Overdue;
        }
    }
}

/// The whole-call deadlines. A head deadline in the context is left to the layer that set it.
#[inline]
fn whole_call(timeline: &Timeline) -> Deadlines {
    Deadlines { head: Moment::NEVER, ..Deadlines::current() }
        .and(Deadlines::for_call(timeline.deadline))
}
