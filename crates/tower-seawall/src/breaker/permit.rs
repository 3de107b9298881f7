//! An admitted call's duty to report back.

use std::{
    task::{Context, Poll},
    time::Duration,
};

use super::{circuit::Circuit, machine::Ticket};
use crate::{
    Error, Health,
    context::{self, Origin, Stated},
    plumbing::{Shared, clock::Moment},
    protocol::Hold,
};

/// The breaker's [`Hold`]: it gives one verdict on a call, even if the call is dropped or panics.
#[derive(Debug)]
pub struct Permit {
    /// `None` once the verdict is given.
    circuit: Option<Shared<Circuit>>,
    ticket: Ticket,
    /// When the call began, if some rule needs to know, and when its head arrived.
    start: Moment,
    head: Moment,
    /// The request's own deadline.
    stated: Stated,
    progress: Progress,
}

/// Decides the verdict if the permit is dropped without one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)]
pub(super) enum Progress {
    AwaitingHead,
    /// The head was good. A caller that does not want the body is no fault of the dependency.
    InBody,
    /// The inner service is running. A drop now means that it panicked.
    InService,
}

impl Permit {
    #[inline(always)]
    pub(super) fn new(circuit: &Shared<Circuit>, ticket: Ticket, stated: Stated) -> Self {
        let start = if circuit.times_calls() { Moment::now() } else { Moment::NEVER };
        Self {
            circuit: Some(circuit.clone()),
            ticket,
            start,
            head: Moment::NEVER,
            stated,
            progress: Progress::AwaitingHead,
        }
    }

    /// The permit of a call that was refused, which has no verdict to give.
    #[inline(always)]
    pub(super) fn void() -> Self {
        let (start, head) = (Moment::NEVER, Moment::NEVER);
        Self {
            circuit: None,
            ticket: Ticket::VOID,
            start,
            head,
            stated: Stated::NONE,
            progress: Progress::AwaitingHead,
        }
    }

    /// Moves the duty to report into a new permit.
    #[inline(always)]
    pub(super) fn take(&mut self) -> Self {
        Self { circuit: self.circuit.take(), ..*self }
    }

    /// Runs the inner service's code under the request's deadline, and watches for a panic.
    #[inline(always)]
    pub(super) fn run<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let (progress, _scope) = self.enter();
        let result = work();
        self.leave(progress);
        result
    }

    #[inline(always)]
    pub(super) fn enter(&mut self) -> (Progress, impl Sized + use<>) {
        (std::mem::replace(&mut self.progress, Progress::InService), self.stated.enter())
    }

    #[inline(always)]
    pub(super) fn leave(&mut self, progress: Progress) {
        self.progress = progress;
    }

    /// The head has arrived. A probe is judged now, so that a long body cannot delay the recovery.
    #[inline(always)]
    pub(super) fn head(&mut self, judge: impl FnOnce() -> Health) {
        if !self.start.is_never() {
            self.head = Moment::now();
        }
        self.progress = Progress::InBody;
        if self.ticket.probe.is_some() {
            self.report(judge);
        }
    }

    pub(super) fn fail(&mut self, error: &mut Error, health: Health) {
        error.name_after(self.circuit.as_ref().map(|circuit| &circuit.name));
        self.report(|| health);
    }

    #[inline(always)]
    fn report(&mut self, judge: impl FnOnce() -> Health) {
        let Some(circuit) = &self.circuit else { return };
        let latency = match (self.start, self.head) {
            (Moment::NEVER, _) => Duration::ZERO,
            (start, Moment::NEVER) => Moment::now().since(start),
            (start, head) => head.since(start),
        };
        let health = match judge() {
            Health::Success => Health::Success,
            health => self.assign_blame(health),
        };
        circuit.record(self.ticket, health, latency);
        self.circuit = None;
    }

    /// Running to our own limit is the dependency's fault. Whatever happens at a remote caller's
    /// deadline is not, even if the next service reports it as a 504.
    fn assign_blame(&self, health: Health) -> Health {
        match (health, self.stated.joined().ran_out()) {
            (Health::Cancelled, Some(Origin::Local)) => Health::Failure,
            (Health::Failure, Some(Origin::Remote)) => Health::Cancelled,
            _ => health,
        }
    }

    #[cold]
    fn report_drop(&mut self) {
        let ran_out = self.stated.joined().ran_out().is_some();
        let health = match self.progress {
            Progress::InService => Health::Failure,
            _ if context::is_excused() => Health::Neutral,
            Progress::InBody if !ran_out => Health::Success,
            Progress::InBody | Progress::AwaitingHead => Health::Cancelled,
        };
        self.report(|| health);
    }
}

impl Hold for Permit {
    fn outlasts_head(&self) -> bool {
        self.circuit.is_some()
    }

    #[inline(always)]
    fn settle(mut self, judge: impl FnOnce() -> Health) -> Option<Self> {
        self.report(judge);
        None
    }

    #[inline(always)]
    fn poll_body<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<Result<T, Error>> {
        self.run(|| poll(cx)).map(Ok)
    }
}

impl Drop for Permit {
    #[inline(always)]
    fn drop(&mut self) {
        if self.circuit.is_some() {
            self.report_drop();
        }
    }
}
