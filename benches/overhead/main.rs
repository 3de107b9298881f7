//! What a call costs through each layer and each stack, beside the same job done by other crates.
//!
//! Every case runs once in each of several rounds, so that a noisy moment, or the placement of two
//! threads, cannot favour one contender. The table at the end has each case's median round.
//!
//! With `-- instructions TEXT`, it counts the instructions of the comparisons whose names end with that text.

mod driver;
mod generic;
mod instructions;
mod peers;
mod scaling;
mod wire;

use std::{fmt::Write, time::Duration};

use criterion::Criterion;

const ROUNDS: usize = 5;

/// One contender in one comparison.
struct Case {
    comparison: String,
    contender: &'static str,
    /// Makes this many calls, and says how long they took.
    run: Box<dyn FnMut(u64) -> Duration>,
    /// Nanoseconds for a call, in each round.
    rounds: Vec<f64>,
}

#[derive(Default)]
struct Cases(Vec<Case>);

impl Cases {
    fn add(
        &mut self,
        comparison: impl Into<String>,
        contender: &'static str,
        run: impl FnMut(u64) -> Duration + 'static,
    ) {
        self.0.push(Case {
            comparison: comparison.into(),
            contender,
            run: Box::new(run),
            rounds: Vec::new(),
        });
    }
}

fn median(values: &mut [f64]) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

fn main() {
    let mut cases = Cases::default();
    generic::add(&mut cases);
    scaling::add(&mut cases);
    wire::add(&mut cases);
    let order: Vec<_> = cases.0.iter().map(|case| case.comparison.clone()).collect();
    cases.0.sort_by_key(|case| order.iter().position(|name| *name == case.comparison));

    if instructions::count_if_asked(&mut cases) {
        return;
    }

    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(20))
        .measurement_time(Duration::from_millis(80))
        .sample_size(10)
        .nresamples(1001)
        .configure_from_args();
    for round in 1..=ROUNDS {
        for Case { comparison, contender, run, rounds } in &mut cases.0 {
            let mut samples = Vec::new();
            criterion.bench_function(&format!("{comparison}/{contender}/{round}"), |bencher| {
                bencher.iter_custom(|calls| {
                    let time = run(calls);
                    samples.push(time.as_nanos() as f64 / calls as f64);
                    time
                });
            });
            // The first were the warm-up.
            let measured = samples.len().saturating_sub(10);
            rounds.extend(median(&mut samples[measured..]));
        }
    }

    println!("\n| Comparison | Nanoseconds for a call |\n|---|---|");
    for comparison in cases.0.chunk_by_mut(|a, b| a.comparison == b.comparison) {
        let mut row = String::new();
        for case in comparison.iter_mut() {
            if let Some(nanos) = median(&mut case.rounds) {
                write!(
                    row,
                    "{}{} {nanos:.0}",
                    if row.is_empty() { "" } else { "; " },
                    case.contender
                )
                .unwrap();
            }
        }
        if !row.is_empty() {
            println!("| {} | {row} |", comparison[0].comparison);
        }
    }
}
