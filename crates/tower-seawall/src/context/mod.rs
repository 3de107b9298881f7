//! What travels with a call: its deadlines, and whether someone below has given up.
//!
//! ```
//! use std::time::Duration;
//! use tower_seawall::context::{self, CallContext};
//!
//! # #[tokio::main] async fn main() {
//! let work = async {
//!     // A spawned task has no context, unless you carry it there.
//!     let carried = CallContext::current().scope(async { context::deadline() });
//!     assert_eq!(tokio::spawn(carried).await.unwrap(), context::deadline());
//!
//!     // Work that should outlive the caller runs detached.
//!     assert_eq!(context::detached(async { context::deadline() }).await, None);
//! };
//! context::with_deadline(Duration::from_secs(5), work).await;
//! # }
//! ```
//!
//! There are two kinds of deadline, and nested ones take the earlier.
//!
//! - A *head* deadline comes from a [`TimeoutLayer`](crate::TimeoutLayer). It bounds waits and
//!   retries until a response's head arrives.
//! - A *whole-call* deadline comes from a caller's `grpc-timeout` or from [`with_deadline`]. It also
//!   cuts response bodies, and it alone is advertised to the next service.
//!
//! A context is installed only while its own future is called, polled or dropped, so calls that are
//! joined in one task never see each other's.

mod excuse;
mod limits;
mod mark;
mod scope;
mod scoped;

use std::time::Duration;

use tokio::time::Instant;

pub use self::scoped::Scoped;
pub(crate) use self::{
    excuse::{excused, is_excused},
    limits::{Limits, Origin, Stated, is_out_of_time},
    mark::Mark,
    scope::Scope,
};
use crate::plumbing::clock::Moment;

/// The current call's whole-call deadline, if it has one.
#[inline]
pub fn deadline() -> Option<Instant> {
    let deadline = Limits::current().whole_call();
    (!deadline.is_never()).then(|| deadline.instant())
}

/// Runs `future` with a whole-call deadline `limit` from now, or the current one if that is earlier.
///
/// The layers start no work after the deadline and advertise it, and a
/// [`TimeoutLayer`](crate::TimeoutLayer) ends calls and bodies at it. It does not cancel `future`
/// itself. A `Service::call` starts at once, so make it inside `future`, as `oneshot` does.
pub fn with_deadline<F: Future>(limit: Duration, future: F) -> Scoped<F> {
    Scoped::joining(Limits { whole: Moment::now() + limit, ..Limits::NONE }, future)
}

/// Runs `future` with no deadline, and keeps its failures from marking the current call.
pub fn detached<F: Future>(future: F) -> Scoped<F> {
    CallContext::default().scope(future)
}

/// A copy of the current call's context, to carry across `tokio::spawn`.
#[derive(Clone, Debug, Default)]
pub struct CallContext {
    limits: Limits,
    mark: Mark,
}

impl CallContext {
    /// The context of the call that is running now. Outside any call, it is empty.
    pub fn current() -> Self {
        Self { limits: Limits::current(), mark: Mark::share_current() }
    }

    /// Runs `future` in this context, in place of whichever one surrounds it.
    pub fn scope<F: Future>(self, future: F) -> Scoped<F> {
        Scoped::replacing(self.limits, self.mark, future)
    }
}
