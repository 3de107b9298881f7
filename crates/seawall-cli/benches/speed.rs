//! How many calls the simulator gets through in a second, on one thread.

use comfy_table::{Table, presets};
use indicatif::HumanCount;
use seawall_cli::{Metric, Scenario, Strategy};
use tokio::time::Instant;

/// The fastest round is reported, as the one least disturbed by other programs.
const ROUNDS: u64 = 10;

fn main() {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header(["calls a second"].into_iter().chain(Strategy::ALL.map(Strategy::label)));
    for name in ["blip", "outage", "noise", "backlog", "burst", "unbalanced", "tail"] {
        let scenario = Scenario::built_in(name).expect("it is built in");
        let fastest = |strategy| {
            let round = |seed| {
                let start = Instant::now();
                let outcome = scenario.cases()[0].simulate(strategy, seed);
                let calls = outcome.figure(Metric::Calls).expect("calls are always counted");
                (calls / start.elapsed().as_secs_f64()) as u64
            };
            HumanCount((0..ROUNDS).map(round).max().unwrap_or_default()).to_string()
        };
        table.add_row([name.to_owned()].into_iter().chain(Strategy::ALL.map(fastest)));
    }
    println!("{table}");
}
