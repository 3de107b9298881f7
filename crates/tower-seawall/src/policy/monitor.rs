//! Where a policy's events and measurements go.

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::{PolicyEvent, latency::Latency, measure::Attempt};
#[cfg(feature = "metrics")]
use crate::metrics::{BreakerGauge, Meters};
use crate::{
    event::{Event, Publisher, Reporter},
    plumbing::keyed::Key,
    retry::Budget,
};

/// The registries that a layer has been added to.
pub(super) type Audience = ArcSwap<Vec<Arc<Publisher<PolicyEvent>>>>;

/// One policy's observers.
#[derive(Debug)]
pub(super) struct Monitor {
    pub(super) name: Arc<str>,
    pub(super) audience: Arc<Audience>,
    pub(super) latency: Latency,
    #[cfg(feature = "metrics")]
    pub(super) meters: Option<Arc<Meters>>,
}

impl Monitor {
    /// Whether anyone wants to know how long attempts take.
    #[inline]
    pub(super) fn measures(&self) -> bool {
        #[cfg(feature = "metrics")]
        if self.meters.is_some() {
            return true;
        }
        self.latency.is_recording()
    }

    pub(super) fn record(&self, attempt: &Attempt) {
        self.latency.record(attempt);
        #[cfg(feature = "metrics")]
        if let Some(meters) = &self.meters {
            meters.attempt(attempt);
        }
    }

    pub(super) fn gauge_budget(&self, _budget: Option<&Budget>) {
        #[cfg(feature = "metrics")]
        if let (Some(meters), Some(budget)) = (&self.meters, _budget) {
            meters.level(crate::event::Level::BudgetLeft(budget.available()));
        }
    }
}

/// Passes one key's events to its policy's observers.
#[derive(Debug)]
pub(super) struct Watch {
    monitor: Arc<Monitor>,
    key: Option<Key>,
    #[cfg(feature = "metrics")]
    breaker: Option<BreakerGauge>,
}

impl Watch {
    pub(super) fn new(monitor: &Arc<Monitor>, key: Option<Key>) -> Arc<Self> {
        Arc::new(Self {
            monitor: monitor.clone(),
            key,
            #[cfg(feature = "metrics")]
            breaker: monitor.meters.clone().map(BreakerGauge::new),
        })
    }

    pub(super) fn reporter(self: &Arc<Self>) -> Reporter {
        let mut reporter = Reporter::default();
        reporter.name = Some(self.monitor.name.clone());
        #[cfg(feature = "metrics")]
        if let Some(meters) = self.monitor.meters.clone() {
            reporter.gauges = Some(Arc::new(move |level| meters.level(level)));
        }
        let watch = self.clone();
        reporter.listen(move |event| watch.pass_on(event));
        reporter
    }

    fn pass_on(&self, event: &Event) {
        #[cfg(feature = "metrics")]
        if let Some(breaker) = &self.breaker {
            breaker.event(event);
        }
        for registry in self.monitor.audience.load().iter() {
            registry.publish(|| PolicyEvent {
                policy: self.monitor.name.clone(),
                key: self.key.as_ref().map(Key::to_string),
                event: event.clone(),
            });
        }
    }
}
