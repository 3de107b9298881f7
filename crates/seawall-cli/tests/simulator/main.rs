//! The simulator, the program, the fault layer, and the outcomes that the defaults promise.

mod aws;
mod check;
mod fault_layer;
mod model;
mod program;
mod rates;
mod refusals;
mod replicas;
mod sweep;
mod targets;

use std::{fs, ops::RangeInclusive, process::Command};

use seawall_cli::{Metric, Scenario, Strategy};

const SEEDS: RangeInclusive<u64> = 1..=20;

/// Asserts that `scenario` has expectations, and that each holds on every seed.
fn assert_holds(scenario: &Scenario, seeds: RangeInclusive<u64>) {
    for case in scenario.cases() {
        let findings = case.verify(seeds.clone());
        assert!(!findings.is_empty(), "{} expects nothing", scenario.name());
        for finding in findings {
            println!("{} {}: {finding}", scenario.name(), case.about());
            assert!(finding.met, "{} {}: {finding}", scenario.name(), case.about());
        }
    }
}

/// One figure of one run of a scenario file's text.
fn figure(text: &str, strategy: Strategy, metric: Metric) -> f64 {
    let scenario = Scenario::parse("test", text).unwrap();
    scenario.cases()[0].simulate(strategy, 1).figure(metric).unwrap()
}

struct Ran {
    code: i32,
    /// With each run of white space as one space, so that wrapping does not matter.
    words: String,
    stdout: String,
    stderr: String,
    folder: tempfile::TempDir,
}

/// Runs the program in a new folder that holds `files`.
fn seawall(arguments: &str, files: &[(&str, &str)]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let mut program = Command::new(env!("CARGO_BIN_EXE_seawall"));
    let output = program.args(arguments.split(' ')).current_dir(&folder).output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    Ran {
        code: output.status.code().unwrap(),
        words: stdout.split_whitespace().collect::<Vec<_>>().join(" "),
        stdout,
        stderr: String::from_utf8(output.stderr).unwrap(),
        folder,
    }
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
