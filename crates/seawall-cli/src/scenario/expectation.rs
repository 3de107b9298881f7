//! What a scenario says that a figure must be.

use std::fmt;

use super::format::Bounds;
use crate::{Metric, Strategy, metric::Unit};

/// One bound on one figure.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Expectation {
    pub(crate) strategy: Strategy,
    pub(crate) metric: Metric,
    side: Side,
    bound: f64,
    /// The strategy whose figure the bound multiplies.
    pub(crate) times: Option<Strategy>,
}

#[derive(Clone, Copy, Debug)]
enum Side {
    AtLeast,
    Above,
    AtMost,
    Below,
}

impl Expectation {
    /// One for each of `bounds`.
    pub(super) fn all(
        strategy: Strategy,
        metric: Metric,
        Bounds { at_least, above, at_most, below, times }: Bounds,
    ) -> Result<Vec<Self>, &'static str> {
        let wants_time = metric.unit() == Unit::Seconds && times.is_none();
        let wants_fraction = metric.unit() == Unit::Share && times.is_none();
        let sides = [Side::AtLeast, Side::Above, Side::AtMost, Side::Below];
        let mut all = Vec::new();
        for (side, amount) in sides.into_iter().zip([at_least, above, at_most, below]) {
            match amount {
                Some(amount) if wants_time && !amount.is_time => {
                    return Err("this figure is a time; give one such as \"500ms\", or \"never\"");
                }
                Some(amount) if !wants_time && amount.is_time => {
                    return Err("this bound is no time; give a plain number");
                }
                Some(amount) if wants_fraction && amount.value > 1.0 => {
                    return Err("this figure is a share; give a fraction up to 1, such as 0.05");
                }
                Some(amount) => {
                    all.push(Self { strategy, metric, side, bound: amount.value, times });
                }
                None => {}
            }
        }
        if all.is_empty() { Err("give at_least, above, at_most or below") } else { Ok(all) }
    }

    /// What to hold against the bound, given the figure and that of the strategy it multiplies.
    pub(crate) fn measure(&self, figure: Option<f64>, other: Option<f64>) -> Option<f64> {
        match (self.times, figure?, other) {
            (None, figure, _) => Some(figure),
            // Zero is as much as zero, and never as late as never.
            (Some(_), figure, other) => Some(if figure == other? { 1.0 } else { figure / other? }),
        }
    }

    pub(crate) fn is_met_by(&self, measure: f64) -> bool {
        match self.side {
            Side::AtLeast => measure >= self.bound,
            Side::Above => measure > self.bound,
            Side::AtMost => measure <= self.bound,
            Side::Below => measure < self.bound,
        }
    }

    /// A number that is greater for a worse `measure`. The worst is to have none.
    pub(crate) fn badness(&self, measure: Option<f64>) -> (bool, f64) {
        let sign = if matches!(self.side, Side::AtLeast | Side::Above) { -1.0 } else { 1.0 };
        (measure.is_none(), sign * measure.unwrap_or_default())
    }

    pub(crate) fn show(&self, measure: f64) -> String {
        match self.times {
            Some(_) => format!("{} times", (measure * 1e3).round() / 1e3),
            None => self.metric.show(measure),
        }
    }
}

impl fmt::Display for Expectation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = match self.side {
            Side::AtLeast if self.bound.is_infinite() => "is",
            Side::AtLeast => "at least",
            Side::Above => "above",
            Side::AtMost => "at most",
            Side::Below => "below",
        };
        let (strategy, metric) = (self.strategy.label(), self.metric.label());
        write!(f, "{strategy}: {metric} {side} {}", self.show(self.bound))?;
        self.times.map_or(Ok(()), |other| write!(f, " that of {}", other.label()))
    }
}
