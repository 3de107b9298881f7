//! Times each attempt, for metrics and for suggested timeouts.

use std::time::Duration;

use super::monitor::Monitor;
use crate::{
    Error, ErrorKind, Gate, Health,
    attempt::{End, Head, Timeline},
};

#[derive(Debug)]
pub(super) struct Attempt {
    /// Until the response's head, which is what a timeout limits.
    pub(super) duration: Duration,
    pub(super) outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Outcome {
    pub(super) status: Option<u16>,
    pub(super) error: Option<ErrorKind>,
    pub(super) health: Health,
}

/// What is known of an attempt's outcome. It is aligned so that it is copied as one word.
#[repr(align(8))]
pub(super) struct Reading(Outcome);

impl Gate for Monitor {
    type Ticket = Reading;

    #[inline]
    fn admit(&self, _: &str, _: &mut Timeline) -> Result<Reading, Error> {
        Ok(Reading(Outcome { status: None, error: None, health: Health::Cancelled }))
    }

    fn head(
        &self,
        Reading(outcome): &mut Reading,
        timeline: &mut Timeline,
        head: &mut Head<'_>,
    ) -> bool {
        timeline.latency();
        (outcome.status, outcome.error) = (head.end.status, head.error.as_deref().map(Error::kind));
        head.is_open()
    }

    fn end(
        &self,
        Reading(outcome): &mut Reading,
        timeline: &mut Timeline,
        End { health, status }: End,
    ) {
        let outcome = Outcome { status: outcome.status.or(status), health, ..*outcome };
        self.record(&Attempt { duration: timeline.latency(), outcome });
    }
}
