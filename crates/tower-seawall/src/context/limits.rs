//! The deadlines of the current call.

use std::{cell::Cell, time::Duration};

use tokio::time::Instant;

use crate::{Error, ErrorKind, error::Stage, plumbing::after, protocol::Inspect};

thread_local! {
    static HEAD: Cell<Option<Instant>> = const { Cell::new(None) };
    static WHOLE: Cell<Option<Deadline>> = const { Cell::new(None) };
}

/// Timers tick in milliseconds, so the next service may report our own deadline this much early.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// Who set a deadline. Only one set in this process may count against a dependency, or a remote
/// caller could trip our breakers by being impatient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Local,
    #[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only servers have callers"))]
    Remote,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Deadline {
    pub(crate) at: Instant,
    pub(crate) origin: Origin,
}

impl Deadline {
    #[inline]
    pub(crate) fn local(at: Instant) -> Self {
        Self { at, origin: Origin::Local }
    }

    /// The earlier of two deadlines; on a tie, `first`.
    #[inline]
    pub(crate) fn earlier(first: Option<Self>, second: Option<Self>) -> Option<Self> {
        match (first, second) {
            (Some(first), Some(second)) if second.at < first.at => Some(second),
            _ => first.or(second),
        }
    }
}

impl Origin {
    /// The error of a call that ran to a deadline of this origin.
    pub(crate) fn timeout(self) -> Error {
        let stage = if self == Self::Local { Stage::Sent } else { Stage::Abandoned };
        Error::bare(ErrorKind::Timeout, stage)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Limits {
    pub(crate) head: Option<Instant>,
    pub(crate) whole: Option<Deadline>,
}

impl Limits {
    #[inline]
    pub(crate) fn current() -> Self {
        Self { head: HEAD.get(), whole: WHOLE.get() }
    }

    #[inline]
    pub(crate) fn whole() -> Option<Deadline> {
        WHOLE.get()
    }

    /// The limit that a request states for itself, such as in `grpc-timeout`.
    ///
    /// If an outer layer wrote that header, it is no earlier than the context's deadline, which
    /// therefore wins and keeps its origin.
    #[inline]
    pub(crate) fn stated_by<Req>(request: &Req, protocol: &impl Inspect<Req>) -> Self {
        let whole = protocol.time_left(request).map(|left| after(Instant::now(), left));
        Self { head: None, whole: whole.map(Deadline::local) }
    }

    /// These limits, tightened by the current call's.
    #[inline]
    pub(crate) fn joined(self) -> Self {
        let head = match (HEAD.get(), self.head) {
            (Some(outer), Some(own)) => Some(outer.min(own)),
            (outer, own) => outer.or(own),
        };
        Self { head, whole: Deadline::earlier(WHOLE.get(), self.whole) }
    }

    #[inline]
    pub(crate) fn earliest(self) -> Option<Deadline> {
        Deadline::earlier(self.whole, self.head.map(Deadline::local))
    }

    /// Whose deadline has passed, or is about to.
    pub(crate) fn ran_out(self) -> Option<Origin> {
        let earliest = self.earliest()?;
        (Instant::now() + TIMER_SLACK >= earliest.at).then_some(earliest.origin)
    }

    /// Runs `work` under these limits, in place of the current call's.
    #[inline]
    pub(crate) fn install<T>(self, work: impl FnOnce() -> T) -> T {
        let _restore =
            Restore(Self { head: HEAD.replace(self.head), whole: WHOLE.replace(self.whole) });
        work()
    }

    /// Runs `work` under these limits as well as the current call's.
    #[inline]
    pub(crate) fn join<T>(self, work: impl FnOnce() -> T) -> T {
        let _restore = (self.head.is_some() || self.whole.is_some()).then(|| {
            let joined = self.joined();
            Restore(Self { head: HEAD.replace(joined.head), whole: WHOLE.replace(joined.whole) })
        });
        work()
    }
}

struct Restore(Limits);

impl Drop for Restore {
    #[inline]
    fn drop(&mut self) {
        HEAD.set(self.0.head);
        WHOLE.set(self.0.whole);
    }
}

/// Whether either deadline of the current call has passed.
pub(crate) fn is_out_of_time() -> bool {
    Limits::current().earliest().is_some_and(|deadline| Instant::now() >= deadline.at)
}
