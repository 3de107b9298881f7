//! Injects errors, delays and hangs, to test what your code does when a dependency misbehaves.
//!
//! ```
//! use std::time::Duration;
//! use tower::ServiceBuilder;
//! use tower_seawall::{Protect, RetryLayer, fault::{Fault, FaultLayer}};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), tower_seawall::BoxError> {
//! let blip = Fault::error().until(Duration::from_millis(1));
//! let faults = FaultLayer::builder().fault(blip).seed(1).build()?;
//! let layers = ServiceBuilder::new().layer(RetryLayer::on_error()).layer(faults.clone());
//!
//! assert_eq!(layers.run(|| async { std::io::Result::Ok(7) }).await?, 7);
//! assert!(faults.injected() > 0);
//! # Ok(()) }
//! ```
//!
//! The layer goes innermost, where the dependency would be. Times are on tokio's clock, so a test
//! can pause it.

mod layer;
mod rule;
mod service;

pub use self::{
    layer::{FaultBuilder, FaultLayer},
    rule::{Fault, InjectedError},
    service::{Faulty, ResponseFuture},
};
