//! All of a policy's gates, in their standard order.

use std::task::{Context, Poll};

use super::{
    front::Front,
    resolved::KeyState,
    stopwatch::{LabelSet, Stopwatch},
};
use crate::{
    Error, Gate,
    attempt::{AnyGate, AskIf, End, Head, Timeline, forward_gate},
    bulkhead::BulkheadGate,
    context::Deadlines,
    plumbing::Shared,
    rate_limit::Charge,
    shed::{Priority, ShedGate},
    timeout::TimeoutGate,
};

/// The gate of one call's attempts.
#[derive(Clone)]
pub(super) struct PolicyGate {
    pub(super) own: Option<Shared<AnyGate>>,
    pub(super) state: Shared<KeyState>,
    pub(super) charge: Option<Charge>,
    pub(super) shed: Option<ShedGate>,
    pub(super) timeout: TimeoutGate,
    pub(super) label_set: LabelSet,
}

type Gates<'a, const RARE: bool> = (
    Front<'a, RARE>,
    Option<&'a ShedGate>,
    AskIf<'a, BulkheadGate>,
    &'a TimeoutGate,
    Stopwatch<'a>,
);

impl PolicyGate {
    #[inline(always)]
    fn gates<const RARE: bool>(&self) -> Gates<'_, RARE> {
        let KeyState { bulkhead, monitor, observer, resolved, .. } = &*self.state;
        let shed = self.shed.as_ref();
        // A server's default bulkhead is only a backstop, and must not fail its health checks.
        let is_critical = shed.is_some_and(|shed| shed.class.priority == Priority::Critical);
        let bulkhead = AskIf(!is_critical | resolved.bulkhead_on.is_some(), &bulkhead.gate);
        let stopwatch = Stopwatch { monitor, observer, label_set: self.label_set };
        (Front(self), shed, bulkhead, &self.timeout, stopwatch)
    }
}

impl Gate for PolicyGate {
    type Ticket = <Gates<'static, true> as Gate>::Ticket;

    #[inline(always)]
    fn admit(&self, path: &str, timeline: &mut Timeline) -> Result<Self::Ticket, Error> {
        self.gates::<true>().admit(path, timeline)
    }

    forward_gate!(
        |gate, ticket| Some((gate.gates::<true>(), ticket)),
        Some((gate.gates::<true>(), ticket))
    );
}

/// The gate of a first attempt that is known to have none of the rare gates.
pub(super) struct Usual(pub(super) PolicyGate);

impl Gate for Usual {
    type Ticket = <PolicyGate as Gate>::Ticket;

    #[inline(always)]
    fn admit(&self, path: &str, timeline: &mut Timeline) -> Result<Self::Ticket, Error> {
        self.0.gates::<false>().admit(path, timeline)
    }

    forward_gate!(
        |gate, ticket| Some((gate.0.gates::<false>(), ticket)),
        Some((gate.0.gates::<false>(), ticket))
    );
}
