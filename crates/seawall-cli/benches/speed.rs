//! How many calls the simulator gets through in a second.

use comfy_table::{Table, presets};
use indicatif::HumanCount;
use seawall_cli::{Comparison, Metric, Scenario, Strategy};
use tokio::time::Instant;

/// The fastest round is reported, as the one least disturbed by other programs.
const ROUNDS: usize = 7;
/// Enough runs to keep every core busy.
const RUNS: u64 = 4;

fn main() {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header(["Calls a second", "The policy, one thread", "All strategies, all cores"]);
    for name in ["blip", "outage", "noise", "backlog", "burst", "tail"] {
        let scenario = Scenario::built_in(name).expect("it is built in");
        let policy = || {
            let calls =
                |case: &seawall_cli::Case| case.simulate(Strategy::Policy, 1).figure(Metric::Calls);
            scenario.cases().iter().filter_map(calls).sum()
        };
        // These scenarios make the same calls under every strategy and seed.
        let all_calls = policy() * (Strategy::ALL.len() as u64 * RUNS) as f64;
        let all = || {
            Comparison::run(&scenario, 1..=RUNS, |_| {});
            all_calls
        };
        table.add_row([name.to_owned(), fastest(policy), fastest(all)]);
    }
    println!("{table}");
}

/// `simulate` returns how many calls it made.
fn fastest(simulate: impl Fn() -> f64) -> String {
    let round = |_| {
        let start = Instant::now();
        (simulate() / start.elapsed().as_secs_f64()) as u64
    };
    HumanCount((0..ROUNDS).map(round).max().unwrap_or_default()).to_string()
}
