//! The scheduler signal: calls wait for a worker thread.
//!
//! While the scheduler is busy, each call yields once before its handler. That brings tokio's queue
//! into view a *round* at a time: the calls that were waiting together. Under overload the rounds keep
//! getting longer. After a burst or a pause they get shorter, and callers who wait for their answers
//! keep them the same.
//!
//! Times here are in seconds.

use super::{rank::Rank, shedding::Shedding};
use crate::clock::Moment;

/// While it sheds, an ordinary call may wait this long for its turn.
const TARGET: f64 = 0.04;
/// A wait behind fewer calls than this is a pause or one slow handler, and shedding cannot shorten it.
const FEWEST_AHEAD: f64 = 6.0;
/// How long callers are taken to wait for an answer.
const PATIENCE: f64 = 1.0;
/// Part of that passes before the layer sees a call, so a round this long is too long.
const TOO_LONG: f64 = 0.75;
/// A round this long is too long if the next one doubles.
const LONG: f64 = 0.4;
/// Rounds shorter than this come and go on any busy server, and are no part of a trend.
const SHORT: f64 = 0.1;
/// A round has risen if it is this many times the largest before it. Less is chance.
const RISE: f64 = 1.05;
/// A second round that is this many times the first is most likely the rest of a burst.
const JUMP: f64 = 6.0;
/// Callers are giving up if more than this share of a round is dropped.
const LOSS: f64 = 0.1;
/// A trend is forgotten once the scheduler has been without such rounds for this long.
const MEMORY: f64 = 1.0;

#[derive(Debug, Default)]
pub(super) struct Scheduler {
    /// The calls that have yielded, by rank.
    waiting: [u32; Rank::COUNT],
    /// How many calls have been let through. It wraps.
    served: u32,
    round: Round,
    trend: Option<Trend>,
    pub(super) shedding: Option<Shedding>,
}

/// A call whose turn has come.
#[derive(Clone, Copy, Debug)]
pub(super) struct Turn {
    pub(super) rank: Rank,
    pub(super) arrived: Moment,
    /// How many calls had been let through by then.
    pub(super) served: u32,
}

#[derive(Debug, Default)]
struct Round {
    began: Option<Moment>,
    calls: f64,
    lost: f64,
    /// The most calls that were let through while one waited.
    most_ahead: f64,
}

impl Scheduler {
    /// Whether calls should go on timing their wait.
    pub(super) fn is_strained(&self, turn: Turn, now: Moment) -> bool {
        self.shedding.is_some() || now.seconds_since(turn.arrived) > TARGET
    }

    /// Counts a call that begins to wait, and returns how many have been let through.
    pub(super) fn arrive(&mut self, rank: Rank) -> u32 {
        self.waiting[rank.index()] += 1;
        self.served
    }

    /// Counts a call that was dropped before its turn.
    pub(super) fn lose(&mut self, rank: Rank) {
        self.waiting[rank.index()] -= 1;
        self.round.lost += 1.0;
    }

    /// Whether a call may go on, if each call takes `cost` of the scheduler's time.
    pub(super) fn admits(&mut self, turn: Turn, cost: f64, now: Moment) -> bool {
        if Some(turn.arrived) > self.round.began {
            self.start_round(cost, now);
        }
        self.waiting[turn.rank.index()] -= 1;
        let ahead = f64::from(self.served.wrapping_sub(turn.served));
        self.round.most_ahead = self.round.most_ahead.max(ahead);
        let wait = self.wait_of(turn, ahead, cost, now);
        let is_admitted =
            self.shedding.as_mut().is_none_or(|it| it.admits(turn.rank, wait, TARGET, now));
        self.served = self.served.wrapping_add(is_admitted.into());
        is_admitted
    }

    /// What a call would have waited if those of a higher rank had gone first.
    fn wait_of(&self, Turn { rank, arrived, .. }: Turn, ahead: f64, cost: f64, now: Moment) -> f64 {
        let higher = f64::from(self.waiting[rank.index() + 1..].iter().sum::<u32>());
        // Counted as well as timed, since a handler that first awaits something has yet to use the CPU.
        let wait = now.seconds_since(arrived).max(ahead * cost) + higher * cost;
        wait.min((ahead + higher) / FEWEST_AHEAD * TARGET)
    }

    fn start_round(&mut self, cost: f64, now: Moment) {
        let calls = f64::from(self.waiting.iter().sum::<u32>());
        let last = std::mem::replace(
            &mut self.round,
            Round { began: Some(now), calls, ..Round::default() },
        );
        // The dropped calls count, or callers who give up would hide the queue.
        // On a runtime with worker threads, much of it overflows out of view and shows only as waits.
        let size = (calls + last.lost).max(last.most_ahead);
        if size * cost < SHORT || self.shedding.is_some() {
            return;
        }
        let Some(trend) = self.trend.as_mut().filter(|it| it.includes(size, cost, now)) else {
            self.trend = Some(Trend { rounds: 1, largest: size, last_round: now });
            return;
        };
        let growth = size / trend.largest;
        // A burst can be split over two rounds, so the second counts only if it is steep but no jump.
        let is_steep = trend.largest * cost < LONG && growth < JUMP;
        let is_too_long = size * cost > TOO_LONG && (trend.rounds >= 2 || is_steep);
        // A key that floods gets less time, since its queue holds up the others.
        let is_unfair = size * cost > LONG && self.waiting[Rank::LIGHT..].iter().any(|it| *it > 0);
        let is_abandoned = last.lost > LOSS * last.calls && growth > RISE.recip();
        *trend =
            Trend { rounds: trend.rounds + 1, largest: trend.largest.max(size), last_round: now };
        if (growth > RISE && (is_too_long || is_unfair)) || is_abandoned {
            (self.shedding, self.trend) = (Some(Shedding::new(PATIENCE, now)), None);
        }
    }
}

/// A run of rounds that were not short.
#[derive(Debug)]
struct Trend {
    rounds: u32,
    /// The most calls in any of them.
    largest: f64,
    last_round: Moment,
}

impl Trend {
    /// Whether the scheduler has had work for nearly all the time up to a round of this `size`.
    fn includes(&self, size: f64, cost: f64, now: Moment) -> bool {
        now.seconds_since(self.last_round) < (self.largest + size) * cost + MEMORY
    }
}
