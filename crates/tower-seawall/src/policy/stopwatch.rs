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

impl Gate for Monitor {
    /// `None` if nobody is listening.
    type Ticket = Option<Outcome>;

    #[inline]
    fn admit(&self, _: &mut Timeline) -> Result<Option<Outcome>, Error> {
        Ok(self.measures().then_some(Outcome {
            status: None,
            error: None,
            health: Health::Cancelled,
        }))
    }

    #[inline]
    fn head(
        &self,
        outcome: &mut Option<Outcome>,
        timeline: &mut Timeline,
        head: &mut Head<'_>,
    ) -> bool {
        let Some(outcome) = outcome else { return false };
        timeline.latency();
        (outcome.status, outcome.error) = (head.end.status, head.error.as_deref().map(Error::kind));
        head.is_open()
    }

    #[inline]
    fn end(&self, outcome: Option<Outcome>, timeline: &mut Timeline, End { health, status }: End) {
        let Some(outcome) = outcome else { return };
        let outcome = Outcome { status: outcome.status.or(status), health, ..outcome };
        self.record(&Attempt { duration: timeline.latency(), outcome });
    }
}
