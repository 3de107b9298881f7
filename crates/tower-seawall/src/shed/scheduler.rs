//! Decides from each call's wait for a worker thread.
//!
//! tokio takes in requests in batches, so waits are compared by *round*: the calls that were in its
//! queue together. Under overload each round is longer than the last. After a burst or a pause each is
//! shorter, and callers who wait for their answers keep it the same.

use super::{
    relief::Relief,
    tenants::{LIGHT, MOST_ROOM},
};
use crate::clock::Moment;

/// The wait, in seconds, past which an ordinary call is shed.
pub(super) const TARGET: f64 = 0.04;
/// The wait at which shedding starts, if the queue is still growing.
const TOO_LONG: f64 = 0.8;
const SHORTEST_ROUND: f64 = 0.02;
/// A wait behind fewer calls than this is a pause or one slow handler, and shedding cannot help it.
const FEWEST_AHEAD: f64 = 6.0;

#[derive(Debug, Default)]
pub(super) struct Scheduler {
    /// How many calls have been let through. It wraps.
    served: u32,
    waiting: u32,
    round: Round,
    last: Round,
    /// The most calls in a round since the queue was last short, and how often that has risen.
    largest: f64,
    rises: u32,
    /// Rounds in a row in which callers gave up.
    losses: u32,
    shedding: Option<Shedding>,
}

/// A call that has had its turn.
#[derive(Clone, Copy, Debug)]
pub(super) struct Turn {
    pub(super) arrived: Moment,
    /// How many calls had been let through by then.
    pub(super) served: u32,
    /// It may wait this many times as long as an ordinary call.
    pub(super) scale: f64,
    /// The seconds of the scheduler's time that a call takes.
    pub(super) cost: f64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Round {
    began: Option<Moment>,
    /// The calls that were waiting when it began, and those that have had their turn.
    size: f64,
    calls: f64,
    lost: f64,
    /// The longest wait of a call that was let through, and the most calls that one waited behind.
    longest: f64,
    most_ahead: f64,
    least_scale: Option<f64>,
}

#[derive(Debug)]
struct Shedding {
    since: Moment,
    relief: Relief,
}

impl Scheduler {
    pub(super) fn is_shedding(&self) -> bool {
        self.shedding.is_some()
    }

    /// Counts a call that begins to wait, and returns how many have been let through.
    pub(super) fn arrive(&mut self) -> u32 {
        self.waiting += 1;
        self.served
    }

    pub(super) fn stop_if_relieved(&mut self, now: Moment) {
        if self.shedding.as_mut().is_some_and(|it| it.relief.has_come(1.0, now)) {
            *self = Self { served: self.served, waiting: self.waiting, ..Self::default() };
        }
    }

    pub(super) fn admits(
        &mut self,
        Turn { arrived, served, scale, cost }: Turn,
        now: Moment,
    ) -> bool {
        let seconds = self.round.began.map_or(f64::INFINITY, |began| now.seconds_since(began));
        if Some(arrived) > self.round.began && seconds >= SHORTEST_ROUND {
            self.end_round(seconds, now);
        }
        (self.round.calls, self.waiting) = (self.round.calls + 1.0, self.waiting - 1);
        // A handler that first awaits something has yet to use its share of the CPU.
        let ahead = f64::from(self.served.wrapping_sub(served));
        let wait = now.seconds_since(arrived).max(ahead * cost);
        if self.shedding.is_none() && ahead >= FEWEST_AHEAD && self.is_overloaded(wait, scale) {
            self.shedding = Some(Shedding { since: now, relief: Relief::new(now) });
        }
        if let Some(Shedding { since, relief }) = &mut self.shedding {
            let is_over =
                |wait, ahead, scale| wait > scale * TARGET && ahead > scale * FEWEST_AHEAD;
            // A call at the front of its round must leave room for those with a better claim.
            let crowds =
                |round: &Round| is_over(round.longest, round.most_ahead, (1.25 * scale).max(0.7));
            let has_let_in_lesser =
                |round: &Round| round.least_scale.is_some_and(|it| scale >= LIGHT * it);
            // Light keys are spared while the queue that the others built drains.
            let ceiling = 1.0 - 0.1 * now.seconds_since(*since);
            let is_spared = (scale >= LIGHT && wait < ceiling)
                || has_let_in_lesser(&self.round)
                || has_let_in_lesser(&self.last);
            let is_shed = !is_spared
                && (is_over(wait, ahead, scale) || crowds(&self.round) || crowds(&self.last));
            relief.count(is_shed, now);
            if is_shed {
                return false;
            }
        }
        self.served = self.served.wrapping_add(1);
        self.round.longest = self.round.longest.max(wait);
        self.round.most_ahead = self.round.most_ahead.max(ahead);
        self.round.least_scale =
            Some(self.round.least_scale.map_or(scale, |least| least.min(scale)));
        true
    }

    /// A call was dropped before its turn.
    pub(super) fn lose(&mut self) {
        (self.round.lost, self.waiting) = (self.round.lost + 1.0, self.waiting - 1);
    }

    fn is_overloaded(&self, wait: f64, scale: f64) -> bool {
        let Round { size, calls, .. } = self.round;
        // A heavy load leaves no time for three rounds. A jump that is steeper still is one burst.
        let is_steep = self.largest >= (size / 15.0).max(40.0) && self.last.longest > 0.15;
        let is_growing = (self.rises >= 3 || is_steep) && size > 1.1 * self.largest;
        // It came during the last round, and the layer did not see it until that was over.
        let unseen = self.last.longest * (1.0 - calls / size).max(0.0);
        // A key that floods gets less time, since its queue would hold up the others long after.
        let too_long = if scale >= MOST_ROOM { TOO_LONG / 2.5 } else { TOO_LONG };
        (is_growing && wait + unseen > too_long) || self.losses >= 2
    }

    fn end_round(&mut self, seconds: f64, now: Moment) {
        let next = Round { began: Some(now), size: self.waiting.into(), ..Round::default() };
        let round = std::mem::replace(&mut self.round, next);
        let was_idle = seconds > 2.0 * round.longest + 10.0 * SHORTEST_ROUND;
        if round.longest < TARGET / 2.0 || was_idle {
            (self.largest, self.rises, self.losses) = (0.0, 0, 0);
        } else {
            self.rises += u32::from(round.size > 1.1 * self.largest + 2.0);
            self.largest = self.largest.max(round.size);
            let is_losing = round.lost > 2.0 + 0.1 * round.calls && round.longest > TARGET;
            let is_draining = round.calls + round.lost < 0.7 * (self.last.calls + self.last.lost);
            self.losses = if is_losing && !is_draining { self.losses + 1 } else { 0 };
        }
        self.last = round;
    }
}
