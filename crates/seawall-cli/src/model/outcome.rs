//! From a run's counts to its figures.

use std::{collections::BTreeMap, time::Duration};

use hdrhistogram::Histogram;

use super::{Timeline, tally::Calls, world::State};
use crate::{Case, Metric, metric::seconds, scenario::Capacity};

/// What one run measured.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub(crate) figures: BTreeMap<Metric, f64>,
    pub(crate) timeline: Timeline,
    pub(crate) has_breaker: bool,
}

impl Outcome {
    /// A figure, if this run has it. With no success there is no p99, for example.
    pub fn figure(&self, metric: Metric) -> Option<f64> {
        self.figures.get(&metric).copied()
    }

    pub(super) fn of(case: &Case, state: &mut State) -> Self {
        // A breaker that nobody calls any more keeps its state, which then says nothing.
        let Calls { open, last_lost, last_success, .. } = state.tally.dependency;
        let last_call = last_lost.max(last_success).filter(|_| open == 0);
        state.breakers.finish(last_call.unwrap_or(case.horizon()), &mut state.tally.timeline);
        let figures =
            Metric::ALL.iter().filter_map(|&metric| Some((metric, measure(metric, case, state)?)));
        Self {
            figures: figures.collect(),
            timeline: state.tally.timeline.clone(),
            has_breaker: !state.breakers.is_empty(),
        }
    }
}

fn measure(
    metric: Metric,
    case: &Case,
    State { server, tally, breakers, .. }: &State,
) -> Option<f64> {
    let calls = &tally.dependency;
    let lost = (calls.started - calls.latency.len()) as f64;
    let per_call = |count: f64| (calls.started > 0).then(|| count / calls.started as f64);
    let latency = |quantile| {
        (!calls.latency.is_empty()).then(|| time_at(quantile, &calls.latency, calls.latency.len()))
    };
    let (during, replicas) = (&tally.during_faults, case.dependency.replicas);
    let per_call_during_faults = |count: f64| {
        (case.requests.is_some() && during.calls > 0).then(|| count / during.calls as f64)
    };
    let (callers, through) = (case.callers_until_success(), &tally.time_to_get_through);
    match metric {
        Metric::Callers => Some(callers? as f64),
        Metric::NeverThrough => Some((callers? - through.len()) as f64),
        Metric::ThroughP50 => Some(time_at(0.5, through, callers?)),
        Metric::ThroughP99 => Some(time_at(0.99, through, callers?)),
        Metric::AttemptsPerCaller => Some(tally.attempts as f64 / callers? as f64),
        Metric::Calls => Some(calls.started as f64),
        Metric::Attempts => Some(tally.attempts as f64),
        Metric::AttemptsPerCall => per_call(tally.attempts as f64),
        Metric::Hits => Some(tally.hits as f64),
        Metric::Lost => Some(lost),
        Metric::LostShare => per_call(lost),
        Metric::Avoidable => per_call_during_faults(lost - during.unavoidable),
        Metric::FaultLoad => per_call_during_faults(during.attempts as f64),
        Metric::FaultLost => replicas.and(per_call_during_faults(lost)),
        Metric::SentToFaulty => replicas.and(per_call_during_faults(during.at_faulty as f64)),
        Metric::FaultP99 => during
            .time_to_end
            .as_ref()
            .filter(|_| during.calls > 0)
            .map(|times| time_at(0.99, times, during.calls)),
        Metric::LeastShare => {
            let (least, all) =
                (tally.once_healed.iter().min()?, tally.once_healed.iter().sum::<u64>());
            (all > 0).then(|| (least * u64::from(case.replicas())) as f64 / all as f64)
        }
        Metric::Back => time_to_recover(case, calls),
        Metric::Goodput => Some(tally.successes_in_time as f64 / case.duration.as_secs_f64()),
        Metric::CapacityUsed => {
            let capacity = case.total_capacity().filter(|capacity| *capacity > 0.0)?;
            Some(tally.successes_in_time as f64 / capacity)
        }
        Metric::P50 => latency(0.5),
        Metric::P99 => latency(0.99),
        Metric::P999 => latency(0.999),
        // Shedding the neighbour's calls must not pass for answering them quickly.
        Metric::NeighbourP99 => {
            case.neighbour.map(|_| time_at(0.99, &tally.neighbour.latency, tally.neighbour.started))
        }
        Metric::Waves => {
            matches!(case.dependency.capacity, Some(Capacity::Arrivals { collapse: Some(_), .. }))
                .then_some(server.waves as f64)
        }
        Metric::Trips => Some(breakers.trips as f64),
        Metric::ToTrip => {
            let began = case.faults.iter().map(|fault| fault.span.start).min()?;
            Some(seconds(breakers.first_trip?.saturating_sub(began)))
        }
        Metric::OpenGrowth => breakers.least_growth,
    }
}

fn time_to_recover(case: &Case, calls: &Calls) -> Option<f64> {
    let all_clear = case.all_clear()?;
    let (recovered, last) = match case.callers_until_success() {
        Some(callers) => (calls.latency.len() == callers, calls.last_success),
        // Losses that stop only because the calls do are no recovery.
        None => {
            let last_tenth = case.duration - (case.duration - all_clear) / 10;
            (calls.open == 0 && calls.last_lost < Some(last_tenth), calls.last_lost)
        }
    };
    Some(if recovered {
        seconds(last.unwrap_or_default().saturating_sub(all_clear))
    } else {
        f64::INFINITY
    })
}

/// A quantile of `count` times. Those that `millis` lacks never ended.
fn time_at(quantile: f64, millis: &Histogram<u64>, count: u64) -> f64 {
    let quantile = quantile * (count as f64 / millis.len() as f64);
    if quantile <= 1.0 {
        seconds(Duration::from_millis(millis.value_at_quantile(quantile)))
    } else {
        f64::INFINITY
    }
}
