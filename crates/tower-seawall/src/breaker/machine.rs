//! The breaker's state machine. It is handed the time, and does no I/O.

use std::{num::NonZeroU64, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    Cooldown, Reason, Snapshot, State, Trip,
    cooldown::Outage,
    counter::{Counter, Sample},
};
use crate::{
    Health,
    plumbing::{Random, after},
};

/// A closed breaker that trips again before this many successes is still in the same outage...
const SUCCESSES_TO_END_OUTAGE: u32 = 50;
/// ...unless it stayed closed this long.
const TIME_TO_END_OUTAGE: Duration = Duration::from_secs(30);
/// What a call is told to wait while a probe is out. A probe's length cannot be known.
const WAIT_FOR_PROBE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) trip: Trip,
    pub(crate) cooldown: Cooldown,
    pub(crate) probes: usize,
    pub(crate) concurrent_probes: usize,
    pub(crate) probe_timeout: Duration,
    pub(crate) dry_run: bool,
}

/// Proof of admission, which comes back with the call's outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub(super) generation: u64,
    pub(super) probe: Option<NonZeroU64>,
}

impl Ticket {
    /// For a call that only a dry run lets through. Generations start at 1, so it never counts.
    pub(super) const VOID: Self = Self { generation: 0, probe: None };
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Transition {
    pub(super) from: State,
    pub(super) to: State,
    pub(super) reason: Reason,
    pub(super) time: Instant,
}

#[derive(Debug)]
enum Phase {
    Closed { counters: Vec<Counter>, recovering: Option<Recovery> },
    Open { outage: Outage, until: Instant },
    HalfOpen { outage: Outage, probes: Vec<Probe>, issued: NonZeroU64, successes: usize },
    ForcedOpen,
    ForcedClosed,
}

#[derive(Debug)]
struct Probe {
    id: NonZeroU64,
    expires: Instant,
}

/// The first calls after closing, while a relapse would continue the outage.
#[derive(Clone, Copy, Debug)]
struct Recovery {
    outage: Outage,
    closed_at: Instant,
    successes: u32,
}

#[derive(Debug)]
pub(super) struct Machine {
    pub(super) settings: Arc<Settings>,
    phase: Phase,
    /// Counts changes of phase, so that a call admitted before one changes nothing after it.
    pub(super) generation: u64,
    random: Random,
    tripped_at: Option<Instant>,
    /// The time open before the last trip.
    open_before: Duration,
    trips: u64,
    failures: u64,
    rejections: u64,
}

impl Machine {
    pub(super) fn new(settings: Arc<Settings>, random: Random) -> Self {
        Self {
            phase: closed(&settings.trip, None),
            settings,
            generation: 1,
            random,
            tripped_at: None,
            open_before: Duration::ZERO,
            trips: 0,
            failures: 0,
            rejections: 0,
        }
    }

    pub(super) fn state(&self) -> State {
        match self.phase {
            Phase::Closed { .. } | Phase::ForcedClosed => State::Closed,
            Phase::Open { .. } | Phase::ForcedOpen => State::Open,
            Phase::HalfOpen { .. } => State::HalfOpen,
        }
    }

    /// Whether a success would change nothing.
    pub(super) fn ignores_success(&self) -> bool {
        match &self.phase {
            Phase::Closed { counters, recovering } => {
                recovering.is_none() && counters.iter().all(Counter::ignores_success)
            }
            Phase::HalfOpen { .. } => false,
            Phase::Open { .. } | Phase::ForcedOpen | Phase::ForcedClosed => true,
        }
    }

    /// Ends a cooldown that is over. Nothing runs in the background, so this precedes every step.
    pub(super) fn advance(&mut self, now: Instant) -> Option<Transition> {
        let Phase::Open { outage, until } = self.phase else { return None };
        if now < until {
            return None;
        }
        let half_open =
            Phase::HalfOpen { outage, probes: Vec::new(), issued: NonZeroU64::MIN, successes: 0 };
        self.enter(half_open, Reason::CooldownOver, until)
    }

    /// Admits a call, or says how long to wait if that is known.
    pub(super) fn admit(&mut self, now: Instant) -> Result<Ticket, Option<Duration>> {
        let generation = self.generation;
        let wait = match &mut self.phase {
            Phase::Closed { .. } | Phase::ForcedClosed => {
                return Ok(Ticket { generation, probe: None });
            }
            Phase::Open { until, .. } => Some(until.saturating_duration_since(now)),
            Phase::ForcedOpen => None,
            Phase::HalfOpen { probes, issued, .. } => {
                // An overdue probe gives up its place, but its answer still counts if it comes.
                probes.retain(|probe| now < probe.expires);
                if probes.len() < self.settings.concurrent_probes {
                    *issued = issued.saturating_add(1);
                    probes.push(Probe {
                        id: *issued,
                        expires: after(now, self.settings.probe_timeout),
                    });
                    return Ok(Ticket { generation, probe: Some(*issued) });
                }
                Some(WAIT_FOR_PROBE.min(self.settings.probe_timeout))
            }
        };
        self.rejections += 1;
        Err(wait)
    }

    /// Counts a call's outcome, unless the breaker has changed phase since it was admitted.
    pub(super) fn record(
        &mut self,
        ticket: Ticket,
        health: Health,
        latency: Duration,
        now: Instant,
    ) -> Option<Transition> {
        let slow = self.settings.trip.slow_limit().is_some_and(|limit| latency > limit);
        let failed = match health {
            Health::Success => Some(false),
            Health::Failure => Some(true),
            Health::Cancelled => slow.then_some(true),
            Health::Neutral => None,
        };
        self.failures += u64::from(failed == Some(true));
        if ticket.generation != self.generation {
            return None;
        }
        match ticket.probe {
            Some(id) => self.judge_probe(id, failed.map(|failed| failed || slow), now),
            None => self.count(Sample { failed: failed?, latency }, now),
        }
    }

    fn count(&mut self, sample: Sample, now: Instant) -> Option<Transition> {
        let Phase::Closed { counters, recovering } = &mut self.phase else { return None };
        recovering.take_if(|recovery| {
            recovery.successes += u32::from(!sample.failed);
            recovery.successes >= SUCCESSES_TO_END_OUTAGE
                || now.saturating_duration_since(recovery.closed_at) >= TIME_TO_END_OUTAGE
        });
        let reason = counters
            .iter_mut()
            .find_map(|counter| counter.add(sample, now).then(|| counter.rule.reason()))?;
        let outage = recovering.map_or(Outage::new(now), |recovery| recovery.outage);
        self.open(Outage { failed_probes: 0, ..outage }, reason, now)
    }

    fn judge_probe(
        &mut self,
        id: NonZeroU64,
        failed: Option<bool>,
        now: Instant,
    ) -> Option<Transition> {
        let Phase::HalfOpen { outage, probes, successes, .. } = &mut self.phase else {
            return None;
        };
        let mut outage = *outage;
        probes.retain(|probe| probe.id != id);
        if failed? {
            outage.failed_probes = outage.failed_probes.saturating_add(1);
            return self.open(outage, Reason::ProbeFailed, now);
        }
        *successes += 1;
        if *successes < self.settings.probes {
            return None;
        }
        let recovery = Recovery { outage, closed_at: now, successes: 0 };
        self.enter(closed(&self.settings.trip, Some(recovery)), Reason::ProbesSucceeded, now)
    }

    fn open(&mut self, mut outage: Outage, reason: Reason, now: Instant) -> Option<Transition> {
        let cooldown = self.settings.cooldown.length(outage, now, &mut self.random);
        if outage.failed_probes == 0 {
            outage.last_trip_cooldown = cooldown;
        }
        self.enter(Phase::Open { outage, until: after(now, cooldown) }, reason, now)
    }

    pub(super) fn force_open(&mut self, now: Instant) -> Option<Transition> {
        self.enter(Phase::ForcedOpen, Reason::Forced, now)
    }

    pub(super) fn force_closed(&mut self, now: Instant) -> Option<Transition> {
        self.enter(Phase::ForcedClosed, Reason::Forced, now)
    }

    pub(super) fn reset(&mut self, now: Instant) -> Option<Transition> {
        self.enter(closed(&self.settings.trip, None), Reason::Reset, now)
    }

    /// Changes the settings and keeps the state. New rules start with nothing counted, and a
    /// cooldown under way is cut to the longest that the new settings allow.
    pub(super) fn reconfigure(
        &mut self,
        settings: Arc<Settings>,
        now: Instant,
    ) -> Option<Transition> {
        let old = std::mem::replace(&mut self.settings, settings);
        match &mut self.phase {
            Phase::ForcedOpen | Phase::ForcedClosed => {}
            _ if self.settings.trip.rules.is_empty() => return self.reset(now),
            Phase::Closed { recovering, .. } if old.trip != self.settings.trip => {
                self.phase = closed(&self.settings.trip, *recovering);
            }
            Phase::Open { until, .. } => {
                *until = after(now, self.settings.cooldown.longest()).min(*until)
            }
            Phase::Closed { .. } | Phase::HalfOpen { .. } => {}
        }
        None
    }

    fn enter(&mut self, phase: Phase, reason: Reason, time: Instant) -> Option<Transition> {
        let (from, open_for) = (self.state(), self.open_for(time));
        self.phase = phase;
        self.generation += 1;
        let to = self.state();
        if to == State::Closed {
            self.open_before += open_for;
        } else if from == State::Closed {
            self.tripped_at = Some(time);
            self.trips += 1;
        }
        (from != to).then_some(Transition { from, to, reason, time })
    }

    fn open_for(&self, now: Instant) -> Duration {
        let since = self.tripped_at.filter(|_| self.state() != State::Closed);
        since.map_or(Duration::ZERO, |since| now.saturating_duration_since(since))
    }

    pub(super) fn snapshot(&self, now: Instant) -> Snapshot {
        Snapshot {
            state: self.state(),
            forced: matches!(self.phase, Phase::ForcedOpen | Phase::ForcedClosed),
            tripped_at: self.tripped_at,
            open_for: self.open_for(now),
            total_open: self.open_before + self.open_for(now),
            retry_after: match self.phase {
                Phase::Open { until, .. } => Some(until.saturating_duration_since(now)),
                _ => None,
            },
            trips: self.trips,
            failures: self.failures,
            rejections: self.rejections,
        }
    }
}

fn closed(trip: &Trip, recovering: Option<Recovery>) -> Phase {
    Phase::Closed { counters: trip.rules.iter().copied().map(Counter::new).collect(), recovering }
}
