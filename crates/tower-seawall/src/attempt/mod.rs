//! One attempt, and the gates that admit it.
//!
//! The breaker, the bulkhead, the rate limit and the timeout are each a [`Gate`]. You can write your
//! own, and use it as a layer or add it to a policy with `PolicyLayer::gate`.
//!
//! ```
//! use std::sync::{Arc, atomic::{AtomicBool, Ordering::Relaxed}};
//! use tower_seawall::{Error, Gate, GateLayer, OnError, Protect, attempt::Timeline};
//!
//! #[derive(Clone, Default)]
//! struct Maintenance(Arc<AtomicBool>);
//!
//! impl Gate for Maintenance {
//!     type Ticket = ();
//!
//!     fn admit(&self, _: &str, _: &mut Timeline) -> Result<(), Error> {
//!         if self.0.load(Relaxed) { Err(Error::refused("down for maintenance", None)) } else { Ok(()) }
//!     }
//! }
//!
//! # #[tokio::main] async fn main() {
//! let switch = Maintenance::default();
//! let layer = GateLayer::new(OnError::new(), switch.clone());
//! switch.0.store(true, Relaxed);
//! let error = layer.run(|| async { std::io::Result::Ok(()) }).await.unwrap_err();
//! assert!(error.is_rejection());
//! # }
//! ```

mod combine;
mod direct;
mod future;
mod gate;
mod layer;
mod permit;
mod proof;
mod timeline;

pub(crate) use self::{
    combine::{AnyGate, AskIf, forward_gate},
    future::{Attempt, Ungated, path_of},
    proof::{ServiceType, judge},
};
pub use self::{
    gate::{End, Gate, Head},
    layer::{GateLayer, Gated, ResponseFuture},
    permit::Permit,
    proof::{KnownClient, KnownClientLayer},
    timeline::Timeline,
};
