//! A comparison or a sweep, for a terminal, a program and a browser.

mod chart;
mod html;
mod json;
mod sweep;
mod sweep_chart;
mod terminal;

use crate::{Comparison, comparison::Compared};

impl Comparison<'_> {
    /// Which runs the tables and the charts show.
    fn describe_seeds(&self) -> String {
        match (self.seeds.start(), self.seeds.end()) {
            (first, last) if first == last => format!("Seed {first}."),
            (first, last) => {
                format!(
                    "Tables give the mean of seeds {first} to {last}. Charts show seed {first}."
                )
            }
        }
    }
}

impl Compared<'_> {
    fn describe_policy(&self) -> String {
        format!("The policy under test is {:?}.", self.case.policy.name())
    }

    /// The highest load and the most successes of any strategy. All rows share that scale, or a storm
    /// and a trickle would look alike.
    fn peaks(&self) -> (f64, f64) {
        let timelines = || self.strategies.values().map(|runs| &runs.first.timeline);
        (peak(timelines().flat_map(|it| &it.load)), peak(timelines().flat_map(|it| &it.successes)))
    }
}

fn peak<'a>(values: impl IntoIterator<Item = &'a f64>) -> f64 {
    values.into_iter().copied().fold(0.0, f64::max)
}
