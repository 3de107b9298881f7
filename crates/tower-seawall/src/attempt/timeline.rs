//! How far one attempt has got, and when.

use std::time::Duration;

use crate::{
    clock::Moment,
    context::{Deadlines, Progress},
    protocol::Inspect,
};

/// One attempt's timeline, which all its gates read. The clock is read only for a gate that asks.
#[derive(Clone, Copy, Debug)]
pub struct Timeline {
    /// When the call began, if it has a time limit.
    pub(crate) began: Moment,
    /// When it last left a queue of ours, or `NEVER` if no gate is timing it.
    pub(crate) start: Moment,
    /// The whole-call deadline, which a wait eats into.
    pub(crate) deadline: Moment,
    /// Until the head, a policy's limit on all the attempts of this call. After it, when the head came,
    /// once someone has asked. They share a word, since every layer's future holds a timeline.
    total_or_head: Moment,
    pub(crate) progress: Progress,
}

impl Timeline {
    pub(crate) const UNTIMED: Self = Self::new(Moment::NEVER, Moment::NEVER, Moment::NEVER);

    #[inline]
    pub(crate) const fn new(start: Moment, deadline: Moment, total: Moment) -> Self {
        Self { began: start, start, deadline, total_or_head: total, progress: Progress::Queued }
    }

    /// With the deadline that the request states for itself, such as in `grpc-timeout`.
    ///
    /// If an outer layer wrote that header, it is no earlier than the context's deadline, which
    /// therefore wins and keeps its origin.
    #[inline]
    pub(crate) fn of<Req>(request: &Req, protocol: &impl Inspect<Req>) -> Self {
        let mut timeline = Self::UNTIMED;
        timeline.limit(protocol.time_left(request));
        timeline
    }

    /// Brings the whole-call deadline forward to `limit` from the start.
    #[inline]
    pub(crate) fn limit(&mut self, limit: Option<Duration>) {
        if let Some(limit) = limit {
            self.began = self.start();
            self.deadline = self.deadline.min(self.began + limit);
        }
    }

    /// Starts to time the attempt. Call it in [`Gate::admit`](super::Gate::admit) if you will want
    /// its [latency](Self::latency).
    #[inline]
    pub fn start_timing(&mut self) {
        self.start();
    }

    #[inline]
    pub(crate) fn start(&mut self) -> Moment {
        if self.start.is_never() {
            self.start = Moment::now();
        }
        self.start
    }

    #[inline]
    pub(crate) fn started_at(self, start: Moment) -> Self {
        Self { start, ..self }
    }

    /// The whole-call deadline.
    #[inline]
    pub(crate) fn deadlines(&self) -> Deadlines {
        Deadlines { began: self.began, ..Deadlines::for_call(self.deadline) }
    }

    /// A policy's limit on all the attempts of this call, which a body is not bound by.
    #[inline]
    pub(crate) fn total(&self) -> Moment {
        if self.is_in_body() { Moment::NEVER } else { self.total_or_head }
    }

    /// The attempt has its response's head or its error.
    #[inline]
    pub(super) fn reach_head(&mut self) {
        if self.was_sent() {
            (self.progress, self.total_or_head) = (Progress::InBody, Moment::NEVER);
        }
    }

    /// No attempt waits, or starts, past this.
    #[inline]
    pub(crate) fn latest(&self) -> Moment {
        Deadlines::current().earliest().min(self.deadline).min(self.total())
    }

    /// Time in one of our queues is not the dependency's.
    pub(super) fn restart(&mut self) {
        if !self.start.is_never() {
            self.start = Moment::now();
        }
    }

    /// The time from leaving our queues until this is first called. Call it in
    /// [`Gate::head`](super::Gate::head), and it gives the time to the head from then on.
    #[inline]
    pub fn latency(&mut self) -> Duration {
        self.head().since(self.start)
    }

    /// When the head came, or rather when this was first called after that.
    #[inline]
    pub(super) fn head(&mut self) -> Moment {
        if !self.is_in_body() {
            return Moment::now();
        }
        if self.total_or_head.is_never() {
            self.total_or_head = Moment::now();
        }
        self.total_or_head
    }

    /// Whether the service has been given the request.
    #[inline]
    pub fn was_sent(&self) -> bool {
        self.progress >= Progress::Sent
    }

    #[inline]
    pub(crate) fn is_in_body(&self) -> bool {
        self.progress >= Progress::InBody
    }
}
