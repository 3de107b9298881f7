//! Every figure of every run, for a program to read.

use serde_json::{Value, json};

use crate::{Comparison, Metric, comparison::Compared};

impl Comparison<'_> {
    /// The comparison as JSON. Times are in seconds, or are the string `"never"`.
    pub fn to_json(&self) -> Value {
        json!({
            "scenario": self.scenario.name(),
            "about": self.scenario.about(),
            "seeds": self.seeds.clone().collect::<Vec<_>>(),
            "passed": self.findings().all(|finding| finding.met),
            "cases": self.cases.iter().map(case).collect::<Vec<_>>(),
        })
    }
}

fn case(compared: &Compared<'_>) -> Value {
    let strategies = compared.strategies.iter().map(|(strategy, runs)| {
        let each = runs.figures.iter().map(|run| figures(|metric| run.get(&metric).copied()));
        json!({
            "strategy": strategy,
            "mean": figures(|metric| runs.mean(metric)),
            "runs": each.collect::<Vec<_>>(),
            "timeline": runs.first.timeline,
        })
    });
    json!({
        "about": compared.case.about(),
        "policy": compared.case.policy.name(),
        "strategies": strategies.collect::<Vec<_>>(),
        "expectations": compared.findings,
    })
}

fn figures(figure: impl Fn(Metric) -> Option<f64>) -> Value {
    let value = |metric| match figure(metric) {
        // JSON has no infinity.
        Some(f64::INFINITY) => json!("never"),
        figure => json!(figure),
    };
    let all = Metric::ALL.iter().map(|&metric| (metric, value(metric)));
    json!(all.collect::<std::collections::BTreeMap<_, _>>())
}
