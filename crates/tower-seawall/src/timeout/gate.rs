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
    context::{Blame, Deadlines, Progress},
    plumbing::{Flag, Timer},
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
    /// The default spares bodies that may be quiet, and gives way to a request's own timeout.
    is_default: Flag,
}

impl Idle {
    pub(crate) const DEFAULT: Self = Self { limit: Span::seconds(60), is_default: Flag::Yes };

    pub(crate) fn set(limit: Option<Duration>) -> Self {
        Self { limit: limit.into(), is_default: Flag::No }
    }

    #[inline]
    pub(crate) fn for_request(self, own_timeout: Option<Duration>) -> Self {
        let own = own_timeout.filter(|_| self.is_default == Flag::Yes);
        Self { limit: own.map_or(self.limit, |own| self.limit.max(own.into())), ..self }
    }
}

/// One attempt's deadlines, and the timer that enforces them.
#[derive(Debug)]
pub struct Countdown {
    /// In a body, it is the end of the current stall. That starts when the reader begins to wait,
    /// so that a slow reader is not blamed on the dependency.
    head: Moment,
    /// Before the head, when the limit that ends first was set. In a body, a remote caller's deadline.
    began_or_remote: Moment,
    may_stall: Flag,
    timer: Timer,
}

impl TimeoutGate {
    #[inline(always)]
    fn deadlines(&self, countdown: &Countdown, timeline: &Timeline) -> Deadlines {
        let (&Countdown { head, began_or_remote, .. }, whole) = (countdown, timeline.deadline);
        if timeline.is_in_body() {
            let began = if head >= whole { timeline.began } else { Moment::NEVER };
            return Deadlines { head, whole, remote: began_or_remote, began };
        }
        let extend = |it: &Upload| it.extend_attempt(head).min(it.extend_total(timeline.total()));
        let head = self.upload.as_deref().map_or(head, extend);
        Deadlines { head, whole, remote: Moment::NEVER, began: began_or_remote }
    }

    /// A head deadline in the context is left to the layer that set it.
    #[inline(always)]
    fn enforced(&self, countdown: &Countdown, timeline: &Timeline) -> Deadlines {
        let context = Deadlines { head: Moment::NEVER, ..Deadlines::current() };
        self.deadlines(countdown, timeline).and(context)
    }

    #[inline(always)]
    fn error(&self, countdown: &Countdown, timeline: &Timeline) -> Error {
        // Or callers who stall their uploads could trip the breaker of a healthy dependency.
        let upload = self.upload.as_deref().filter(|_| !timeline.is_in_body());
        match timeline.progress {
            Progress::Queued => Error::too_late(),
            _ if upload.is_some_and(Upload::is_waiting_for_the_caller) => {
                Error::timeout(Blame::Caller)
            }
            _ => Error::timeout(self.enforced(countdown, timeline).blame(timeline.start)),
        }
    }
}

impl Gate for TimeoutGate {
    type Ticket = Countdown;

    #[inline(always)]
    fn admit(&self, _: &str, timeline: &mut Timeline) -> Result<Countdown, Error> {
        let start = timeline.start();
        let head = start + self.attempt;
        if start >= timeline.latest().min(head) {
            return Err(Error::too_late());
        }
        let total = timeline.total();
        let began_or_remote =
            if head >= total.min(timeline.deadline) { timeline.began } else { start };
        // An upload extends the two limits apart.
        let head = if self.upload.is_some() { head } else { head.min(total) };
        Ok(Countdown { head, began_or_remote, may_stall: Flag::No, timer: Timer::default() })
    }

    #[inline(always)]
    fn limit(&self, countdown: &Countdown, timeline: &Timeline, deadlines: &mut Deadlines) {
        // Ours include the timeline's, so only another gate's limit on the head could add to them.
        let own = self.deadlines(countdown, timeline);
        *deadlines = if deadlines.head.is_never() { own } else { deadlines.and(own) };
    }

    #[inline(always)]
    fn poll_cancel(
        &self,
        countdown: &mut Countdown,
        timeline: &mut Timeline,
        cx: &mut Context<'_>,
    ) -> Poll<Error> {
        if timeline.is_in_body() && countdown.head.is_never() && countdown.may_stall == Flag::No {
            countdown.head = Moment::now() + self.idle.limit;
        }
        if timeline.progress != Progress::Overdue {
            ready!(countdown.timer.poll_until(self.enforced(countdown, timeline).earliest(), cx));
        }
        Poll::Ready(self.error(countdown, timeline))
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
        let is_spared = head.may_be_quiet && self.idle.is_default == Flag::Yes;
        let may_stall = is_spared || self.idle.limit == Span::UNLIMITED;
        // The body may be read in another task, where this call's context is not.
        let Deadlines { whole, remote, .. } = Deadlines::current();
        timeline.deadline = timeline.deadline.min(whole);
        *countdown = Countdown {
            head: Moment::NEVER,
            began_or_remote: remote,
            may_stall: may_stall.into(),
            timer: Timer::default(),
        };
        !may_stall || !remote.min(timeline.deadline).is_never()
    }

    #[inline(always)]
    fn frame(&self, countdown: &mut Countdown, timeline: &mut Timeline) {
        countdown.head = Moment::NEVER;
        // This frame still goes through. It may be the whole body, such as a report of that deadline.
        if countdown.began_or_remote.min(timeline.deadline).has_passed() {
            timeline.progress = Progress::Overdue;
        }
    }
}
