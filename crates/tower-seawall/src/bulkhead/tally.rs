//! One window of calls, as the adaptive limit sees it.

use std::time::Duration;

/// At this weight, a tenth of calls refused as overload costs half as much again.
const OVERLOAD_WEIGHT: f64 = 4.0;
/// A window ends when its cost is known to this relative error...
const PRECISION: f64 = 0.05;
/// ...or to this one, if it has already lasted several turnovers...
const ROUGH_PRECISION: f64 = 0.12;
/// ...or is this many errors away from the cost that would change the decision.
const CLEAR_MARGIN: f64 = 5.0;
const FEWEST_CALLS: f64 = 30.0;

/// How one call ended.
#[derive(Clone, Copy, Debug)]
pub(super) enum Sample {
    Answered(Duration),
    Overloaded,
}

#[derive(Debug, Default)]
pub(super) struct Tally {
    overloaded: f64,
    latencies: Sums,
    /// The cost goes by logarithms, so that a few slow calls do not drown out many fast ones.
    logs: Sums,
    /// The most calls in flight.
    pub(super) peak: usize,
}

#[derive(Debug, Default)]
struct Sums {
    count: f64,
    sum: f64,
    squares: f64,
}

impl Sums {
    fn add(&mut self, value: f64) {
        (self.count, self.sum, self.squares) =
            (self.count + 1.0, self.sum + value, self.squares + value * value);
    }
}

impl Tally {
    pub(super) fn add(&mut self, sample: Sample, in_flight: usize) {
        self.peak = self.peak.max(in_flight);
        match sample {
            Sample::Overloaded => self.overloaded += 1.0,
            Sample::Answered(latency) => {
                let seconds = latency.as_secs_f64().max(1e-6);
                self.latencies.add(seconds);
                self.logs.add(seconds.ln());
            }
        }
    }

    /// The typical latency, raised by the share of overloads, once it is known well enough to
    /// compare with `threshold`.
    pub(super) fn cost(&self, threshold: Option<f64>, age: Duration) -> Option<f64> {
        let Sums { count: answered, sum, squares } = self.logs;
        let calls = answered + self.overloaded;
        // Calls end in waves, so a shorter window might see only the quick ones, or only refusals.
        if calls < FEWEST_CALLS.max(self.peak as f64) || age < self.turnover() {
            return None;
        }
        if answered == 0.0 {
            return Some(f64::INFINITY);
        }
        let (mean, share) = (sum / answered, self.overloaded / calls);
        let variance =
            squares / answered - mean * mean + OVERLOAD_WEIGHT.powi(2) * share * (1.0 - share);
        let (log_cost, error) =
            (mean + OVERLOAD_WEIGHT * share, (variance.max(0.0) / calls).sqrt());
        let is_clear = threshold
            .is_some_and(|threshold| (log_cost - threshold.ln()).abs() > CLEAR_MARGIN * error);
        let precision = if age / 8 >= self.turnover() { ROUGH_PRECISION } else { PRECISION };
        (error <= precision || is_clear).then(|| log_cost.exp())
    }

    pub(super) fn has_many_overloads(&self) -> bool {
        self.overloaded > 0.1 * (self.overloaded + self.logs.count)
    }

    /// How long the calls that are in flight at one moment last, on average.
    pub(super) fn turnover(&self) -> Duration {
        Duration::try_from_secs_f64(self.latencies.squares / self.latencies.sum).unwrap_or_default()
    }
}
