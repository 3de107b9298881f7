//! A policy's gates that come before shedding: the user's own, the breaker or the replicas, and the rate limit.
//!
//! Most calls have only the breaker. The others' tickets go in a box, and their code out of line, so
//! that those calls pay nothing for them.

use std::task::{Context, Poll};

#[cfg(feature = "balance")]
use super::breakers::Breakers;
use super::{Counts, gate::PolicyGate};
use crate::{
    Error, Gate,
    attempt::{AnyGate, End, Head, Timeline},
    breaker,
    context::{Deadlines, Progress},
    plumbing::{PooledBox, Timer},
    rate_limit::Charge,
};

/// Without `RARE`, the call is known to have only the breaker.
pub(super) struct Front<'a, const RARE: bool>(pub(super) &'a PolicyGate);

#[cfg(not(feature = "balance"))]
type Breakers<'a> = Option<&'a breaker::BreakerGate>;

type Rare<'a> = (Option<&'a WaitLimit>, Option<&'a AnyGate>, Breakers<'a>, Option<&'a Charge>);

pub(super) enum Ticket {
    Breaker(breaker::Ticket),
    Rare(PooledBox<<Rare<'static> as Gate>::Ticket>),
}

impl<const RARE: bool> Front<'_, RARE> {
    #[inline(always)]
    fn rare(&self) -> Rare<'_> {
        let PolicyGate { state, own, charge, .. } = self.0;
        let breaker = (state.counts == Counts::Attempts).then_some(&state.breaker.gate);
        #[cfg(feature = "balance")]
        let breaker = Breakers { key: breaker, replicas: state.balance.as_ref() };
        let own = own.as_deref();
        (own.map(|_| &WaitLimit), own, breaker, charge.as_ref())
    }

    /// Of these gates, only the user's can have a time limit or watch a body.
    #[inline(always)]
    fn has_own(&self) -> bool {
        RARE && self.0.own.is_some()
    }
}

#[inline(never)]
fn out_of_line<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Calls a method of the gates that gave `$ticket`.
macro_rules! pass_on {
    ($gate:ident.$method:ident($ticket:ident $(, $argument:ident)*)) => {
        match $ticket {
            Ticket::Breaker(ticket) => $gate.0.state.breaker.gate.$method(ticket $(, $argument)*),
            Ticket::Rare(ticket) if RARE => out_of_line(|| $gate.rare().$method(ticket $(, $argument)*)),
            Ticket::Rare(_) => unreachable!("the call has only the breaker"),
        }
    };
}

impl<const RARE: bool> Gate for Front<'_, RARE> {
    type Ticket = Ticket;

    #[inline(always)]
    fn admit(&self, path: &str, timeline: &mut Timeline) -> Result<Ticket, Error> {
        debug_assert!(RARE || (self.0.own.is_none() && !self.0.state.has_rare_gates()));
        if self.has_own() || RARE && self.0.state.has_rare_gates() {
            return Ok(Ticket::Rare(PooledBox::new(self.rare().admit(path, timeline)?)));
        }
        self.0.state.breaker.gate.admit(path, timeline).map(Ticket::Breaker)
    }

    #[inline(always)]
    fn poll_admitted(
        &self,
        ticket: &mut Ticket,
        path: &str,
        timeline: &mut Timeline,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        pass_on!(self.poll_admitted(ticket, path, timeline, cx))
    }

    #[cfg(feature = "balance")]
    #[inline(always)]
    fn replica<'t>(&self, ticket: &'t Ticket) -> Option<&'t crate::balance::Replica> {
        let Ticket::Rare(ticket) = ticket else { return None };
        RARE.then(|| self.rare().replica(ticket))?
    }

    #[inline(always)]
    fn sent(&self, ticket: &mut Ticket, timeline: &mut Timeline) {
        pass_on!(self.sent(ticket, timeline));
    }

    #[inline(always)]
    fn limit(&self, ticket: &Ticket, timeline: &Timeline, deadlines: &mut Deadlines) {
        if self.has_own()
            && let Ticket::Rare(ticket) = ticket
        {
            // By value, or every call's deadlines would have to be in memory.
            let mut limited = *deadlines;
            *deadlines = out_of_line(move || {
                self.rare().limit(ticket, timeline, &mut limited);
                limited
            });
        }
    }

    #[inline(always)]
    fn poll_cancel(
        &self,
        ticket: &mut Ticket,
        timeline: &mut Timeline,
        cx: &mut Context<'_>,
    ) -> Poll<Error> {
        if self.has_own() {
            pass_on!(self.poll_cancel(ticket, timeline, cx))
        } else {
            Poll::Pending
        }
    }

    #[inline(always)]
    fn head(&self, ticket: &mut Ticket, timeline: &mut Timeline, head: &mut Head<'_>) -> bool {
        pass_on!(self.head(ticket, timeline, head))
    }

    #[inline(always)]
    fn frame(&self, ticket: &mut Ticket, timeline: &mut Timeline) {
        if self.has_own() {
            pass_on!(self.frame(ticket, timeline));
        }
    }

    #[inline(always)]
    fn end(&self, ticket: &mut Ticket, timeline: &mut Timeline, end: End) {
        pass_on!(self.end(ticket, timeline, end));
    }
}

/// Ends a wait in the user's gate at the call's time limit, as our own queues end theirs.
pub(super) struct WaitLimit;

impl Gate for WaitLimit {
    type Ticket = Timer;

    fn admit(&self, _: &str, _: &mut Timeline) -> Result<Timer, Error> {
        Ok(Timer::default())
    }

    fn poll_cancel(
        &self,
        timer: &mut Timer,
        timeline: &mut Timeline,
        cx: &mut Context<'_>,
    ) -> Poll<Error> {
        if timeline.progress != Progress::Queued {
            return Poll::Pending;
        }
        timer.poll_until(timeline.latest(), cx).map(|()| Error::too_late())
    }
}
