//! Where a policy's events and measurements go.

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::{PolicyEvent, latency::Latency, measure::Attempt};
#[cfg(feature = "metrics")]
use crate::metrics::{BreakerGauge, Meters};
use crate::{
    event::{Event, Level, Observer, Publisher, Reporter},
    plumbing::keyed::Key,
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
        self.has_meters() || self.latency.is_recording()
    }

    #[inline]
    fn has_meters(&self) -> bool {
        #[cfg(feature = "metrics")]
        return self.meters.is_some();
        #[cfg(not(feature = "metrics"))]
        false
    }

    pub(super) fn record(&self, attempt: &Attempt) {
        self.latency.record(attempt);
        #[cfg(feature = "metrics")]
        if let Some(meters) = &self.meters {
            meters.attempt(attempt);
        }
    }

    pub(super) fn level(&self, _level: Level) {
        #[cfg(feature = "metrics")]
        if let Some(meters) = &self.meters {
            meters.level(_level);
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

    pub(super) fn observe(self: &Arc<Self>, reporter: &mut Reporter) {
        reporter.set_name(self.monitor.name.clone());
        reporter.attach(self.clone(), self.monitor.has_meters());
    }
}

impl Observer for Watch {
    fn level(&self, level: Level) {
        self.monitor.level(level);
    }

    fn event(&self, event: &Event) {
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
