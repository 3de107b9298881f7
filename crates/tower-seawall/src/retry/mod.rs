//! Sends a failed call again, to cover a blip.
//!
//! ```
//! use std::time::Duration;
//! use tower_seawall::{OnError, RetryLayer, retry::{Backoff, Budget}};
//!
//! let budget = Budget::builder().tokens(20).build()?;
//! let retry = RetryLayer::builder(OnError::new())
//!     .max_attempts(4)
//!     .backoff(Backoff::exponential(Duration::from_millis(300)))
//!     .budget(budget.clone()) // other layers can draw on the same budget
//!     .build()?;
//! # Ok::<_, tower_seawall::InvalidSetting>(())
//! ```
//!
//! Unlike `tower::retry`, this layer comes with a policy. It retries only what the
//! [protocol](crate::protocol) says may pass and is safe to repeat. It never sleeps past a deadline. When it stops, the caller gets the last real
//! response or error, marked so that no retry further out multiplies the load.
//!
//! An outage that is under 2 s old may be a restart. So a call then waits for a breaker inside this
//! layer to close, and keeps its last attempt until another call succeeds. No other rejection is retried.
//!
//! A call's retries go to a clone of the inner service that may date from before the call. State that
//! they must share with the first attempt, such as the endpoint to try next, belongs behind an `Arc`.

mod layer;

pub(crate) use self::layer::DEFAULT_MAX_HINT;
pub use self::layer::{RetryBuilder, RetryLayer};
pub use crate::driver::{Backoff, Budget, BudgetBuilder, Jitter, ResponseFuture, Retry};
