//! Answers a failed call from somewhere else, by a ladder of rungs that are tried in order.
//!
//! ```
//! use tower::{Layer, ServiceExt, service_fn};
//! use tower_seawall::{FallbackLayer, OnError};
//!
//! # async fn ask_primary(_: u32) -> Result<String, &'static str> { Err("connection reset") }
//! # async fn ask_replica(id: u32) -> std::io::Result<String> { Ok(format!("record {id}")) }
//! # #[tokio::main] async fn main() -> Result<(), tower_seawall::BoxError> {
//! let fallback = FallbackLayer::builder(OnError::new())
//!     .service("replica", service_fn(ask_replica))
//!     .value("placeholder", |_why| String::from("unknown"))
//!     .build()?;
//!
//! let answer = fallback.layer(service_fn(ask_primary)).oneshot(17).await?;
//! assert_eq!(answer.value, "record 17");
//! assert_eq!(answer.degraded.unwrap().rung(), "replica");
//! # Ok(()) }
//! ```
//!
//! Put it outermost. The ladder starts on a rejection, and on any outcome that the
//! [protocol](crate::protocol) does not call a success: a 503 or a 429, but never a 404. A loop
//! guard's refusal passes through, since the caller has to hear it.
//!
//! A degraded answer says which rung gave it, in a [`Degraded`]. That is an extension of an HTTP or
//! gRPC response, and for any other service a field of an [`Answer`].
//!
//! If no rung answers, the caller gets the first real failure. That is the primary's, unless the
//! primary was rejected and another service was then tried. A request that is not idempotent and may
//! have had an effect always ends with the failure that says so.

mod answer;
mod any;
mod failover;
mod failure;
mod future;
mod ladder;
mod layer;
mod rungs;
mod service;
mod spare;
#[cfg(feature = "stale")]
pub(crate) mod stale;

#[cfg(feature = "stale")]
pub use self::stale::{
    Asked, Caller, Identify, Key, Public, Question, Remember, Stale, StaleRung, Store,
};
pub use self::{
    answer::{Answer, Degrade, Degraded, StandIn},
    any::AnyRungs,
    failure::{Failure, Miss},
    future::{Call, ResponseFuture},
    ladder::{Ladder, Started, Turn},
    layer::{FallbackBuilder, FallbackLayer},
    rungs::{FunctionRung, ServiceRung, ValueRung},
    service::Fallback,
    spare::{Copying, NoCopy, WithCopy},
};
