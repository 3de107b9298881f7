//! Puts each library through the simulator's faults. The peers' breakers ignore a paused clock, so
//! this runs in real time: every stack in every scenario at once, for two and a half minutes. Give
//! names after `--` to run only those scenarios.

mod stacks;

use comfy_table::{Table, presets};
use futures_util::future::join_all;
use seawall_cli::{Case, Metric, Outcome, Scenario};

use self::stacks::STACKS;

const SEED: u64 = 1;
const SCENARIOS: [(&str, &[Metric]); 7] = [
    ("blip", &[Metric::Hits, Metric::Lost, Metric::Back]),
    ("outage", &[Metric::Hits, Metric::Lost, Metric::Back]),
    ("noise", &[Metric::AttemptsPerCall, Metric::LostShare]),
    ("backlog", &[Metric::Hits, Metric::Lost, Metric::Back]),
    ("burst", &[Metric::Hits, Metric::Lost]),
    ("chain", &[Metric::Hits]),
    ("brownout", &[Metric::AttemptsPerCall, Metric::LostShare]),
];

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let named: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let scenarios: Vec<_> = SCENARIOS
        .into_iter()
        .filter(|(name, _)| named.is_empty() || named.iter().any(|it| it == name))
        .map(|(name, metrics)| (Scenario::built_in(name).unwrap(), metrics))
        .collect();
    let cases = scenarios.iter().flat_map(|(scenario, metrics)| {
        scenario.cases().iter().map(|case| Compared::run(scenario.name(), case, metrics))
    });
    let cases = join_all(cases).await;

    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header(["Scenario", "Figure"].into_iter().chain(STACKS.map(|(name, _)| name)));
    table.add_rows(cases.iter().flat_map(Compared::rows));
    println!("{table}\n\nDoes a tuned peer have both fewer lost calls and fewer hits?");
    cases.iter().for_each(|case| println!("- {}: {}", case.title, case.verdict()));
}

struct Compared {
    title: String,
    metrics: &'static [Metric],
    /// One for each of the stacks, of which ours is the last.
    outcomes: Vec<Outcome>,
}

impl Compared {
    async fn run(name: &str, case: &Case, metrics: &'static [Metric]) -> Self {
        let outcomes = join_all(STACKS.map(|(_, stack)| case.run_through(SEED, stack))).await;
        Self {
            title: format!("`{name}` {}", case.about()).trim_end().to_owned(),
            metrics,
            outcomes,
        }
    }

    fn rows(&self) -> impl Iterator<Item = Vec<String>> {
        self.metrics.iter().map(|&metric| {
            let figures = self.outcomes.iter().map(|it| metric.show(it.figure(metric).unwrap()));
            [self.title.clone(), metric.label().to_owned()].into_iter().chain(figures).collect()
        })
    }

    fn verdict(&self) -> String {
        let figures =
            |outcome: &Outcome| [Metric::Lost, Metric::Hits].map(|it| outcome.figure(it).unwrap());
        let [our_lost, our_hits] = figures(self.outcomes.last().unwrap());
        let better: Vec<_> = (STACKS.iter().zip(self.outcomes.iter().map(figures)))
            .filter(|((name, _), [lost, hits])| {
                name.ends_with("tuned") && *lost < our_lost && *hits < our_hits
            })
            .map(|((name, _), [lost, hits])| format!("{name}, has {lost} and {hits}"))
            .collect();
        if our_hits == 0.0 {
            "no. The dependency is never down, so there are no hits.".to_owned()
        } else if better.is_empty() {
            "no.".to_owned()
        } else {
            format!("YES. We have {our_lost} and {our_hits}; {}.", better.join("; "))
        }
    }
}
