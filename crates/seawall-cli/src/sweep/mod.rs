//! Faults drawn at random, which a policy cannot have been fitted to.

mod draw;
mod family;

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use rayon::prelude::*;
use serde::Serialize;
use tower_seawall::Policy;

pub use self::family::Family;
pub(crate) use self::family::Target;
use crate::{Metric, Scenario, ScenarioError, Strategy};

/// Which cases to draw, and what to run through them.
#[derive(Clone, Debug)]
pub struct Sweep {
    /// The same seed gives the same cases and figures.
    pub seed: u64,
    /// The families to draw from.
    pub families: Vec<Family>,
    /// How many cases to draw from each.
    pub cases: u32,
    /// The strategies to compare.
    pub strategies: Vec<Strategy>,
    /// The policy under test, in place of the default one with a 1 s attempt timeout.
    pub policy: Option<Policy>,
}

impl Default for Sweep {
    fn default() -> Self {
        Self {
            seed: 1,
            families: Family::ALL.to_vec(),
            cases: 30,
            strategies: vec![Strategy::None, Strategy::Jitter, Strategy::Policy],
            policy: None,
        }
    }
}

/// What a sweep measured. It displays as a table for a terminal, and with `{:#}` lists each case.
#[derive(Debug)]
pub struct SweepResults {
    pub(crate) sweep: Sweep,
    pub(crate) families: Vec<FamilyResults>,
}

#[derive(Debug)]
pub(crate) struct FamilyResults {
    pub(crate) family: Family,
    pub(crate) cases: Vec<CaseResults>,
}

#[derive(Debug, Serialize)]
pub(crate) struct CaseResults {
    pub(crate) number: u32,
    pub(crate) about: String,
    pub(crate) strategies: BTreeMap<Strategy, Figures>,
}

/// One strategy in one case.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Figures {
    /// In percent.
    pub(crate) avoidable: f64,
    pub(crate) load: f64,
}

/// One strategy over a family's cases.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Summary {
    pub(crate) mean: f64,
    pub(crate) worst: f64,
    pub(crate) load: f64,
}

impl Sweep {
    /// Runs every case, on all cores. `progress` is told, from any thread, what fraction is done.
    ///
    /// It fails if the policy's retries make a case too large.
    pub fn run(mut self, progress: impl Fn(f64) + Sync) -> Result<SweepResults, ScenarioError> {
        self.families.sort();
        self.families.dedup();
        self.strategies.sort();
        self.strategies.dedup();

        let mut drawn = Vec::new();
        for family in &self.families {
            for number in 1..=self.cases {
                let scenario = family.draw(self.seed, number);
                let own = self.policy.as_ref().map(|policy| scenario.with_policy(policy));
                drawn.push((number, own.transpose()?.unwrap_or(scenario)));
            }
        }
        let calls = |scenario: &Scenario| scenario.cases()[0].most_calls() as u64;
        let total: u64 = drawn.iter().map(|(_, scenario)| calls(scenario)).sum();
        let done = AtomicU64::new(0);
        // One at a time, since a case may be 200 times the size of the next.
        let cases = drawn.par_iter().with_max_len(1).map(|(number, scenario)| {
            let measure = |&strategy| (strategy, Figures::measure(scenario, strategy));
            let strategies = self.strategies.iter().map(measure).collect();
            let done = done.fetch_add(calls(scenario), Relaxed) + calls(scenario);
            progress(done as f64 / total as f64);
            CaseResults { number: *number, about: scenario.about().to_owned(), strategies }
        });
        let mut cases = cases.collect::<Vec<_>>().into_iter();
        let families = self.families.iter().map(|&family| FamilyResults {
            family,
            cases: cases.by_ref().take(self.cases as usize).collect(),
        });
        Ok(SweepResults { families: families.collect(), sweep: self })
    }
}

impl SweepResults {
    /// The families in which the policy missed its target.
    pub fn missed(&self) -> Vec<Family> {
        self.families.iter().filter(|it| it.is_met() == Some(false)).map(|it| it.family).collect()
    }
}

impl Figures {
    fn measure(scenario: &Scenario, strategy: Strategy) -> Self {
        let outcome = scenario.cases()[0].simulate(strategy, scenario.seed());
        let figure = |metric| outcome.figure(metric).expect("calls are made during the fault");
        Self { avoidable: figure(Metric::Avoidable) * 100.0, load: figure(Metric::FaultLoad) }
    }
}

impl FamilyResults {
    /// `None` if the strategy was not run.
    pub(crate) fn summary(&self, strategy: Strategy) -> Option<Summary> {
        let all = || self.cases.iter().filter_map(|case| case.strategies.get(&strategy));
        let mean = |of: fn(&Figures) -> f64| all().map(of).sum::<f64>() / self.cases.len() as f64;
        let worst = all().map(|it| it.avoidable).reduce(f64::max)?;
        Some(Summary { mean: mean(|it| it.avoidable), worst, load: mean(|it| it.load) })
    }

    /// Whether the policy met the target, if it was run.
    pub(crate) fn is_met(&self) -> Option<bool> {
        let (Summary { mean, worst, load }, most) =
            (self.summary(Strategy::Policy)?, self.family.target());
        Some(mean <= most.mean && worst <= most.worst && most.load.is_none_or(|most| load <= most))
    }
}
