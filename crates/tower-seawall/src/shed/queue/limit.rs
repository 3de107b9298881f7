//! The limit on calls in flight, while a queue is too long.
//!
//! By Little's law, a new call will take the number of calls in flight divided by the throughput. The
//! target for that is a little above the latency with no queue, so that what they wait for is never idle.

use super::{
    trend::Overload,
    window::{Latencies, Outcome},
};
use crate::{
    clock::Moment,
    shed::{rank::Rank, shedding::Shedding},
};

/// The target is this many times the unloaded latency, plus the slack.
const HEADROOM: f64 = 1.5;
const SLACK: f64 = 0.05;
/// This many calls are always let in, so that there is something to measure.
const FLOOR: f64 = 2.0;
/// A round needs this many calls, which give its means to within about a tenth.
const ROUND_CALLS: f64 = 100.0;
/// How many times the target a round lasts at least: with those calls, and without them.
const SHORT_ROUND: f64 = 2.0;
const LONG_ROUND: f64 = 8.0;
/// A call that takes this many times as long as the first queue is a long poll.
const LONG_POLL: f64 = 4.0;
/// Cutting the calls in flight to this share should cut a queue's latency at least to the next.
const FEWER: f64 = 0.7;
const QUICKER: f64 = 0.9;
/// Each round, a raised unloaded latency sinks to this share, so that one too high is found out.
const SINK: f64 = 0.98;

#[derive(Debug)]
pub(super) struct Limit {
    pub(super) shedding: Shedding,
    pub(super) in_flight: u32,
    /// How many of those are in no queue, as long polls are not.
    parked: f64,
    /// Answers a second.
    throughput: f64,
    /// The latency with no queue, as it seems to be now.
    unloaded: f64,
    overload: Overload,
    /// The load that later rounds are compared with, to see if fewer calls are quicker.
    anchor: Load,
    last_end: Moment,
    has_shed: bool,
    round: Option<Round>,
}

/// The means of a round.
#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    in_flight: f64,
    pub(super) latency: f64,
}

/// The calls that have ended since the limit last moved.
#[derive(Debug)]
struct Round {
    began: Moment,
    latencies: Latencies,
    answers: f64,
    fewest_in_flight: u32,
}

impl Limit {
    pub(super) fn new(overload: Overload, now: Moment) -> Self {
        let Overload { usual, latency, wait, throughput } = overload;
        Self {
            shedding: Shedding::new(wait, now),
            in_flight: 0,
            parked: 0.0,
            throughput,
            unloaded: usual,
            overload,
            anchor: Load { in_flight: throughput * latency, latency },
            last_end: now,
            has_shed: false,
            round: None,
        }
    }

    fn target(&self) -> f64 {
        HEADROOM * self.unloaded + SLACK
    }

    pub(super) fn is_far_over(&self, load: Load) -> bool {
        load.latency > HEADROOM * self.target()
    }

    pub(super) fn admits(&mut self, rank: Option<Rank>, now: Moment) -> bool {
        let target = self.target();
        // The queue has had time to drain, so what is still in flight waits for something else.
        if now.seconds_since(self.last_end) > self.overload.wait.max(SHORT_ROUND * target) {
            (self.parked, self.last_end) = (self.in_flight.into(), now);
        }
        let queued = f64::from(self.in_flight) - self.parked;
        let wait = if queued < FLOOR { 0.0 } else { queued / self.throughput };
        let is_admitted = rank.is_none_or(|rank| self.shedding.admits(rank, wait, target, now));
        self.in_flight += u32::from(is_admitted);
        self.has_shed |= !is_admitted;
        is_admitted
    }

    pub(super) fn leave(&mut self, outcome: Outcome, now: Moment) {
        self.in_flight -= 1;
        let (Outcome::Answered(latency) | Outcome::Lost(latency)) = outcome else { return };
        if latency > LONG_POLL * self.overload.wait.max(self.overload.latency) {
            return;
        }
        self.last_end = now;
        // Calls from before the limit say nothing of it.
        if latency > now.seconds_since(self.shedding.began) {
            return;
        }
        let round = self.round.get_or_insert(Round {
            began: now,
            latencies: Latencies::default(),
            answers: 0.0,
            fewest_in_flight: u32::MAX,
        });
        round.latencies.add(latency);
        round.answers += f64::from(matches!(outcome, Outcome::Answered(_)));
        round.fewest_in_flight = round.fewest_in_flight.min(self.in_flight);
    }

    /// Measures the throughput again, if the round is over. Returns its load, once the first queue is gone.
    pub(super) fn end_round(&mut self, now: Moment) -> Option<Load> {
        let target = self.target();
        let Round { began, latencies, answers, fewest_in_flight } =
            self.round.take_if(|round| {
                let length =
                    if round.latencies.count < ROUND_CALLS { LONG_ROUND } else { SHORT_ROUND };
                now.seconds_since(round.began) >= length * target
            })?;
        let seconds = now.seconds_since(began);
        let load = Load { in_flight: latencies.sum / seconds, latency: latencies.mean() };
        // Fewer answers mean less capacity only if there was a queue to answer.
        let was_full = std::mem::take(&mut self.has_shed) && load.latency > target;
        let throughput = answers.max(1.0) / seconds;
        self.throughput = if was_full { throughput } else { throughput.max(self.throughput) };
        // Until then, the calls of the first queue would pass for long polls.
        let has_drained = began.seconds_since(self.shedding.began) > self.overload.wait;
        has_drained.then(|| {
            self.parked = (f64::from(fewest_in_flight) - load.in_flight).max(0.0);
            load
        })
    }

    /// Learns the unloaded latency from a round. Says whether the limit is of any use.
    pub(super) fn learn(&mut self, load: Load) -> bool {
        self.unloaded = self.overload.usual.max(SINK * self.unloaded).min(load.latency);
        let is_at_floor = self.throughput * self.target() <= FLOOR;
        let is_fewer = is_at_floor || load.in_flight < FEWER * self.anchor.in_flight;
        let is_quicker = load.latency < QUICKER * self.anchor.latency;
        if is_fewer && !is_quicker && load.latency > 0.0 {
            // So this latency is the handler's own, and the cut is undone.
            (self.unloaded, self.throughput) = (load.latency, self.anchor.in_flight / load.latency);
            return load.latency < QUICKER * self.overload.latency;
        }
        if is_quicker || load.in_flight > self.anchor.in_flight {
            self.anchor = load;
        }
        true
    }
}
