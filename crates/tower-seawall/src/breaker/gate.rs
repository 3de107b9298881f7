//! The breaker as a gate.

use std::time::Duration;

use super::{circuit::Circuit, machine::Ticket};
use crate::{
    Error, Gate, OnError,
    attempt::{End, Gated, Head, Timeline},
    plumbing::Shared,
};

/// The service of a [`CircuitBreakerLayer`](super::CircuitBreakerLayer).
pub type CircuitBreaker<S, P = OnError> = Gated<S, P, BreakerGate>;

/// Refuses attempts while the breaker is open, and counts the outcomes of the others.
#[derive(Clone, Debug)]
pub struct BreakerGate(pub(super) Shared<Circuit>);

impl Gate for BreakerGate {
    type Ticket = Ticket;

    #[inline(always)]
    fn admit(&self, timeline: &mut Timeline) -> Result<Ticket, Error> {
        let ticket = self.0.admit()?;
        if self.0.times_calls() {
            timeline.start_timing();
        }
        Ok(ticket)
    }

    #[inline(always)]
    fn head(&self, ticket: &mut Ticket, timeline: &mut Timeline, head: &mut Head<'_>) -> bool {
        if let Some(error) = &mut head.error {
            error.name_after(Some(&self.0.name));
        }
        if self.0.times_calls() {
            timeline.latency();
        }
        // A probe is judged at its head, so that a long body cannot delay the recovery.
        head.is_open() && ticket.probe.is_none()
    }

    #[inline(always)]
    fn end(&self, ticket: &mut Ticket, timeline: &mut Timeline, end: End) {
        let latency = if self.0.times_calls() { timeline.latency() } else { Duration::ZERO };
        self.0.record(*ticket, end.health, latency);
    }
}
