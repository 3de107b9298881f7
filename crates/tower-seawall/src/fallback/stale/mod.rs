//! The last good answer: a cache that is read only when the primary fails.

mod key;
mod rung;
mod scopes;
mod settings;
mod store;

pub use self::{
    key::Key,
    rung::{Asked, Caller, Identify, Public, Question, Remember, StaleRung},
    settings::Stale,
    store::Store,
};
pub(crate) use self::{
    scopes::{Read, Scope, Scopes, Write},
    store::Kept,
};
