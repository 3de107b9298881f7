//! The adaptive limit's decisions.
//!
//! The limit moves by the gradient between a baseline cost and the current one, so it settles where
//! calls cost half as much again as they do unloaded. The hard part is the baseline. A long average
//! creeps up under steady overload, and the least latency ever seen is wrong once the work changes.
//! So the baseline is measured, by halving the limit for a moment and seeing whether that helps.

use std::time::Duration;

use super::tally::{Sample, Tally};

/// How much more than the baseline a call may cost.
const TOLERANCE: f64 = 1.5;
/// A halving has helped if the cost falls to this fraction.
const HELPED: f64 = 0.8;
/// If it falls to this, nearly in proportion, then half the limit was still too much.
const STILL_OVERLOADED: f64 = 0.6;
/// How many windows under pressure pass between trials of half of it.
const WINDOWS_BETWEEN_TRIALS: u32 = 20;
/// The most that one window adds: little just after a cut, and more with each good window.
const GROWTH: std::ops::RangeInclusive<f64> = 0.03..=0.5;

#[derive(Debug)]
pub(super) struct Gradient {
    floor: f64,
    ceiling: f64,
    /// The limit climbs back to where it started even when the slots are not needed.
    start: f64,
    limit: f64,
    growth: f64,
    baseline: Option<f64>,
    tally: Tally,
    /// Until then, the calls that end were mostly admitted under an earlier limit.
    settles_at: Duration,
    is_new: bool,
    was_bad: bool,
    until_trial: u32,
    trial: Option<Trial>,
}

/// The slots in use and the cost just before a halving.
#[derive(Clone, Copy, Debug)]
struct Trial {
    in_use: f64,
    cost: f64,
}

impl Gradient {
    pub(super) fn new(start: usize, floor: usize, ceiling: usize) -> Self {
        Self {
            floor: floor as f64,
            ceiling: ceiling as f64,
            start: start as f64,
            limit: start as f64,
            growth: *GROWTH.end(),
            baseline: None,
            tally: Tally::default(),
            settles_at: Duration::ZERO,
            is_new: true,
            was_bad: false,
            until_trial: 0,
            trial: None,
        }
    }

    /// Counts a call that has ended, and returns the new limit if that ends a window. `now` is the
    /// time since any fixed moment.
    pub(super) fn record(
        &mut self,
        sample: Sample,
        in_flight: usize,
        now: Duration,
    ) -> Option<usize> {
        if now < self.settles_at {
            return None;
        }
        self.tally.add(sample, in_flight);
        let threshold = self
            .trial
            .map(|trial| HELPED * trial.cost)
            .or(self.baseline.map(|cost| TOLERANCE * cost));
        let cost = self.tally.cost(threshold, now - self.settles_at)?;
        let window = std::mem::take(&mut self.tally);
        let in_use = self.limit.min(window.peak as f64);

        let next = match self.trial.take() {
            _ if cost.is_infinite() => in_use / 2.0,
            // The very first calls to end are the quickest, and ran with the least company.
            _ if std::mem::take(&mut self.is_new) => self.limit,
            Some(trial) => self.after_trial(trial, cost),
            None => {
                // Instant refusals fill no slots, and yet they show that the dependency is pressed.
                let is_pressed = in_use >= self.limit.floor() || window.has_many_overloads();
                self.follow_gradient(cost, in_use, is_pressed)
            }
        };
        self.limit = next.clamp(self.floor, self.ceiling);
        self.settles_at = now.saturating_add(window.turnover());
        Some(self.limit.round() as usize)
    }

    fn follow_gradient(&mut self, cost: f64, in_use: f64, is_pressed: bool) -> f64 {
        if is_pressed && self.baseline.is_none_or(|baseline| cost < STILL_OVERLOADED * baseline) {
            // There is no baseline, or the work has become lighter than it says.
            self.until_trial = 0;
        }
        self.until_trial = self.until_trial.saturating_sub(is_pressed.into());
        let baseline = self.baseline.unwrap_or(cost);
        let gradient = TOLERANCE * baseline / cost;

        // One bad window may be one step too far. If a second follows, the baseline may be wrong.
        let was_bad = std::mem::replace(&mut self.was_bad, gradient < HELPED);
        if (was_bad && gradient < HELPED) || (is_pressed && self.until_trial == 0) {
            self.trial = Some(Trial { in_use, cost });
            return in_use / 2.0;
        }
        self.baseline = Some(baseline);
        // Half steps, since a cost that rises steeply would otherwise make the limit swing.
        let step = gradient.sqrt().clamp(HELPED, 1.0 + self.growth);
        self.growth =
            if gradient < 1.0 { *GROWTH.start() } else { GROWTH.end().min(1.5 * self.growth) };
        if step < 1.0 || in_use >= self.limit / 2.0 {
            self.limit * step
        } else {
            (self.limit * step).min(self.start.max(self.limit))
        }
    }

    fn after_trial(&mut self, before: Trial, cost: f64) -> f64 {
        let helped = cost <= HELPED * before.cost;
        let confirms_baseline =
            self.baseline.is_some_and(|baseline| (0.9..1.1).contains(&(cost / baseline)));
        // If halving did not help, the cost is the dependency's own, and not of our making.
        let baseline = self.baseline.filter(|_| helped).map_or(cost, |baseline| baseline.min(cost));
        self.baseline = Some(baseline);
        if cost <= STILL_OVERLOADED * before.cost && !confirms_baseline && self.limit > self.floor {
            self.trial = Some(Trial { in_use: self.limit, cost });
            return self.limit / 2.0;
        }
        self.until_trial = WINDOWS_BETWEEN_TRIALS;
        let gradient = TOLERANCE * baseline / before.cost;
        if gradient < 1.0 {
            self.growth = *GROWTH.start();
        }
        before.in_use * gradient.clamp(0.5, 1.0)
    }
}
