//! Refuses a call that keeps failing in the same way, as an agent's does when it is stuck.
//!
//! ```
//! use tower::{Layer, ServiceExt, service_fn};
//! use tower_seawall::{ErrorKind, LoopGuardLayer};
//!
//! # #[tokio::main] async fn main() {
//! let read = LoopGuardLayer::new().layer(service_fn(tokio::fs::read));
//! for _ in 0..3 {
//!     let error = read.clone().oneshot("no such file").await.unwrap_err();
//!     assert_eq!(error.kind(), ErrorKind::Inner);
//! }
//! let refusal = read.clone().oneshot("no such file").await.unwrap_err();
//! assert_eq!(refusal.kind(), ErrorKind::LoopDetected);
//!
//! let other = read.oneshot("another file").await.unwrap_err();
//! assert_eq!(other.kind(), ErrorKind::Inner);
//! # }
//! ```
//!
//! A breaker judges a dependency; this judges one call, and counts the caller's own mistakes too.
//! A success or another error starts that call's count again. Rejections are not counted. After the
//! cooldown the call may go, and the same error once more starts another cooldown.
//!
//! Calls are told apart by the request's `Hash`, and errors by their text. The guard keeps only
//! keyed hashes of both. The order of keys never matters in a `serde_json::Value`, nor in a string
//! that holds JSON.

mod fingerprint;
mod layer;
mod memory;
mod service;
mod streaks;

pub use self::{
    fingerprint::{FindError, Fingerprints, Identify},
    layer::{LoopGuardBuilder, LoopGuardLayer},
    service::{LoopGuard, ResponseFuture},
};
