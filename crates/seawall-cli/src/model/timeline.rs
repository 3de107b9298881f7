//! What happened when, in a fixed number of steps however long the run.

use std::{ops::Range, time::Duration};

use serde::Serialize;

use crate::Case;

const MOST_STEPS: u128 = 500;

/// Series over the scenario's duration, with one value for each step.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Timeline {
    #[serde(skip)]
    step: Duration,
    pub(crate) step_seconds: f64,
    /// Attempts a second that reached the dependency.
    pub(crate) load: Vec<f64>,
    /// Attempts a second that it could serve. It is empty if there is no limit.
    pub(crate) capacity: Vec<f64>,
    /// Successful calls a second.
    pub(crate) successes: Vec<f64>,
    /// The share of the breakers that were open.
    pub(crate) open: Vec<f64>,
    /// The share that were half-open.
    pub(crate) half_open: Vec<f64>,
}

impl Timeline {
    pub(super) fn new(case: &Case) -> Self {
        let step = case.duration.as_millis().div_ceil(MOST_STEPS);
        let steps = case.duration.as_millis() / step;
        let (step, zeros) = (Duration::from_millis(step as u64), vec![0.0; steps as usize]);
        Self {
            step,
            step_seconds: step.as_secs_f64(),
            capacity: (0..steps as u32).filter_map(|at| case.capacity_at(step * at)).collect(),
            load: zeros.clone(),
            successes: zeros.clone(),
            open: zeros.clone(),
            half_open: zeros,
        }
    }

    fn index(&self, time: Duration) -> usize {
        (time.as_millis() as u64 / self.step.as_millis() as u64) as usize
    }

    /// Counts one event toward a rate.
    pub(super) fn count(&mut self, series: fn(&mut Self) -> &mut Vec<f64>, now: Duration) {
        let (index, rate) = (self.index(now), 1.0 / self.step_seconds);
        if let Some(value) = series(self).get_mut(index) {
            *value += rate;
        }
    }

    /// Adds `weight` to a share for the length of `span`.
    pub(super) fn cover(
        &mut self,
        series: fn(&mut Self) -> &mut Vec<f64>,
        span: Range<Duration>,
        weight: f64,
    ) {
        let (step, first, last) = (self.step, self.index(span.start), self.index(span.end));
        for (index, value) in series(self).iter_mut().enumerate().take(last + 1).skip(first) {
            let start = step * index as u32;
            let overlap = span.end.min(start + step).saturating_sub(span.start.max(start));
            *value += weight * overlap.div_duration_f64(step);
        }
    }
}
