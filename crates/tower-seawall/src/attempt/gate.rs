//! What a pattern that admits attempts has to do.

use std::task::{Context, Poll};

use super::Timeline;
use crate::{Error, Health, Verdict, context::Deadlines, protocol::ReportsQuotas};

/// Admits, delays or refuses one attempt, and hears how it went.
///
/// A gate is plain state, and is cloned for each attempt that it admits, so keep that state behind an
/// `Arc`. Only [`admit`](Self::admit) is required. The others follow in the order that they are
/// listed, and [`end`](Self::end) comes exactly once for each ticket, even if the call is dropped.
///
/// A tuple of up to five gates is a gate that admits all or nothing. Each is asked once those before it
/// have let the attempt go. If it refuses, they hear the end of an attempt that was never sent.
#[allow(unused_variables)]
pub trait Gate {
    /// What the gate remembers of one attempt.
    type Ticket: Send + Sync + Unpin + 'static;

    /// Takes the attempt, or refuses it with [`Error::refused`]. `path` is the request's, and is
    /// empty if its protocol has none.
    fn admit(&self, path: &str, timeline: &mut Timeline) -> Result<Self::Ticket, Error>;

    /// Is ready once the attempt may go, or must be refused after all.
    ///
    /// The first poll may come from `Service::call`, with a waker that does nothing.
    #[inline]
    fn poll_admitted(
        &self,
        ticket: &mut Self::Ticket,
        path: &str,
        timeline: &mut Timeline,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    /// Where the attempt is to be sent, if this gate has chosen that.
    #[cfg(feature = "balance")]
    #[inline]
    fn replica<'a>(&self, ticket: &'a Self::Ticket) -> Option<&'a crate::replica::Replica> {
        None
    }

    /// The attempt has passed every one of our layers, and the service has it.
    #[inline]
    fn sent(&self, ticket: &mut Self::Ticket, timeline: &mut Timeline) {}

    /// Adds the time limits that [`poll_cancel`](Self::poll_cancel) enforces to `deadlines`.
    #[inline]
    fn limit(&self, ticket: &Self::Ticket, timeline: &Timeline, deadlines: &mut Deadlines) {}

    /// Is polled while the attempt, or its response's body, is pending. An error ends it.
    #[inline]
    fn poll_cancel(
        &self,
        ticket: &mut Self::Ticket,
        timeline: &mut Timeline,
        cx: &mut Context<'_>,
    ) -> Poll<Error> {
        Poll::Pending
    }

    /// The attempt has its response's head, or its error. Says whether to keep the ticket until the
    /// body ends, which by default it does if the outcome [depends on the body](Head::is_open).
    #[inline]
    fn head(
        &self,
        ticket: &mut Self::Ticket,
        timeline: &mut Timeline,
        head: &mut Head<'_>,
    ) -> bool {
        head.is_open()
    }

    /// A part of the body has arrived.
    #[inline]
    fn frame(&self, ticket: &mut Self::Ticket, timeline: &mut Timeline) {}

    /// The attempt is over, as far as this gate is concerned.
    #[inline]
    fn end(&self, ticket: &mut Self::Ticket, timeline: &mut Timeline, end: End) {}
}

/// An attempt's outcome, as far as its response's head or its error tells it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Head<'a> {
    /// The protocol's verdict.
    pub verdict: &'a Verdict,
    /// The error, unless there is a response.
    pub error: Option<&'a mut Error>,
    /// Whether a body is still to come.
    pub has_body: bool,
    /// Whether long silences are normal in that body.
    pub may_be_quiet: bool,
    /// What a gate that does not keep its ticket is told next.
    pub end: End,
    pub(crate) response: Option<&'a dyn ReportsQuotas>,
}

impl Head<'_> {
    /// Whether the head is good, and the body could still fail.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.has_body && Verdict { cost: 0, ..*self.verdict } == Verdict::SUCCESS
    }
}

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct End {
    /// What it says about the dependency, now that it is known whose deadline ran out, if any did.
    pub health: Health,
    /// The HTTP status or gRPC code that came with that end.
    pub status: Option<u16>,
}

/// Shows `head` to a gate that still has its ticket, and ends the ticket unless the gate keeps it.
#[inline(always)]
pub(super) fn show_head<G: Gate>(
    gate: &G,
    ticket: &mut Option<G::Ticket>,
    timeline: &mut Timeline,
    head: &mut Head<'_>,
) -> bool {
    let Some(held) = ticket else { return false };
    if gate.head(held, timeline, head) && head.has_body {
        return true;
    }
    gate.end(held, timeline, head.end);
    *ticket = None;
    false
}
