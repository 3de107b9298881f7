//! The program's commands.

mod check;
mod queue;
mod simulate;

pub(crate) use self::{check::Check, queue::Queue, simulate::Simulate};

/// What a command prints, and whether the program exits with success.
pub(crate) struct Report {
    pub(crate) text: String,
    pub(crate) passed: bool,
}
