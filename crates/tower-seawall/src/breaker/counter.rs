//! What each trip rule remembers while the breaker is closed.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::{trip::Rule, window::Mean};

/// An outcome that says something about the dependency.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) failed: bool,
    /// The time to the response's head. It is zero unless a rule needs it.
    pub(super) latency: Duration,
}

/// A rule and its memory.
#[derive(Debug)]
pub(super) struct Counter {
    pub(super) rule: Rule,
    memory: Memory,
}

#[derive(Debug)]
enum Memory {
    Bucket(Option<Bucket>),
    Streak(usize),
    Failures(VecDeque<Instant>),
    Mean(Box<Mean>),
}

impl Counter {
    pub(super) fn new(rule: Rule) -> Self {
        let memory = match rule {
            Rule::Density => Memory::Bucket(None),
            Rule::Consecutive(_) => Memory::Streak(0),
            Rule::Count { .. } => Memory::Failures(VecDeque::new()),
            _ => Memory::Mean(Box::default()),
        };
        Self { rule, memory }
    }

    /// Counts an outcome, and says whether the rule is now met.
    pub(super) fn add(&mut self, Sample { failed, latency }: Sample, now: Instant) -> bool {
        match (self.rule, &mut self.memory) {
            (Rule::Density, Memory::Bucket(bucket)) => Bucket::add(bucket, failed, now),
            (Rule::Consecutive(limit), Memory::Streak(streak)) => {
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
        }
    }

    /// Whether a success would change nothing, so that it need not be counted at all.
    pub(super) fn ignores_success(&self) -> bool {
        matches!(self.memory, Memory::Bucket(None) | Memory::Streak(0) | Memory::Failures(_))
    }
}

/// The default rule's faults. An empty bucket is `None`.
#[derive(Debug)]
pub(super) struct Bucket {
    faults: u32,
    /// When it was last empty.
    since: Instant,
    leaked: Instant,
}

impl Bucket {
    pub(super) const TRIPS_AT: u32 = 12;
    /// So it fills only while over two thirds of attempts fail. Below that, an open breaker would
    /// lose more calls than the dependency does.
    pub(super) const SUCCESS_DRAINS: u32 = 2;
    /// One reset connection fails every call on it at once, and is no outage.
    pub(super) const MUST_LAST: Duration = Duration::from_millis(100);
    const LEAK_EVERY: Duration = Duration::from_secs(30);

    fn add(slot: &mut Option<Self>, failed: bool, now: Instant) -> bool {
        if let Some(bucket) = slot {
            let leaks = now
                .saturating_duration_since(bucket.leaked)
                .div_duration_f64(Self::LEAK_EVERY) as u32;
            bucket.leaked += Self::LEAK_EVERY * leaks;
            let drained = if failed { 0 } else { Self::SUCCESS_DRAINS };
            bucket.faults = bucket.faults.saturating_sub(leaks.saturating_add(drained));
        }
        slot.take_if(|bucket| bucket.faults == 0);
        failed && {
            let bucket = slot.get_or_insert(Self { faults: 0, since: now, leaked: now });
            bucket.faults = Self::TRIPS_AT.min(bucket.faults + 1);
            bucket.faults == Self::TRIPS_AT
                && now.saturating_duration_since(bucket.since) >= Self::MUST_LAST
        }
    }
}
