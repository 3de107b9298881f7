//! Every strategy on every seed, and what became of the expectations.

use std::{collections::BTreeMap, ops::RangeInclusive};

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
    /// Runs every strategy on each of `seeds`. `progress` is told what fraction is done.
    ///
    /// # Panics
    ///
    /// If `seeds` is empty, or if called from async code.
    pub fn run(
        scenario: &'a Scenario,
        seeds: RangeInclusive<u64>,
        mut progress: impl FnMut(f64),
    ) -> Self {
        let runs = scenario.cases().len() * Strategy::ALL.len() * seeds.clone().count();
        let mut done = 0.0;
        let cases = scenario.cases().iter().map(|case| {
            Compared::new(case, Strategy::ALL, &seeds, |strategy, seed| {
                let report = |part| progress((done + part) / runs as f64);
                let outcome = case.simulate_with_progress(strategy, seed, report);
                done += 1.0;
                outcome
            })
        });
        Self { scenario, cases: cases.collect(), seeds }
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
    /// If `seeds` is empty, or if called from async code.
    pub fn verify(&self, seeds: RangeInclusive<u64>) -> Vec<Finding> {
        let is_named = |strategy: &Strategy| {
            let names = |it: &Expectation| it.strategy == *strategy || it.times == Some(*strategy);
            self.expectations.iter().any(names)
        };
        let named = Strategy::ALL.into_iter().filter(is_named);
        Compared::new(self, named, &seeds, |strategy, seed| self.simulate(strategy, seed)).findings
    }
}

impl<'a> Compared<'a> {
    fn new(
        case: &'a Case,
        strategies: impl IntoIterator<Item = Strategy>,
        seeds: &RangeInclusive<u64>,
        mut simulate: impl FnMut(Strategy, u64) -> Outcome,
    ) -> Self {
        let run = |strategy| {
            let mut outcomes = seeds.clone().map(|seed| simulate(strategy, seed));
            let first = outcomes.next().expect("there is a seed");
            let figures = [first.figures.clone()].into_iter().chain(outcomes.map(|it| it.figures));
            (strategy, Runs { figures: figures.collect(), first })
        };
        let strategies = strategies.into_iter().map(run).collect();
        let judge = |expectation| Finding::new(expectation, &strategies, seeds.clone());
        Self { case, findings: case.expectations.iter().map(judge).collect(), strategies }
    }

    /// A row for each metric that some strategy has: its label, and then each strategy's mean.
    pub(crate) fn rows(&self) -> impl Iterator<Item = (&'static str, Vec<String>)> {
        Metric::ALL.iter().filter_map(|&metric| {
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

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { expected, met, worst, seed } = self;
        let verdict = if *met { "met" } else { "MISSED" };
        write!(f, "{verdict:6} {expected} (worst: {worst}, on seed {seed})")
    }
}
