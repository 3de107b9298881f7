//! The running counts, whose size does not depend on the number of calls.

use std::time::Duration;

use hdrhistogram::Histogram;

use super::{Request, Timeline, avoidable::chance_of_unavoidable_loss};
use crate::{Case, scenario::MOST_OPEN_CALLS};

/// How long after the last fault each replica should have its share again.
const TIME_TO_HEAL: Duration = Duration::from_secs(10);

/// Which dependency a call is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Target {
    Dependency,
    Neighbour,
}

#[derive(Debug)]
pub(super) struct Tally {
    pub(super) dependency: Calls,
    pub(super) neighbour: Calls,
    /// How long each caller took to its first success, if it then stopped, in milliseconds.
    pub(super) time_to_get_through: Histogram<u64>,
    pub(super) attempts: u64,
    pub(super) hits: u64,
    /// Successes before the scenario's duration was over.
    pub(super) successes_in_time: u64,
    pub(super) during_faults: DuringFaults,
    /// Each replica's attempts, once it has had time to heal.
    pub(super) once_healed: Vec<u64>,
    pub(super) timeline: Timeline,
}

/// What began within the span of the faults.
#[derive(Debug)]
pub(super) struct DuringFaults {
    pub(super) calls: u64,
    pub(super) attempts: u64,
    /// Those attempts that went to a replica which a fault had singled out.
    pub(super) at_faulty: u64,
    /// With replicas, how long each of those calls took to succeed or fail, in milliseconds.
    pub(super) time_to_end: Option<Histogram<u64>>,
    /// How many of those calls are expected to be lost under any policy.
    pub(super) unavoidable: f64,
}

/// The calls to one dependency.
#[derive(Debug)]
pub(super) struct Calls {
    pub(super) started: u64,
    pub(super) open: u32,
    pub(super) last_lost: Option<Duration>,
    pub(super) last_success: Option<Duration>,
    /// Of each success, in milliseconds.
    pub(super) latency: Histogram<u64>,
}

impl Tally {
    pub(super) fn new(case: &Case) -> Self {
        let times = Histogram::new_with_max(case.horizon().as_millis() as u64, 3)
            .expect("the horizon is above 2 ms");
        let calls = || Calls {
            started: 0,
            open: 0,
            last_lost: None,
            last_success: None,
            latency: times.clone(),
        };
        let time_to_end = case.dependency.replicas.map(|_| times.clone());
        Self {
            dependency: calls(),
            neighbour: calls(),
            time_to_get_through: times,
            attempts: 0,
            hits: 0,
            successes_in_time: 0,
            during_faults: DuringFaults {
                calls: 0,
                attempts: 0,
                at_faulty: 0,
                time_to_end,
                unavoidable: 0.0,
            },
            once_healed: vec![0; case.replicas() as usize],
            timeline: Timeline::new(case),
        }
    }

    fn calls(&mut self, target: Target) -> &mut Calls {
        match target {
            Target::Dependency => &mut self.dependency,
            Target::Neighbour => &mut self.neighbour,
        }
    }

    pub(super) fn open_calls(&self) -> u32 {
        self.dependency.open + self.neighbour.open
    }

    /// Counts a new call, and says whether it may go. One that may not is lost, as on a client that
    /// has run out of sockets.
    pub(super) fn begin(
        &mut self,
        case: &Case,
        target: Target,
        request: Request,
        now: Duration,
    ) -> bool {
        if target == Target::Dependency && case.fault_span.contains(&now) {
            self.during_faults.calls += 1;
            self.during_faults.unavoidable += chance_of_unavoidable_loss(case, request, now);
        }
        let has_room = self.open_calls() < MOST_OPEN_CALLS;
        let calls = self.calls(target);
        calls.started += 1;
        if has_room {
            calls.open += 1;
        } else {
            calls.last_lost = Some(now);
        }
        has_room
    }

    pub(super) fn attempt(&mut self, case: &Case, request: Request, now: Duration) {
        if case.dependency.replicas.is_some() {
            let mut faults = case.faults.iter().filter(|it| it.span.contains(&now));
            let is_faulty =
                faults.any(|fault| fault.replicas.is_some_and(|it| request.replica < it));
            let is_healed = now >= case.fault_span.end.saturating_add(TIME_TO_HEAL);
            self.during_faults.at_faulty += u64::from(is_faulty);
            self.once_healed[request.replica as usize] += u64::from(is_healed);
        }
        self.attempts += 1;
        self.during_faults.attempts += u64::from(case.fault_span.contains(&now));
        self.hits += u64::from(case.is_down(now));
        self.timeline.count(|timeline| &mut timeline.load, now);
    }

    pub(super) fn fail(&mut self, target: Target, now: Duration) {
        let calls = self.calls(target);
        calls.open -= 1;
        calls.last_lost = Some(now);
    }

    pub(super) fn succeed(&mut self, case: &Case, target: Target, began: Duration, now: Duration) {
        let calls = self.calls(target);
        calls.open -= 1;
        calls.last_success = Some(now);
        calls.latency.saturating_record((now - began).as_millis() as u64);
        if target == Target::Dependency {
            self.successes_in_time += u64::from(now < case.duration);
            self.timeline.count(|timeline| &mut timeline.successes, now);
        }
    }
}
