//! What the balancer remembers of one attempt.

use std::pin::Pin;

use super::member::Member;
use crate::{
    Health, breaker,
    plumbing::{Flag, PooledBox, Shared, opaque_debug},
};

/// One attempt's place at a replica.
pub struct Ticket(pub(super) PooledBox<Step>);

opaque_debug!(Ticket);

pub(super) enum Step {
    /// The first lookup has yet to answer.
    Waiting(Pin<Box<dyn Future<Output = ()> + Send + Sync>>),
    Chosen(Chosen),
}

pub(super) struct Chosen {
    pub(super) member: Shared<Member>,
    pub(super) breaker: breaker::Ticket,
    /// It counts as in flight, and its latency is measured.
    pub(super) is_sampled: Flag,
    /// What its head said of the replica, once it has had one.
    pub(super) head: Option<Health>,
}
