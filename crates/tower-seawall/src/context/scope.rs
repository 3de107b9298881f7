//! The context that a layer gives to its attempts.

use super::{Mark, Stated};
use crate::protocol::Inspect;

/// For a layer that may send a request more than once.
pub(crate) struct Scope {
    /// The request's own deadline, which spans all attempts.
    pub(crate) stated: Stated,
    /// Set if something inside gave up. The layer decides whether that passes outward.
    pub(crate) mark: Mark,
}

impl Scope {
    #[inline(always)]
    pub(crate) fn of<Req>(request: &Req, protocol: &impl Inspect<Req>) -> Self {
        Self { stated: Stated::by(request, protocol), mark: Mark::CLEAR }
    }

    /// Makes this the current context until the guard is dropped.
    #[inline(always)]
    pub(crate) fn enter(&mut self) -> impl Sized {
        (self.mark.enter(), self.stated.enter())
    }

    #[inline(always)]
    pub(crate) fn run<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let _guard = self.enter();
        work()
    }
}
