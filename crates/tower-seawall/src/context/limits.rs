//! The deadlines of the current call.

use std::{cell::Cell, time::Duration};

use crate::{Error, ErrorKind, error::Stage, plumbing::clock::Moment, protocol::Inspect};

thread_local! {
    static HEAD: Cell<Moment> = const { Cell::new(Moment::NEVER) };
    static WHOLE: Cell<Moment> = const { Cell::new(Moment::NEVER) };
    static REMOTE: Cell<Moment> = const { Cell::new(Moment::NEVER) };
}

/// Timers tick in milliseconds, so the next service may report our own deadline this much early.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// Who set a deadline. Only one set in this process may count against a dependency, or a remote
/// caller could trip our breakers by being impatient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Local,
    Remote,
}

impl Origin {
    /// The error of a call that ran to a deadline of this origin.
    #[cold]
    pub(crate) fn timeout(self) -> Error {
        let stage = if self == Self::Local { Stage::Sent } else { Stage::Abandoned };
        Error::bare(ErrorKind::Timeout, stage)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    pub(crate) head: Moment,
    /// The whole-call deadline set in this process.
    pub(crate) whole: Moment,
    /// The whole-call deadline of a remote caller.
    pub(crate) remote: Moment,
}

impl Limits {
    pub(crate) const NONE: Self =
        Self { head: Moment::NEVER, whole: Moment::NEVER, remote: Moment::NEVER };

    #[inline(always)]
    pub(crate) fn current() -> Self {
        Self { head: HEAD.get(), whole: WHOLE.get(), remote: REMOTE.get() }
    }

    /// These limits, tightened by the current call's.
    #[inline(always)]
    pub(crate) fn joined(self) -> Self {
        let outer = Self::current();
        Self {
            head: self.head.min(outer.head),
            whole: self.whole.min(outer.whole),
            remote: self.remote.min(outer.remote),
        }
    }

    #[inline(always)]
    pub(crate) fn whole_call(self) -> Moment {
        self.whole.min(self.remote)
    }

    #[inline(always)]
    pub(crate) fn earliest(self) -> Moment {
        self.head.min(self.whole_call())
    }

    /// Who set the earliest. A tie goes to the remote caller, whose deadline ours may be a copy of.
    pub(crate) fn origin(self) -> Origin {
        if self.remote == self.earliest() { Origin::Remote } else { Origin::Local }
    }

    /// Whose deadline has passed, or is about to.
    pub(crate) fn ran_out(self) -> Option<Origin> {
        (!self.earliest().is_never() && Moment::now() + TIMER_SLACK >= self.earliest())
            .then(|| self.origin())
    }

    /// Runs `work` under these limits, in place of the current call's.
    #[inline(always)]
    pub(crate) fn install<T>(self, work: impl FnOnce() -> T) -> T {
        let _scope = self.enter();
        work()
    }

    /// Puts these limits in place of the current call's, until the guard is dropped.
    #[inline(always)]
    pub(crate) fn enter(self) -> impl Sized {
        struct Restore(Limits);

        impl Drop for Restore {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.swap_with_current();
            }
        }

        Restore(self.swap_with_current())
    }

    #[inline(always)]
    fn swap_with_current(self) -> Self {
        Self {
            head: HEAD.replace(self.head),
            whole: WHOLE.replace(self.whole),
            remote: REMOTE.replace(self.remote),
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self::NONE
    }
}

/// The whole-call deadline that a request states for itself, such as in `grpc-timeout`.
///
/// If an outer layer wrote that header, it is no earlier than the context's deadline, which therefore
/// wins and keeps its origin.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stated(Moment);

impl Stated {
    pub(crate) const NONE: Self = Self(Moment::NEVER);

    #[inline(always)]
    pub(crate) fn by<Req>(request: &Req, protocol: &impl Inspect<Req>) -> Self {
        protocol.time_left(request).map_or(Self::NONE, |left| Self(Moment::now() + left))
    }

    /// The current call's limits, tightened by this one.
    pub(crate) fn joined(self) -> Limits {
        Limits { whole: self.0, ..Limits::NONE }.joined()
    }

    /// Adds this deadline to the current call's, until the guard is dropped.
    #[inline(always)]
    pub(crate) fn enter(self) -> impl Sized {
        struct Restore(Moment);

        impl Drop for Restore {
            #[inline(always)]
            fn drop(&mut self) {
                WHOLE.set(self.0);
            }
        }

        (!self.0.is_never()).then(|| Restore(WHOLE.replace(self.0.min(WHOLE.get()))))
    }
}

/// Whether either deadline of the current call has passed.
pub(crate) fn is_out_of_time() -> bool {
    Limits::current().earliest().has_passed()
}
