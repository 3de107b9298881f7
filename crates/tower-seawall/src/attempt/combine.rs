//! Gates made of other gates.

use std::{
    any::Any,
    convert::Infallible,
    mem,
    sync::Arc,
    task::{Context, Poll, ready},
};

use super::{End, Gate, Head, Timeline, gate::show_head};
use crate::{Error, context::Deadlines};

/// Implements every method of `Gate` but `admit` by passing it on. `$inner` gives the other
/// gate and its ticket, or `None` if there is none, and `$shared` the same from a `&Ticket`.
macro_rules! forward_gate {
    (|$gate:ident, $ticket:ident| $inner:expr, $shared:expr) => {
        #[inline(always)]
        fn poll_admitted(
            &self,
            ticket: &mut Self::Ticket,
            path: &str,
            timeline: &mut Timeline,
            cx: &mut Context<'_>,
        ) -> Poll<Result<(), Error>> {
            let ($gate, $ticket) = (self, ticket);
            let Some((gate, ticket)) = $inner else { return Poll::Ready(Ok(())) };
            gate.poll_admitted(ticket, path, timeline, cx)
        }

        #[cfg(feature = "balance")]
        #[inline(always)]
        fn replica<'t>(&self, ticket: &'t Self::Ticket) -> Option<&'t $crate::replica::Replica> {
            let ($gate, $ticket) = (self, ticket);
            let (gate, ticket) = $shared?;
            gate.replica(ticket)
        }

        #[inline(always)]
        fn sent(&self, ticket: &mut Self::Ticket, timeline: &mut Timeline) {
            let ($gate, $ticket) = (self, ticket);
            let Some((gate, ticket)) = $inner else { return };
            gate.sent(ticket, timeline);
        }

        #[inline(always)]
        fn limit(&self, ticket: &Self::Ticket, timeline: &Timeline, deadlines: &mut Deadlines) {
            let ($gate, $ticket) = (self, ticket);
            let Some((gate, ticket)) = $shared else { return };
            gate.limit(ticket, timeline, deadlines);
        }

        #[inline(always)]
        fn poll_cancel(
            &self,
            ticket: &mut Self::Ticket,
            timeline: &mut Timeline,
            cx: &mut Context<'_>,
        ) -> Poll<Error> {
            let ($gate, $ticket) = (self, ticket);
            let Some((gate, ticket)) = $inner else { return Poll::Pending };
            gate.poll_cancel(ticket, timeline, cx)
        }

        #[inline(always)]
        fn head(
            &self,
            ticket: &mut Self::Ticket,
            timeline: &mut Timeline,
            head: &mut Head<'_>,
        ) -> bool {
            let ($gate, $ticket) = (self, ticket);
            let Some((gate, ticket)) = $inner else { return false };
            gate.head(ticket, timeline, head)
        }

        #[inline(always)]
        fn frame(&self, ticket: &mut Self::Ticket, timeline: &mut Timeline) {
            let ($gate, $ticket) = (self, ticket);
            let Some((gate, ticket)) = $inner else { return };
            gate.frame(ticket, timeline);
        }

        #[inline(always)]
        fn end(&self, ticket: &mut Self::Ticket, timeline: &mut Timeline, end: End) {
            let ($gate, $ticket) = (self, ticket);
            let Some((gate, ticket)) = $inner else { return };
            gate.end(ticket, timeline, end);
        }
    };
}

pub(crate) use forward_gate;

/// No gate at all.
impl Gate for Infallible {
    type Ticket = Self;

    fn admit(&self, _: &str, _: &mut Timeline) -> Result<Self, Error> {
        match *self {}
    }
}

impl<G: Gate + ?Sized> Gate for &G {
    type Ticket = G::Ticket;

    #[inline(always)]
    fn admit(&self, path: &str, timeline: &mut Timeline) -> Result<Self::Ticket, Error> {
        G::admit(self, path, timeline)
    }

    forward_gate!(|gate, ticket| Some((*gate, ticket)), Some((*gate, ticket)));
}

/// A gate that may be turned off.
impl<G: Gate + ?Sized> Gate for Option<&G> {
    type Ticket = Option<G::Ticket>;

    #[inline(always)]
    fn admit(&self, path: &str, timeline: &mut Timeline) -> Result<Self::Ticket, Error> {
        self.map(|gate| gate.admit(path, timeline)).transpose()
    }

    forward_gate!(|gate, ticket| gate.zip(ticket.as_mut()), gate.zip(ticket.as_ref()));
}

/// A gate that is asked only if the flag is set. After that, its ticket tells whether it was.
pub(crate) struct AskIf<'a, G>(pub(crate) bool, pub(crate) &'a G);

impl<G: Gate> Gate for AskIf<'_, G> {
    type Ticket = Option<G::Ticket>;

    #[inline(always)]
    fn admit(&self, path: &str, timeline: &mut Timeline) -> Result<Self::Ticket, Error> {
        self.0.then_some(self.1).admit(path, timeline)
    }

    forward_gate!(
        |gate, ticket| Some(gate.1).zip(ticket.as_mut()),
        Some(gate.1).zip(ticket.as_ref())
    );
}

/// Makes a tuple of gates one gate. Each hears of everything before the next does, so that a breaker
/// trips before a bulkhead lets the next call in.
macro_rules! tuple_gate {
    ($($gate:ident $index:tt),+) => {
        impl<$($gate: Gate),+> Gate for ($($gate,)+) {
            /// Each is `None` until its gate has admitted the attempt, and again once it has heard the end.
            type Ticket = ($(Option<$gate::Ticket>,)+);

            #[inline(always)]
            fn admit(&self, path: &str, timeline: &mut Timeline) -> Result<Self::Ticket, Error> {
                let (first, mut tickets) = (self.0.admit(path, timeline)?, Self::Ticket::default());
                // An assignment would drop the `None` in place. See `ByValue`.
                mem::forget(tickets.0.replace(first));
                Ok(tickets)
            }

            #[inline(always)]
            fn poll_admitted(
                &self,
                tickets: &mut Self::Ticket,
                path: &str,
                timeline: &mut Timeline,
                cx: &mut Context<'_>,
            ) -> Poll<Result<(), Error>> {
                let asked = 0 $(+ usize::from(tickets.$index.is_some()))+;
                $(
                    if tickets.$index.is_none() {
                        mem::forget(tickets.$index.replace(self.$index.admit(path, timeline)?));
                    }
                    // Those before the last to be asked have let the attempt go.
                    if asked <= $index + 1 {
                        let gate = Some(&self.$index);
                        ready!(gate.poll_admitted(&mut tickets.$index, path, timeline, cx))?;
                    }
                )+
                Poll::Ready(Ok(()))
            }

            #[cfg(feature = "balance")]
            #[inline(always)]
            fn replica<'t>(&self, tickets: &'t Self::Ticket) -> Option<&'t crate::replica::Replica> {
                let replica = None;
                $(let replica = Some(&self.$index).replica(&tickets.$index).or(replica);)+
                replica
            }

            #[inline(always)]
            fn sent(&self, tickets: &mut Self::Ticket, timeline: &mut Timeline) {
                $(Some(&self.$index).sent(&mut tickets.$index, timeline);)+
            }

            #[inline(always)]
            fn limit(&self, tickets: &Self::Ticket, timeline: &Timeline, deadlines: &mut Deadlines) {
                $(Some(&self.$index).limit(&tickets.$index, timeline, deadlines);)+
            }

            #[inline(always)]
            fn poll_cancel(
                &self,
                tickets: &mut Self::Ticket,
                timeline: &mut Timeline,
                cx: &mut Context<'_>,
            ) -> Poll<Error> {
                $(
                    let gate = Some(&self.$index);
                    if let Poll::Ready(error) = gate.poll_cancel(&mut tickets.$index, timeline, cx) {
                        return Poll::Ready(error);
                    }
                )+
                Poll::Pending
            }

            #[inline(always)]
            fn head(
                &self,
                tickets: &mut Self::Ticket,
                timeline: &mut Timeline,
                head: &mut Head<'_>,
            ) -> bool {
                if !head.has_body {
                    // None can keep its ticket, so all hear the end together.
                    $(Some(&self.$index).head(&mut tickets.$index, timeline, head);)+
                    return false;
                }
                $(show_head(&self.$index, &mut tickets.$index, timeline, head))|+
            }

            #[inline(always)]
            fn frame(&self, tickets: &mut Self::Ticket, timeline: &mut Timeline) {
                $(Some(&self.$index).frame(&mut tickets.$index, timeline);)+
            }

            #[inline(always)]
            fn end(&self, tickets: &mut Self::Ticket, timeline: &mut Timeline, end: End) {
                $(Some(&self.$index).end(&mut tickets.$index, timeline, end);)+
            }
        }
    };
}

tuple_gate!(A 0, B 1);
tuple_gate!(A 0, B 1, C 2);
tuple_gate!(A 0, B 1, C 2, D 3);
tuple_gate!(A 0, B 1, C 2, D 3, E 4);

/// A ticket of any type. One that has no size needs no allocation.
type AnyTicket = Box<dyn Any + Send + Sync>;

/// A gate of any type.
#[derive(Clone)]
pub(crate) struct AnyGate(Arc<dyn Gate<Ticket = AnyTicket> + Send + Sync>);

impl AnyGate {
    pub(crate) fn new(gate: impl Gate + Send + Sync + 'static) -> Self {
        Self(Arc::new(BoxTicket(gate)))
    }
}

impl Gate for AnyGate {
    type Ticket = AnyTicket;

    fn admit(&self, path: &str, timeline: &mut Timeline) -> Result<AnyTicket, Error> {
        self.0.admit(path, timeline)
    }

    forward_gate!(|gate, ticket| Some((&gate.0, ticket)), Some((&gate.0, ticket)));
}

struct BoxTicket<G>(G);

impl<G: Gate> Gate for BoxTicket<G> {
    type Ticket = AnyTicket;

    fn admit(&self, path: &str, timeline: &mut Timeline) -> Result<AnyTicket, Error> {
        Ok(Box::new(self.0.admit(path, timeline)?))
    }

    forward_gate!(
        |gate, ticket| Some(&gate.0).zip(ticket.downcast_mut()),
        Some(&gate.0).zip(ticket.downcast_ref())
    );
}
