//! One run: clients call a modelled dependency through real layers, and everything is counted.

mod breakers;
mod callers;
mod link;
mod outcome;
mod run;
mod server;
mod tally;
mod timeline;
mod world;

pub(crate) use self::timeline::Timeline;
pub use self::{link::Link, outcome::Outcome};

/// A named algorithm, so that a seed gives the same numbers on every platform.
type Random = rand::rngs::Xoshiro256PlusPlus;
