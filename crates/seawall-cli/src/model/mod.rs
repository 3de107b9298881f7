//! One run: clients call a modelled dependency through real layers, and everything is counted.

mod avoidable;
mod breakers;
mod callers;
mod link;
mod outcome;
mod over_http;
mod request;
mod run;
mod server;
mod tally;
mod timeline;
mod world;

pub(crate) use self::timeline::Timeline;
pub use self::{link::Link, outcome::Outcome, request::Request};

/// A named algorithm, so that a seed gives the same numbers on every platform.
pub(crate) type Random = rand::rngs::Xoshiro256PlusPlus;
