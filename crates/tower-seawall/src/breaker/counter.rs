//! What each trip rule remembers while the breaker is closed.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::{streak::Streak, trip::Rule, window::Mean};

/// An outcome that says something about the dependency.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample<'a> {
    pub(super) failed: bool,
    /// The time to the response's head. It is zero unless the attempt was timed.
    pub(super) latency: Duration,
    pub(super) path: &'a str,
    /// Whether that is well above the usual latency.
    pub(super) was_slow: bool,
}

/// A rule and its memory.
#[derive(Debug)]
pub(super) struct Counter {
    pub(super) rule: Rule,
    memory: Memory,
}

#[derive(Debug)]
enum Memory {
    Streak(Streak),
    InARow(usize),
    Failures(VecDeque<Instant>),
    Mean(Box<Mean>),
}

impl Counter {
    pub(super) fn new(rule: Rule) -> Self {
        let memory = match rule {
            Rule::Density => Memory::Streak(Streak::default()),
            Rule::Consecutive(_) => Memory::InARow(0),
            Rule::Count { .. } => Memory::Failures(VecDeque::new()),
            _ => Memory::Mean(Box::default()),
        };
        Self { rule, memory }
    }

    /// Counts an outcome. If the rule is now met, says since when which prefix has been failing.
    pub(super) fn add(&mut self, sample: Sample<'_>, now: Instant) -> Option<(Instant, &str)> {
        let Sample { failed, latency, .. } = sample;
        let is_met = match (self.rule, &mut self.memory) {
            (_, Memory::Streak(streak)) => return streak.add(sample, now),
            (Rule::Consecutive(limit), Memory::InARow(streak)) => {
                *streak = if failed { *streak + 1 } else { 0 };
                *streak >= limit
            }
            (Rule::Count { failures, within }, Memory::Failures(times)) => {
                times.extend(failed.then_some(now));
                while times
                    .front()
                    .is_some_and(|&time| now.saturating_duration_since(time) > within)
                {
                    times.pop_front();
                }
                times.len() >= failures
            }
            (Rule::FailureRate { rate, window }, Memory::Mean(mean)) => {
                mean.add(failed.into(), window, now).is_some_and(|mean| mean >= rate)
            }
            (Rule::SlowRate { rate, slower_than, window }, Memory::Mean(mean)) => mean
                .add((latency > slower_than).into(), window, now)
                .is_some_and(|mean| mean >= rate),
            (Rule::AverageLatency { over, window }, Memory::Mean(mean)) => mean
                .add(latency.as_nanos(), window, now)
                .is_some_and(|mean| mean > over.as_nanos() as f64),
            _ => unreachable!("a counter's memory is made for its rule"),
        };
        is_met.then_some((now, ""))
    }

    /// Forgets what led to a trip. The default rule keeps its odds, or takes the probes' if those are higher.
    pub(super) fn restart(&mut self, odds: f64) {
        match &mut self.memory {
            Memory::Streak(streak) => streak.restart(odds),
            _ => *self = Self::new(self.rule),
        }
    }

    /// Whether a success would change nothing, so that it need not be counted at all.
    pub(super) fn ignores_success(&self) -> bool {
        match &self.memory {
            Memory::Streak(streak) => streak.ignores_success(),
            memory => matches!(memory, Memory::InARow(0) | Memory::Failures(_)),
        }
    }
}
