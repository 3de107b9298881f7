//! One situation to simulate, checked as a whole.

use std::{ops::Range, time::Duration};

use indicatif::HumanCount;
use toml::Spanned;
use tower_seawall::{Policies, Policy};

use super::{
    Effect, Expectation, Fault, Only, ScenarioError,
    error::Source,
    format::{
        Capacity, Clients, Dependency, Neighbour, NoProtection, Pace, PlainRetry, Requests, Tables,
    },
};

/// How long the calls still open at the end have to finish. It is a policy's default total timeout.
const GRACE: Duration = Duration::from_secs(30);
const MOST_FAULTS: usize = 100;
/// Each client keeps a breaker for each replica.
const MOST_BALANCED: u32 = 50_000;
const MOST_CALLS: f64 = 1e8;
const MOST_ATTEMPTS: f64 = 1e9;

/// One situation: clients, a dependency, a timeline of faults, and the policy under test.
#[derive(Clone, Debug)]
pub struct Case {
    pub(crate) about: String,
    pub(crate) duration: Duration,
    pub(crate) clients: Clients,
    pub(crate) requests: Option<Requests>,
    pub(crate) dependency: Dependency,
    pub(crate) neighbour: Option<Neighbour>,
    /// One that repeats is here once for each time.
    pub(crate) faults: Vec<Fault>,
    /// From the start of the first fault to the end of the last, with any gaps.
    pub(crate) fault_span: Range<Duration>,
    pub(crate) no_protection: Option<NoProtection>,
    pub(crate) plain_retry: PlainRetry,
    pub(crate) policy: Policy,
    pub(crate) expectations: Vec<Expectation>,
}

impl Case {
    /// The case that `own` describes. A `policy` replaces the file's.
    pub(super) fn new(
        source: Source<'_>,
        file: &Tables,
        own: Option<&Spanned<Tables>>,
        policy: Option<&Policy>,
    ) -> Result<Self, ScenarioError> {
        let levels = || own.map(Spanned::get_ref).into_iter().chain([file]);
        let missing = |what| match own {
            Some(own) => source.error_at(own.span(), format_args!("this case has no {what}")),
            None => source.error(format_args!("has no {what}")),
        };
        let duration = levels()
            .find_map(|tables| tables.duration.clone())
            .ok_or_else(|| missing("duration; give one such as duration = \"30s\""))?;
        let faults = levels().find_map(|tables| tables.faults.as_deref()).unwrap_or_default();
        let own_policy = levels().find_map(|tables| tables.policy.as_ref()).map(|table| &table.0);

        let mut expectations = Vec::new();
        for (&strategy, figures) in levels().flat_map(|tables| &tables.expect) {
            for (&metric, bounds) in figures {
                let all = Expectation::all(strategy, metric, *bounds.get_ref());
                expectations.extend(all.map_err(|advice| source.error_at(bounds.span(), advice))?);
            }
        }
        let spans = || faults.iter().map(|fault| &fault.get_ref().span);
        let start = spans().map(|span| span.start).min().unwrap_or_default();
        let mut case = Self {
            about: own.and_then(|own| own.get_ref().about.clone()).unwrap_or_default().0,
            duration: duration.get_ref().0,
            clients: levels()
                .find_map(|tables| tables.clients)
                .ok_or_else(|| missing("[clients]; give them a rate, such as rate = 200"))?,
            requests: levels().find_map(|tables| tables.requests),
            dependency: levels()
                .find_map(|tables| tables.dependency)
                .ok_or_else(|| missing("[dependency]; give it a latency, such as \"10ms\""))?,
            neighbour: levels().find_map(|tables| tables.neighbour),
            faults: Vec::new(),
            fault_span: start..spans().map(|span| span.end).max().unwrap_or_default(),
            no_protection: levels().find_map(|tables| tables.no_protection),
            plain_retry: levels().find_map(|tables| tables.plain_retry).unwrap_or_default(),
            policy: policy.or(own_policy).cloned().unwrap_or_else(|| Policy::new("default")),
            expectations,
        };
        if case.dependency.replicas.is_some()
            && (case.requests.is_none() || case.dependency.depth.0 > 1)
        {
            return Err(missing(
                "[requests] table, or has a depth; replicas need the one and not the other",
            ));
        }
        for fault in faults {
            case.add_fault(fault.get_ref())
                .map_err(|advice| source.error_at(fault.span(), advice))?;
        }
        case.check_size().map_err(|advice| source.error_at(duration.span(), advice))?;
        Ok(case)
    }

    /// What sets it apart from the scenario's other cases. It is empty if there are none.
    pub fn about(&self) -> &str {
        &self.about
    }

    fn add_fault(&mut self, fault: &Fault) -> Result<(), String> {
        let can_change = matches!(
            self.dependency.capacity,
            Some(Capacity::Concurrent(_) | Capacity::Arrivals { .. } | Capacity::Queue { .. })
        );
        let lacking = match (self.requests, fault.only) {
            (None, _) if matches!(fault.effect, Effect::Status(_) | Effect::Refuse) => {
                Some("a [requests] table")
            }
            _ if fault.replicas.is_some_and(|struck| struck >= self.replicas()) => {
                Some("more dependency.replicas than it strikes")
            }
            (it, Some(Only::Writes)) if it.is_none_or(|it| it.writes == 0.0) => {
                Some("requests.writes")
            }
            (it, Some(Only::HotRoute)) if it.is_none_or(|it| it.hot_route.is_none()) => {
                Some("requests.hot_route")
            }
            (it, Some(Only::HotRecord)) if it.is_none_or(|it| it.hot_record.is_none()) => {
                Some("requests.hot_record")
            }
            _ => None,
        };
        self.faults.extend(fault.occurrences(self.duration).take(MOST_FAULTS + 1));
        if self.faults.len() > MOST_FAULTS {
            Err(format!("the limit is {MOST_FAULTS} faults, counting each repeat"))
        } else if fault.span.start >= self.duration {
            Err(format!("this fault starts after the scenario's {:?} are over", self.duration))
        } else if matches!(fault.effect, Effect::Capacity(_)) && !can_change {
            Err("a capacity fault needs a dependency.capacity with concurrent, serves or rate"
                .to_owned())
        } else if let Some(lacking) = lacking {
            Err(format!("this fault needs {lacking}"))
        } else {
            Ok(())
        }
    }

    fn check_size(&self) -> Result<(), String> {
        if self.clients.start_within >= self.duration {
            return Err("give a duration above clients.start_within".to_owned());
        }
        if self.clients.count * self.replicas() > MOST_BALANCED {
            return Err(format!(
                "the limit is {MOST_BALANCED} for clients.count times dependency.replicas"
            ));
        }
        let explained = Policies::new(self.policy.clone()).explain().map_err(|e| e.to_string())?;
        let per_stack = explained[0].most_attempts.max(self.plain_retry.max_attempts.0.into());
        let per_call = (per_stack as f64).powi(self.dependency.depth.0 as i32);
        // However often a call may be retried, each attempt takes time.
        let in_turn = self.horizon().div_duration_f64(self.dependency.latency.0);
        let attempts = match self.clients.pace {
            Pace::Open { .. } => self.most_calls() * per_call.min(in_turn),
            Pace::Closed { callers, .. } => (self.most_calls() * per_call)
                .min(f64::from(self.clients.count * callers) * in_turn),
        };
        let sizes =
            [("calls", self.most_calls(), MOST_CALLS), ("attempts", attempts, MOST_ATTEMPTS)];
        match sizes.into_iter().find(|(_, size, limit)| size > limit) {
            Some((what, size, limit)) => Err(format!(
                "the scenario is too large: one run could make {} {what}, and the limit is {}; \
                 shorten it, or lower the rate or the attempts",
                HumanCount(size as u64),
                HumanCount(limit as u64),
            )),
            None => Ok(()),
        }
    }

    /// The most calls that one run can be expected to make.
    pub fn most_calls(&self) -> f64 {
        let rate = match self.clients.pace {
            Pace::Open { rate, .. } => rate,
            Pace::Closed { callers, pause, .. } => f64::from(callers) / pause.as_secs_f64(),
        };
        let neighbour = self.neighbour.map_or(0.0, |neighbour| neighbour.rate.0);
        (f64::from(self.clients.count) * rate + neighbour) * self.duration.as_secs_f64()
    }

    /// How many callers there are, if each stops at its first success.
    pub(crate) fn callers_until_success(&self) -> Option<u64> {
        match self.clients.pace {
            Pace::Closed { callers, until_success: true, .. } => {
                Some((callers * self.clients.count).into())
            }
            _ => None,
        }
    }

    pub(crate) fn replicas(&self) -> u32 {
        self.dependency.replicas.map_or(1, |replicas| replicas.0)
    }

    /// When the run ends, even if calls are open.
    pub(crate) fn horizon(&self) -> Duration {
        self.duration + GRACE
    }

    /// When the last fault ends, if that is within the scenario.
    pub(crate) fn all_clear(&self) -> Option<Duration> {
        self.faults.iter().map(|fault| fault.span.end).max().filter(|end| *end < self.duration)
    }

    pub(crate) fn is_down(&self, now: Duration) -> bool {
        self.faults.iter().any(|fault| fault.span.contains(&now) && fault.is_outage())
    }

    /// What the capacity is multiplied by.
    pub(crate) fn capacity_factor(&self, now: Duration) -> f64 {
        let factor = |fault: &Fault| match fault.effect {
            Effect::Capacity(factor) if fault.span.contains(&now) => factor,
            _ => 1.0,
        };
        self.faults.iter().map(factor).product()
    }

    /// The attempts a second that the dependency can serve, if it has a capacity.
    pub(crate) fn capacity_at(&self, now: Duration) -> Option<f64> {
        let spread = self.dependency.spread.map_or(0.0, |spread| spread.0);
        let mean_latency = self.dependency.latency.0.as_secs_f64() * (spread * spread / 2.0).exp();
        let healthy = match self.dependency.capacity? {
            Capacity::Workers(at_once) | Capacity::Concurrent(at_once) => {
                f64::from(at_once) / mean_latency
            }
            Capacity::Arrivals { serves, per, .. } => f64::from(serves) / per.as_secs_f64(),
            Capacity::Queue { rate, .. } => rate,
        };
        Some(if self.is_down(now) { 0.0 } else { healthy * self.capacity_factor(now) })
    }

    /// The most attempts that the dependency could serve in the whole scenario.
    pub(crate) fn total_capacity(&self) -> Option<f64> {
        let edges = self.faults.iter().flat_map(|fault| [fault.span.start, fault.span.end]);
        let mut edges: Vec<_> = edges.filter(|edge| *edge < self.duration).collect();
        edges.extend([Duration::ZERO, self.duration]);
        edges.sort();
        let served =
            |at: &[Duration]| Some(self.capacity_at(at[0])? * (at[1] - at[0]).as_secs_f64());
        edges.windows(2).map(served).sum()
    }
}
