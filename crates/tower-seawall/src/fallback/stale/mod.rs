//! The last good answer: a cache that is read only when the primary fails.

mod key;
mod rung;
mod settings;
mod store;

pub use self::settings::Stale;
pub(crate) use self::{key::Key, rung::StaleRung, store::Store};
#[cfg(feature = "http")]
pub(crate) use self::{
    rung::{Caller, Remember},
    store::Kept,
};
