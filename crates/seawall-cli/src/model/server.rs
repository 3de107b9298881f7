//! How the dependency copes with load. It is handed the time, and does no waiting.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    time::Duration,
};

use rand_distr::{Distribution, LogNormal};

use super::Random;
use crate::{
    Case,
    scenario::{Capacity, Effect},
};

#[derive(Debug)]
pub(super) struct Server {
    random: Random,
    spread: Option<LogNormal<f64>>,
    /// When each worker is next free. With that known, the queue itself need not be kept.
    workers: BinaryHeap<Reverse<Duration>>,
    pub(super) in_flight: u32,
    arrived: Recent,
    served: Recent,
    /// Whether the load has collapsed it, and not been within its capacity since.
    swamped: bool,
    pub(super) waves: u64,
    /// Parts of a millisecond that the clock cannot show, kept so that the mean latency is true.
    carry: f64,
}

/// When and how an attempt ends.
pub(super) struct Answer {
    pub(super) at: Duration,
    pub(super) served: bool,
}

impl Server {
    pub(super) fn new(case: &Case, random: Random) -> Self {
        let workers = match case.dependency.capacity {
            Some(Capacity::Workers(workers)) => workers as usize,
            _ => 0,
        };
        let spread = |sigma| LogNormal::new(0.0, sigma).expect("the spread has been checked");
        Self {
            random,
            spread: case.dependency.spread.map(|sigma| spread(sigma.0)),
            workers: vec![Reverse(Duration::ZERO); workers].into(),
            in_flight: 0,
            arrived: Recent::default(),
            served: Recent::default(),
            swamped: false,
            waves: 0,
            carry: 0.0,
        }
    }

    /// Notes an arrival. One that a fault will strike is load all the same.
    pub(super) fn arrive(&mut self, case: &Case, now: Duration) {
        let Some(Capacity::Arrivals { serves, per, collapse: Some(collapse) }) =
            case.dependency.capacity
        else {
            return;
        };
        self.arrived.add(now);
        let load = self.arrived.within(per, now) / case.capacity_factor(now);
        if load <= serves.into() {
            self.swamped = false;
        } else if load > collapse.into() && !self.swamped {
            self.swamped = true;
            self.waves += u64::from(case.all_clear().is_none_or(|clear| now >= clear));
        }
    }

    /// Starts work on an attempt, which counts as in flight until the caller says otherwise.
    pub(super) fn accept(&mut self, case: &Case, now: Duration) -> Answer {
        self.in_flight += 1;
        let factor = case.capacity_factor(now);
        let (at, served) = match case.dependency.capacity {
            None => (self.finish(case, now, 1.0), true),
            Some(Capacity::Workers(_)) => {
                let Reverse(free) = self.workers.pop().expect("there is a worker");
                let at = self.finish(case, free.max(now), 1.0);
                self.workers.push(Reverse(at));
                (at, true)
            }
            Some(Capacity::Concurrent(limit)) => {
                let crowding = f64::from(self.in_flight) / (f64::from(limit) * factor);
                (self.finish(case, now, crowding.max(1.0)), true)
            }
            Some(Capacity::Arrivals { serves, per, collapse }) => {
                let load = self.arrived.within(per, now);
                let served = collapse.is_none_or(|collapse| load <= f64::from(collapse) * factor)
                    && self.served.within(per, now) + 1.0 <= f64::from(serves) * factor;
                if served {
                    self.served.add(now);
                }
                (self.finish(case, now, 1.0), served)
            }
        };
        Answer { at: at.min(case.horizon() * 2), served }
    }

    /// When work that begins at `start` is done, if it goes `slowdown` times slower than usual.
    fn finish(&mut self, case: &Case, start: Duration, slowdown: f64) -> Duration {
        let luck = self.spread.map_or(1.0, |spread| spread.sample(&mut self.random));
        let millis = case.dependency.latency.0.as_millis() as f64 * slowdown * luck + self.carry;
        self.carry = millis.fract();
        let (mut now, mut work) = (start, Duration::from_millis((millis as u64).max(1)));
        let stalls = case.faults.iter().filter(|fault| fault.effect == Effect::Stall);
        while let Some(stall) = stalls
            .clone()
            .filter(|stall| stall.span.end > now && stall.span.start < now.saturating_add(work))
            .min_by_key(|stall| stall.span.start)
        {
            work -= stall.span.start.saturating_sub(now);
            now = stall.span.end;
        }
        now.saturating_add(work)
    }
}

/// A count of recent events. Those of one moment share an entry, so its size does not grow with
/// their rate.
#[derive(Debug, Default)]
struct Recent {
    moments: VecDeque<(Duration, u64)>,
    count: u64,
}

impl Recent {
    fn add(&mut self, now: Duration) {
        match self.moments.back_mut() {
            Some((moment, count)) if *moment == now => *count += 1,
            _ => self.moments.push_back((now, 1)),
        }
        self.count += 1;
    }

    fn within(&mut self, span: Duration, now: Duration) -> f64 {
        while let Some(&(_, count)) = self.moments.front().filter(|(at, _)| *at + span <= now) {
            self.count -= count;
            self.moments.pop_front();
        }
        self.count as f64
    }
}
