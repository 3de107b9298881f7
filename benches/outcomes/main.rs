//! Puts each library through the simulator's faults. The peers' breakers ignore a paused clock, so
//! this runs in real time: every stack in every scenario at once, for about a minute.

mod stacks;

use comfy_table::{Table, presets};
use futures_util::future::join_all;
use seawall_cli::{Case, Metric, Scenario};

use self::stacks::STACKS;

const SEED: u64 = 1;
const SCENARIOS: [(&str, &[Metric]); 7] = [
    ("blip", &[Metric::Hits, Metric::Lost, Metric::Back]),
    ("outage", &[Metric::Hits, Metric::Lost, Metric::Back]),
    ("noise", &[Metric::LostShare]),
    ("backlog", &[Metric::Lost, Metric::Back]),
    ("burst", &[Metric::Lost]),
    ("chain", &[Metric::Hits]),
    ("brownout", &[Metric::LostShare]),
];

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let scenarios = SCENARIOS.map(|(name, metrics)| (Scenario::built_in(name).unwrap(), metrics));
    let cases = scenarios.iter().flat_map(|(scenario, metrics)| {
        scenario.cases().iter().map(|case| rows(scenario.name(), case, metrics))
    });

    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header(["Scenario", "Figure"].into_iter().chain(STACKS.map(|(name, _)| name)));
    table.add_rows(join_all(cases).await.into_iter().flatten());
    println!("{table}");
}

async fn rows(name: &str, case: &Case, metrics: &[Metric]) -> Vec<Vec<String>> {
    let outcomes = join_all(STACKS.map(|(_, stack)| case.run_through(SEED, stack))).await;
    let row = |&metric: &Metric| {
        let title = format!("`{name}` {}", case.about()).trim_end().to_owned();
        let figures = outcomes.iter().map(|outcome| metric.show(outcome.figure(metric).unwrap()));
        [title, metric.label().to_owned()].into_iter().chain(figures).collect()
    };
    metrics.iter().map(row).collect()
}
