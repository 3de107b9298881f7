//! Delivery of a layer's events to `tracing` and to callbacks.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use super::{Event, State, StateChange};
use crate::{Error, plumbing::opaque_debug};

type Listener = Arc<dyn Fn(&Event) + Send + Sync>;

/// A change that is too frequent to be an event, and that only a gauge wants to know.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "metrics"), expect(dead_code))]
pub(crate) enum Level {
    SlotsInUse(i8),
    Queued(i8),
    AdaptiveLimit(usize),
    BudgetLeft(f64),
}

/// A layer's name and listeners.
#[derive(Clone, Default)]
pub(crate) struct Reporter {
    pub(crate) name: Option<Arc<str>>,
    listeners: Vec<Listener>,
    pub(crate) gauges: Option<Arc<dyn Fn(Level) + Send + Sync>>,
}

opaque_debug!(Reporter);

impl Reporter {
    pub(crate) fn listen(&mut self, listener: impl Fn(&Event) + Send + Sync + 'static) {
        self.listeners.push(Arc::new(listener));
    }

    pub(crate) fn report(&self, event: &Event) {
        self.log(event);
        for listener in &self.listeners {
            if catch_unwind(AssertUnwindSafe(|| listener(event))).is_err() {
                tracing::error!(name = self.name.as_deref(), "an event listener panicked");
            }
        }
    }

    #[inline]
    pub(crate) fn gauge(&self, level: impl FnOnce() -> Level) {
        if let Some(gauges) = &self.gauges {
            gauges(level());
        }
    }

    /// Adds all that `other` reports to.
    #[cfg(feature = "policy")]
    pub(crate) fn extend(&mut self, other: &Self) {
        self.listeners.extend_from_slice(&other.listeners);
        (self.name, self.gauges) = (other.name.clone(), other.gauges.clone());
    }

    /// Names and reports a rejection.
    pub(crate) fn reject(&self, mut rejection: Error) -> Error {
        rejection.name_after(self.name.as_ref());
        self.report(&Event::Rejected(rejection.kind()));
        rejection
    }

    fn log(&self, event: &Event) {
        let name = self.name.as_deref();
        match event {
            Event::StateChanged(StateChange { from, to, reason, time, .. }) => {
                if (*from, *to) == (State::Closed, State::Open) {
                    tracing::warn!(name, %from, %to, %reason, ?time, "circuit breaker tripped");
                } else {
                    tracing::info!(name, %from, %to, %reason, ?time, "circuit breaker changed state");
                }
            }
            Event::Retrying { attempt, delay } => {
                tracing::debug!(name, attempt, ?delay, "retrying")
            }
            Event::Degraded { rung } => {
                tracing::info!(name, rung = &**rung, "serving a degraded answer")
            }
            Event::Hedged => tracing::debug!(name, "hedging"),
            Event::HedgeWon => tracing::debug!(name, "the hedge won"),
            Event::NotRetried(reason) => tracing::debug!(name, %reason, "not retrying"),
            Event::Rejected(cause) => {
                tracing::debug!(name, cause = cause.as_str(), "call rejected")
            }
        }
    }
}
