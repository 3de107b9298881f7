//! The last good answer: a cache that is read only when the primary fails.

mod key;
mod rung;
mod scopes;
mod settings;
mod store;

#[cfg(feature = "http")]
pub(crate) use self::rung::{Caller, Remember};
pub use self::settings::Stale;
pub(crate) use self::{
    key::Key,
    rung::StaleRung,
    scopes::{Read, Scope, Scopes, Write},
    store::{Kept, Store},
};
