//! One replica's state in a balancer.

use std::{sync::Arc, time::Duration};

use super::load::Load;
use crate::{
    CircuitBreakerLayer, OnError,
    breaker::{CircuitBreakerBuilder, State},
    clock::Moment,
    context::ReplicaId,
    event::{Event, ReplicaChange, Reporter},
    plumbing::opaque_debug,
    replica::Replica,
};

#[derive(Debug)]
pub(super) struct Member {
    pub(super) load: Load,
    pub(super) id: ReplicaId,
    pub(super) breaker: CircuitBreakerLayer,
    pub(super) replica: Replica,
    reporter: Reporter,
}

/// Makes the reporter of the replica that has this name, or of the whole dependency.
pub(crate) type MakeReporter = dyn Fn(Option<&str>) -> Reporter + Send + Sync;

/// What each new member is made from.
pub(crate) struct MemberSettings {
    /// It has been checked, and has the dependency's name.
    pub(crate) breaker: CircuitBreakerBuilder<OnError>,
    pub(crate) reporter: Box<MakeReporter>,
}

opaque_debug!(MemberSettings);

/// One replica's state at one moment.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ReplicaSnapshot {
    /// Its [name](Replica::name).
    pub name: Arc<str>,
    /// Its tier: 0, or 1 for the first backup.
    pub tier: usize,
    /// Whether it has been failing, or has asked for a wait that is not over.
    pub down: bool,
    /// Its breaker's state.
    pub breaker: State,
    /// Its attempts in flight. Past 16,000 attempts a second on one thread, only a sample is counted.
    pub in_flight: u32,
    /// Its recent time to a good answer, if it has given one.
    pub latency_seconds: Option<f64>,
    /// Attempts that reached it and failed.
    pub failures: u64,
}

impl Member {
    /// One that `joins_late` gets its share gradually.
    pub(super) fn new(replica: Replica, joins_late: bool, settings: &MemberSettings) -> Self {
        let mut breaker = settings.breaker.clone();
        let reporter = (settings.reporter)(Some(replica.name()));
        breaker.name = format!("{} at {}", breaker.name, replica.name()).into();
        breaker.reporter = Reporter::default();
        // Not its rejections, since the attempt goes on to another replica.
        let listeners = reporter.clone();
        breaker.reporter.listen(move |event| {
            if matches!(event, Event::StateChanged(_)) {
                listeners.tell(event);
            }
        });
        Self {
            load: Load::new(joins_late.then(Moment::now)),
            id: ReplicaId::next(),
            breaker: breaker.build().expect("it has been checked"),
            replica,
            reporter,
        }
    }

    pub(super) fn report(&self, change: ReplicaChange) {
        self.reporter
            .report(&Event::Replica { replica: self.replica.identity().name.clone(), change });
    }

    pub(super) fn snapshot(&self, tier: usize) -> ReplicaSnapshot {
        let breaker = self.breaker.snapshot();
        ReplicaSnapshot {
            name: self.replica.identity().name.clone(),
            tier,
            down: self.load.is_down() || self.load.is_resting(Moment::now()),
            breaker: breaker.state,
            in_flight: self.load.in_flight(),
            latency_seconds: self.load.latency().as_ref().map(Duration::as_secs_f64),
            failures: breaker.failures,
        }
    }
}
