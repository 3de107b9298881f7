//! The `seawall` program.

mod commands;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::Parser;

use self::commands::{Check, Queue, Simulate};

/// See what a tower-seawall policy does in an outage before you ship it.
#[derive(Debug, Parser)]
#[command(name = "seawall", version)]
#[command(after_help = "Exits with 1 if an expectation is missed, and with 2 on bad input.")]
enum Command {
    /// Runs the real layers through a scenario, beside four simpler strategies
    Simulate(Simulate),
    /// Validates a policy file, and explains each policy in plain words
    Check(Check),
    /// Shows, retries and discards the requests in a retry queue
    Queue(Queue),
}

fn main() -> ExitCode {
    let report = match Command::parse() {
        Command::Simulate(simulate) => simulate.run(),
        Command::Check(check) => check.run(),
        Command::Queue(queue) => queue.run(),
    };
    let printed = report.and_then(|report| match io::stdout().write_all(report.text.as_bytes()) {
        // A reader such as `head` has seen enough, which changes no verdict.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(report.passed),
    });
    match printed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
