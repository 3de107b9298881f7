//! Instructions for a call, from valgrind's callgrind. Unlike times, they are the same on every processor.

use std::{env, process::Command};

use crate::Cases;

/// Tells a copy of this program which case to run, and for how many calls.
const CASE: &str = "SEAWALL_BENCH_CASE";
/// The difference between two runs leaves out the set-up.
const CALLS: [u64; 2] = [20_000, 120_000];

/// Says whether the program's work is done.
pub fn count_if_asked(Cases(cases): &mut Cases) -> bool {
    if let Ok(order) = env::var(CASE) {
        let (index, calls) = order.split_once(' ').unwrap();
        (cases[index.parse::<usize>().unwrap()].run)(calls.parse().unwrap());
        return true;
    }
    let Some(name) = env::args().skip_while(|argument| argument != "instructions").nth(1) else {
        return false;
    };
    println!("| Comparison | Contender | Instructions for a call |\n|---|---|---|");
    for (index, case) in cases.iter().enumerate().filter(|(_, it)| it.comparison.ends_with(&name)) {
        let [few, many] = CALLS.map(|calls| total(index, calls));
        let each = (many - few) / (CALLS[1] - CALLS[0]);
        println!("| {} | {} | {each} |", case.comparison, case.contender);
    }
    true
}

fn total(case: usize, calls: u64) -> u64 {
    let output = Command::new("valgrind")
        .args(["--tool=callgrind", "--callgrind-out-file=/dev/null"])
        .arg(env::current_exe().unwrap())
        .env(CASE, format!("{case} {calls}"))
        .output()
        .expect("is valgrind installed?");
    let report = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{report}");
    let (_, total) = report.rsplit_once("refs:").unwrap();
    total.trim().replace(',', "").parse().unwrap()
}
