//! The one loop that makes a call's attempts: the first, its hedge, and its retries.

mod backoff;
mod budget;
mod call;
mod condition;
mod core;
mod delay;
#[cfg(feature = "config")]
mod describe;
mod hedging;
mod plan;
mod restart;
mod retrying;
mod service;
mod spare;
pub(crate) mod traffic;
mod waiting;

#[cfg(feature = "config")]
pub(crate) use self::condition::MOST_WAITING;
#[cfg(feature = "config")]
pub(crate) use self::delay::Kind;
pub use self::{
    backoff::{Backoff, Jitter},
    budget::{Budget, BudgetBuilder},
    delay::Delay,
    service::{ResponseFuture, Retry},
};
pub(crate) use self::{
    call::{Call, Source},
    condition::Condition,
    core::{Core, Hedging},
    plan::Plan,
};
