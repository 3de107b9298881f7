//! Sends a second attempt beside a slow one, to cut the tail of latency.
//!
//! ```
//! use tower_seawall::{HedgeLayer, OnError, RetryLayer, hedge::Delay};
//!
//! let retry = RetryLayer::on_error();
//! let hedge = HedgeLayer::builder(OnError::new(), Delay::percentile(0.98))
//!     .budget(retry.budget().cloned())
//!     .build()?;
//! # Ok::<_, tower_seawall::InvalidSetting>(())
//! ```
//!
//! Put it inside the retry and outside the breaker. The first good answer wins. The other attempt is
//! dropped, and counts against nothing.
//!
//! A call is hedged once at most, and only if it is idempotent, all of its body has been sent, and
//! the [`Budget`](crate::retry::Budget) has a token. A hedge helps only if the slowness is this
//! call's own, so it also waits for a call that began later to be answered. With no later call it
//! goes ahead, unless nothing has been answered since the last hedge. So an outage gets no hedges
//! under steady traffic, and one at most under light traffic.

mod layer;

pub use self::layer::{Hedge, HedgeBuilder, HedgeLayer};
pub use crate::driver::Delay;
