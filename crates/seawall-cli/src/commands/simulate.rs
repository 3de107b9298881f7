//! `seawall simulate`.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use seawall_cli::{Case, Comparison, Scenario};
use tower_seawall::{Policies, Policy};

use super::Report;

/// With fewer calls for each strategy, a simulation is over before a bar could be read.
const CALLS_IN_A_LONG_RUN: f64 = 100_000.0;
const BAR_STEPS: u64 = 1000;

#[derive(Debug, clap::Args)]
pub(crate) struct Simulate {
    /// A built-in scenario's name, or a scenario file in TOML
    #[arg(required_unless_present = "list")]
    scenario: Option<PathBuf>,
    /// Names the built-in scenarios
    #[arg(long, exclusive = true)]
    list: bool,
    /// A policy file, to test in place of the scenario's own policy
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Which of that file's policies to test, if not its defaults
    #[arg(long, value_name = "NAME", requires = "config")]
    policy: Option<String>,
    /// The first run's seed. The same seed gives the same output
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// How many runs to make, each with the next seed
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=1000))]
    runs: u64,
    /// Prints JSON in place of tables
    #[arg(long)]
    json: bool,
    /// Also writes a self-contained page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl Simulate {
    pub(crate) fn run(self) -> anyhow::Result<Report> {
        let Some(name) = &self.scenario else { return Ok(Report { text: list(), passed: true }) };
        let mut scenario =
            name.to_str().and_then(Scenario::built_in).map_or_else(|| Scenario::load(name), Ok)?;
        if let Some(config) = &self.config {
            scenario = scenario.with_policy(&choose_policy(config, self.policy.as_deref())?)?;
        }
        let last_seed = self.seed.checked_add(self.runs - 1).context("give a lower --seed")?;
        // Found out now, and not after a long run. An earlier page stays until there is a new one.
        self.with_page(|path| fs::File::options().append(true).create(true).open(path).map(drop))?;

        let bar = self.progress_bar(&scenario);
        let comparison = Comparison::run(&scenario, self.seed..=last_seed, |done| {
            bar.set_position((done * BAR_STEPS as f64) as u64);
        });
        bar.finish_and_clear();

        self.with_page(|path| fs::write(path, comparison.to_html()))?;
        let text =
            if self.json { format!("{}\n", comparison.to_json()) } else { comparison.to_string() };
        Ok(Report { text, passed: comparison.findings().all(|finding| finding.met) })
    }

    fn with_page(&self, write: impl FnOnce(&Path) -> io::Result<()>) -> anyhow::Result<()> {
        let Some(path) = &self.html else { return Ok(()) };
        write(path).with_context(|| format!("{} cannot be written", path.display()))
    }

    fn progress_bar(&self, scenario: &Scenario) -> ProgressBar {
        let calls: f64 = scenario.cases().iter().map(Case::most_calls).sum();
        if calls * (self.runs as f64) < CALLS_IN_A_LONG_RUN {
            return ProgressBar::hidden();
        }
        let style = ProgressStyle::with_template("{wide_bar} {percent}%, about {eta} left");
        ProgressBar::new(BAR_STEPS).with_style(style.expect("the template is valid"))
    }
}

fn list() -> String {
    let line = |scenario: Scenario| format!("{:11}{}\n", scenario.name(), scenario.about());
    Scenario::all_built_in().map(line).collect()
}

fn choose_policy(config: &Path, name: Option<&str>) -> anyhow::Result<Policy> {
    let policies = Policies::load(config)?;
    let chosen = policies.iter().find(|policy| name.is_none_or(|name| policy.name() == name));
    chosen.cloned().with_context(|| {
        let known: Vec<_> = policies.iter().map(Policy::name).take(20).collect();
        let name = name.unwrap_or_default();
        format!("{} has no policy {name:?}; give one of {known:?}", config.display())
    })
}
