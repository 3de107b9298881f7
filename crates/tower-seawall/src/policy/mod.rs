//! The layers in their standard order, for one dependency or for many routes.
//!
//! ```
//! use std::time::Duration;
//! use tower_seawall::{Policy, Protect, breaker::Trip};
//!
//! # #[tokio::main] async fn main() -> Result<(), tower_seawall::BoxError> {
//! let crm = Policy::new("crm")
//!     .attempt_timeout(Duration::from_millis(500))
//!     .retry(|retry| retry.max_attempts(4))
//!     .breaker(|breaker| breaker.trip(Trip::consecutive(5)))
//!     .on_error()?; // or `http`, `grpc`, `http_server`, `grpc_server`
//!
//! assert_eq!(crm.run(|| async { std::io::Result::Ok(7) }).await?, 7);
//! # Ok(()) }
//! ```
//!
//! The order, outermost first, is
//!
//! ```text
//! total timeout > retry > hedge > your gates > breaker > replicas > rate limit > shed > bulkhead > attempt timeout
//! ```
//!
//! The hedge, the replicas and the rate limit are there only if you ask, and only a server sheds.
//! So a backoff holds no slot, a trip holds or ends the retries, and the breaker sees timeouts. A fallback
//! goes outside the policy, and on a server, a `ServerLayer` goes outside both.
//!
//! A [`Policy`] is one set of settings, and [`Policies`] is several, with the [`Route`]s that choose
//! between them. Either becomes a [`PolicyLayer`] once you name its form, which says what counts as
//! a failure. All the layers of one `Policies` share its state, and are reloaded, forced and
//! watched through it. A [`Registry`] adds a stream of their events.

#[cfg(feature = "balance")]
mod breakers;
mod definition;
#[cfg(feature = "config")]
mod explain;
#[cfg(feature = "config")]
mod file;
mod form;
mod front;
mod future;
mod gate;
mod latency;
mod layer;
mod live;
#[cfg(feature = "metrics")]
pub mod metrics;
mod monitor;
mod registry;
#[cfg(feature = "balance")]
mod replicas;
mod resolved;
mod revision;
mod router;
mod routes;
mod run;
mod service;
mod set;
mod settings;
mod snapshot;
mod states;
mod stopwatch;
mod table;
mod time_limits;

#[cfg(feature = "config")]
pub use self::{explain::Explanation, file::FileError};
pub use self::{
    future::{PolicyHold, ResponseFuture},
    latency::NoSuggestion,
    layer::PolicyLayer,
    registry::{PolicyEvent, Registry},
    routes::Route,
    service::PolicyService,
    set::{InvalidPolicy, Policies},
    settings::{Counts, Policy},
    snapshot::{BreakerSnapshot, KeySnapshot, PolicySnapshot},
};
#[cfg(feature = "http")]
pub use crate::http::UsePolicy;
