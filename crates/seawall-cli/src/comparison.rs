//! Every strategy on every seed, and what became of the expectations.

use std::{
    collections::BTreeMap,
    fmt,
    ops::RangeInclusive,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use rayon::prelude::*;
use serde::Serialize;

use crate::{Case, Metric, Outcome, Scenario, Strategy, scenario::Expectation};

/// A scenario's outcomes, side by side. It displays as tables and small charts for a terminal.
#[derive(Debug)]
pub struct Comparison<'a> {
    pub(crate) scenario: &'a Scenario,
    pub(crate) seeds: RangeInclusive<u64>,
    pub(crate) cases: Vec<Compared<'a>>,
}

#[derive(Debug)]
pub(crate) struct Compared<'a> {
    pub(crate) case: &'a Case,
    pub(crate) strategies: BTreeMap<Strategy, Runs>,
    pub(crate) findings: Vec<Finding>,
}

/// One strategy's runs. Only the first keeps its timeline.
#[derive(Debug)]
pub(crate) struct Runs {
    pub(crate) first: Outcome,
    pub(crate) figures: Vec<BTreeMap<Metric, f64>>,
}

/// How one expectation fared on its worst seed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The expectation, in words.
    pub expected: String,
    /// Whether it held on every seed.
    pub met: bool,
    /// The worst figure, in words.
    pub worst: String,
    /// The seed that gave it.
    pub seed: u64,
}

impl<'a> Comparison<'a> {
    /// Runs every strategy on each of `seeds`, on all cores. `progress` is told, from any thread,
    /// what fraction is done.
    ///
    /// # Panics
    ///
    /// If `seeds` is empty.
    pub fn run(
        scenario: &'a Scenario,
        seeds: RangeInclusive<u64>,
        progress: impl Fn(f64) + Sync,
    ) -> Self {
        let runs = scenario.cases().len() * Strategy::ALL.len() * seeds.clone().count();
        let percents_done = AtomicU64::new(0);
        let advance = |percent| {
            let done = percents_done.fetch_add(percent, Relaxed) + percent;
            progress(done as f64 / 100.0 / runs as f64);
        };
        let compare = |case| Compared::new(case, &Strategy::ALL, &seeds, &advance);
        Self { scenario, cases: scenario.cases().iter().map(compare).collect(), seeds }
    }

    /// How each expectation fared.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.cases.iter().flat_map(|case| &case.findings)
    }
}

impl Case {
    /// How each expectation fares on `seeds`. It runs only the strategies that they name.
    ///
    /// # Panics
    ///
    /// If `seeds` is empty.
    pub fn verify(&self, seeds: RangeInclusive<u64>) -> Vec<Finding> {
        let is_named = |strategy: &Strategy| {
            let names = |it: &Expectation| it.strategy == *strategy || it.times == Some(*strategy);
            self.expectations.iter().any(names)
        };
        let named: Vec<_> = Strategy::ALL.into_iter().filter(is_named).collect();
        Compared::new(self, &named, &seeds, &|_| {}).findings
    }
}

impl<'a> Compared<'a> {
    fn new(
        case: &'a Case,
        strategies: &[Strategy],
        seeds: &RangeInclusive<u64>,
        advance: &(impl Fn(u64) + Sync),
    ) -> Self {
        let run = |&strategy| {
            let simulate = |seed| case.simulate_with_progress(strategy, seed, advance);
            let outcomes: Vec<_> = seeds.clone().into_par_iter().map(simulate).collect();
            let figures = outcomes.iter().map(|outcome| outcome.figures.clone()).collect();
            let first = outcomes.into_iter().next().expect("there is a seed");
            (strategy, Runs { first, figures })
        };
        let strategies = strategies.par_iter().map(run).collect();
        let judge = |expectation| Finding::new(expectation, &strategies, seeds.clone());
        Self { case, findings: case.expectations.iter().map(judge).collect(), strategies }
    }

    /// A row for each metric that some strategy has: its label, and then each strategy's mean.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (&'static str, Vec<String>)> {
        // Where callers go on until they succeed, a quick refusal would look like one more loss.
        let has_callers = self.case.callers_until_success().is_some();
        let shown =
            Metric::ALL.iter().filter(move |metric| !(has_callers && metric.is_about_calls()));
        shown.filter_map(|&metric| {
            let means = || self.strategies.values().map(|runs| runs.mean(metric));
            let cells = means().map(|mean| mean.map_or("-".to_owned(), |mean| metric.show(mean)));
            means().any(|mean| mean.is_some()).then(|| (metric.label(), cells.collect()))
        })
    }
}

impl Runs {
    fn figure(&self, run: usize, metric: Metric) -> Option<f64> {
        self.figures[run].get(&metric).copied()
    }

    /// The mean of the runs that have the figure.
    pub(crate) fn mean(&self, metric: Metric) -> Option<f64> {
        let values: Vec<_> = self.figures.iter().filter_map(|run| run.get(&metric)).collect();
        (!values.is_empty()).then(|| values.iter().copied().sum::<f64>() / values.len() as f64)
    }
}

impl Finding {
    fn new(
        expectation: &Expectation,
        strategies: &BTreeMap<Strategy, Runs>,
        seeds: RangeInclusive<u64>,
    ) -> Self {
        let measures = seeds.enumerate().map(|(run, seed)| {
            let figure = |strategy| strategies[&strategy].figure(run, expectation.metric);
            let other = expectation.times.and_then(figure);
            (seed, expectation.measure(figure(expectation.strategy), other))
        });
        let worse = |worst: (u64, _), next: (u64, _)| {
            if expectation.badness(next.1) > expectation.badness(worst.1) { next } else { worst }
        };
        let (seed, worst) = measures.reduce(worse).expect("there is a seed");
        Self {
            expected: expectation.to_string(),
            met: worst.is_some_and(|worst| expectation.is_met_by(worst)),
            worst: worst.map_or("no such figure".to_owned(), |worst| expectation.show(worst)),
            seed,
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { expected, met, worst, seed } = self;
        let verdict = if *met { "[met]" } else { "[MISSED]" };
        write!(f, "{verdict:8} {expected} (worst: {worst}, on seed {seed})")
    }
}
