//! The limit on calls in flight, while a queue is too long.
//!
//! By Little's law, the limit that gives a latency is that latency times the rate of answers. It aims
//! a little above the latency with no queue, so that whatever calls wait for is never idle.

use super::{episode::Overload, relief::Relief, route::WINDOW, sums::Sums, tenants::LIGHT};
use crate::clock::Moment;

/// The wait that is left in the queue, in seconds, on top of half the unloaded latency.
const SLACK: f64 = 0.05;
const FLOOR: f64 = 2.0;

#[derive(Debug)]
pub(super) struct Limit {
    limit: f64,
    /// Calls may fill this much more at first, in case the load is only a burst.
    grace: f64,
    /// How many calls may be shed before the grace ends.
    grace_calls: f64,
    /// What light keys may fill while the queue that the others built drains.
    ceiling: f64,
    /// Answers a second.
    throughput: f64,
    /// The latency with no queue, as it seems to be now.
    unloaded: f64,
    overload: Overload,
    /// The last point at which a lower limit was seen to shorten the latency.
    anchor: Point,
    round: Round,
    /// Whether the last round shed any call.
    had_shed: bool,
    last_admitted: Moment,
    relief: Relief,
}

#[derive(Clone, Copy, Debug)]
struct Point {
    in_flight: f64,
    latency: f64,
}

/// The calls that were let in under the current limit, and have ended.
#[derive(Debug)]
struct Round {
    began: Moment,
    first_end: Option<Moment>,
    latencies: Sums,
    has_shed: bool,
}

impl Round {
    fn new(began: Moment) -> Self {
        Self { began, first_end: None, latencies: Sums::default(), has_shed: false }
    }
}

impl Limit {
    pub(super) fn new(overload: Overload, in_flight: f64, now: Moment) -> Self {
        let throughput = in_flight.max(1.0) / overload.clearing.max(overload.latency);
        let mut limit = Self {
            limit: 0.0,
            grace: 0.0,
            grace_calls: 1.5 * throughput * overload.patience - in_flight,
            ceiling: in_flight,
            throughput,
            unloaded: overload.usual,
            overload,
            anchor: Point { in_flight, latency: overload.latency },
            round: Round::new(now),
            had_shed: false,
            last_admitted: now,
            relief: Relief::new(now),
        };
        limit.limit = FLOOR.max(throughput * limit.target());
        limit.grace = (throughput * overload.patience - limit.limit).max(0.0);
        limit
    }

    /// The latency that it aims for.
    pub(super) fn target(&self) -> f64 {
        // Callers who gave up after a short wait need a shorter one.
        let most = (self.overload.latency - self.overload.usual) / 2.0;
        self.unloaded + (self.unloaded / 2.0 + SLACK).min(most.max(self.unloaded / 4.0))
    }

    pub(super) fn is_relieved(&mut self, now: Moment) -> bool {
        self.relief.has_come(1.0_f64.max(2.0 * self.target()), now)
    }

    /// Whether a call may go on, if it may fill `scale` times the limit.
    pub(super) fn admits(&mut self, in_flight: f64, scale: f64, now: Moment) -> bool {
        if self.grace > 0.0 && self.grace_calls <= 0.0 {
            (self.grace, self.ceiling, self.round) = (0.0, in_flight, Round::new(now));
        }
        let idle = now.seconds_since(self.last_admitted);
        if idle > 1.25 * self.overload.clearing + 2.0 * self.target() && in_flight >= self.limit {
            // The queue has had time to drain, so these calls are waiting for something else.
            self.limit = in_flight + self.throughput * self.target();
        }
        self.ceiling = self.ceiling.min(in_flight);
        if self.ceiling > self.limit {
            self.round = Round::new(now);
        } else {
            self.ceiling = 0.0;
        }
        let base =
            if scale >= LIGHT { self.grace.max(self.ceiling - self.limit) } else { self.grace };
        // The rest of the limit is for calls that wait for something else.
        let queue = self.limit.min(self.throughput * self.target());
        let is_admitted = in_flight < base + self.limit + (scale - 1.0) * queue;
        self.relief.count(!is_admitted, now);
        if is_admitted {
            // The ceiling sinks even if light keys alone would keep the queue as it is.
            (self.last_admitted, self.ceiling) = (now, self.ceiling - 0.05);
        } else {
            (self.grace_calls, self.round.has_shed) = (self.grace_calls - 1.0, true);
        }
        is_admitted
    }

    /// Counts a call that ended after `latency` seconds. Returns the mean latency if that ends a round.
    pub(super) fn record(&mut self, latency: f64, now: Moment) -> Option<f64> {
        let is_long_poll = latency > 4.0 * self.overload.clearing.max(self.overload.latency);
        if self.grace > 0.0
            || self.ceiling > 0.0
            || is_long_poll
            || latency > now.seconds_since(self.round.began)
        {
            return None;
        }
        let Some(first_end) = self.round.first_end else {
            self.round.first_end = Some(now);
            return None;
        };
        let (seconds, latencies) = (now.seconds_since(first_end), &mut self.round.latencies);
        latencies.add(latency);
        let (count, latency) = (latencies.count, latencies.mean());
        let is_precise = count >= 20.0 && latencies.deviation() < 0.1 * latency * count.sqrt();
        let is_long = count >= 4.0 && seconds >= 1.0_f64.max(3.0 * latency);
        if seconds < WINDOW.max(latency) || !(is_precise || is_long) {
            return None;
        }
        self.throughput = count / seconds;
        self.had_shed = self.round.has_shed;
        self.round = Round::new(now);
        Some(latency)
    }

    /// Moves the limit, after a round with this mean latency. Says whether it is of any use: calls
    /// may take as long with it as they did without it.
    pub(super) fn adjust(&mut self, latency: f64) -> bool {
        let point = Point { in_flight: self.throughput * latency, latency };
        // It sinks back, so that a limit which has become too high is found out.
        self.unloaded = self.overload.usual.max(0.98 * self.unloaded).min(latency);
        let is_shorter = latency < 0.85 * self.anchor.latency;
        let is_cut = point.in_flight < 0.7 * self.anchor.in_flight || self.limit <= FLOOR;
        if latency > self.target() && is_cut && !is_shorter {
            // Fewer calls were no quicker, so this latency is the handler's own.
            (self.unloaded, self.limit) = (latency, self.limit.max(self.anchor.in_flight));
            self.anchor.latency = latency;
            return latency < 0.85 * self.overload.latency;
        }
        if latency <= self.target() || is_shorter || latency > 1.15 * self.anchor.latency {
            self.anchor = point;
        }
        let step = self.throughput * (self.target() - latency);
        if step < 0.0 || self.had_shed {
            self.limit = FLOOR.max(self.limit + step.clamp(-0.7 * self.limit, self.limit));
        }
        true
    }
}
