//! Ends a call that takes too long.
//!
//! ```
//! use std::time::Duration;
//! use tower_seawall::{ErrorKind, Protect, TimeoutLayer};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
//! let timeout = TimeoutLayer::new(Duration::from_secs(2));
//! let error = timeout.run(std::future::pending::<std::io::Result<()>>).await.unwrap_err();
//! assert_eq!(error.kind(), ErrorKind::Timeout);
//! # }
//! ```
//!
//! The limit runs from `call` until the response's head. Unlike `tower::timeout`, it includes the
//! wait for the inner service's readiness, and it joins the call's [context](crate::context): the
//! earlier deadline wins, and the layers inside neither wait nor retry past it.
//!
//! The `http` and `grpc` forms also end a body that has stalled. Only a whole-call deadline cuts a
//! body that is making progress.

mod gate;
mod layer;
mod service;

pub(crate) use self::gate::Idle;
pub use self::{
    gate::{Countdown, TimeoutGate},
    layer::{TimeoutBuilder, TimeoutLayer},
    service::Timeout,
};
