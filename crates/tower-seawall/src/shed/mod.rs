//! Keeps a server answering under too much load, by refusing the excess at once.
//!
//! ```
//! use axum::{Router, extract::Request, routing::get};
//! use tower_seawall::{ServerLayer, ShedLayer, shed::Priority};
//!
//! let shed = ShedLayer::http().priority_by(|request: &Request| {
//!     (request.uri().path() == "/health").then_some(Priority::Critical)
//! });
//! let app: Router = Router::new()
//!     .route("/health", get(|| async { "ok" }))
//!     .layer((ServerLayer::http(), shed));
//! ```
//!
//! A server's `Policy` already has this layer. It has no limit to set, and watches two
//! [signals](Signal):
//!
//! | Signal | Calls wait for | While it sheds |
//! |---|---|---|
//! | `Scheduler` | A worker thread | A call that has waited 40 ms for its turn is refused |
//! | `Queue` | Something inside the handler, such as a pool | The routes that wait get a limit on calls in flight |
//!
//! Shedding starts only when the wait keeps growing and nears a second, or when callers keep giving
//! up on it. So a burst, a pause, a long poll or a dependency that is merely slow starts none. Calls
//! of [low priority](Priority) go first, and then those of the keys that send the most.
//!
//! A shed call never reaches the handler. Its error is [`Overloaded`](crate::ErrorKind::Overloaded),
//! which a `ServerLayer` turns into a 503 or UNAVAILABLE that says "do not retry".

mod class;
mod controller;
mod episode;
mod gate;
#[cfg(feature = "http")]
mod layer;
mod limit;
mod probe;
mod relief;
mod route;
mod scheduler;
mod sums;
mod tenants;

#[cfg(feature = "http")]
pub use self::layer::{Shed, ShedBuilder, ShedLayer};
pub(crate) use self::{class::Class, gate::Shedder};
pub use self::{
    class::Priority,
    gate::{ShedGate, Ticket},
};
pub use crate::event::ShedSignal as Signal;
