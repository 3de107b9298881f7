//! How the dependency copes with load. It is handed the time, and does no waiting.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque},
    time::Duration,
};

use http::StatusCode;
use rand::RngExt;
use rand_distr::{Distribution, LogNormal};

use super::{Random, Request};
use crate::{
    Case,
    scenario::{Capacity, Effect},
};

/// What it costs a queue to refuse an attempt, where an answer costs 1.
const COST_OF_SHEDDING: f64 = 0.2;

#[derive(Debug)]
pub(super) struct Server {
    random: Random,
    spread: Option<LogNormal<f64>>,
    /// When each worker is next free. With that known, the queue itself need not be kept.
    workers: BinaryHeap<Reverse<Duration>>,
    /// The same, for a queue that has a rate.
    queue_free: Duration,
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
    pub(super) failure: Option<StatusCode>,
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
            queue_free: Duration::ZERO,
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
    pub(super) fn accept(&mut self, case: &Case, request: Request, now: Duration) -> Answer {
        self.in_flight += 1;
        let factor = case.capacity_factor(now);
        let (mut median, mut failure) = (case.dependency.latency.0, None);
        for fault in &case.faults {
            let mut strikes = || {
                fault.span.contains(&now)
                    && request.is_open_to(fault)
                    && self.random.random_bool(fault.share)
            };
            match fault.effect {
                Effect::Median(slower) if strikes() => median = slower,
                Effect::Status(status) if strikes() => failure = failure.or(Some(status)),
                _ => {}
            }
        }
        let usual = median.as_millis() as f64;
        let (at, served) = match case.dependency.capacity {
            None => (self.finish(case, now, usual), true),
            Some(Capacity::Workers(_)) => {
                let Reverse(free) = self.workers.pop().expect("there is a worker");
                let at = self.finish(case, free.max(now), usual);
                self.workers.push(Reverse(at));
                (at, true)
            }
            Some(Capacity::Concurrent(limit)) => {
                let crowding = f64::from(self.in_flight) / (f64::from(limit) * factor);
                (self.finish(case, now, usual * crowding.max(1.0)), true)
            }
            Some(Capacity::Arrivals { serves, per, collapse }) => {
                let load = self.arrived.within(per, now);
                let served = collapse.is_none_or(|collapse| load <= f64::from(collapse) * factor)
                    && self.served.within(per, now) + 1.0 <= f64::from(serves) * factor;
                if served {
                    self.served.add(now);
                }
                (self.finish(case, now, usual), served)
            }
            Some(Capacity::Queue { rate, shed_after }) => {
                let start = self.queue_free.max(now);
                let served = shed_after.is_none_or(|longest| start - now <= longest);
                let cost = if served { 1.0 } else { COST_OF_SHEDDING };
                let seconds = cost / (rate * case.capacity_factor(start));
                let work = Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
                self.queue_free = after_stalls(case, start, work).min(case.horizon() * 2);
                let done = Duration::from_millis(self.queue_free.as_millis() as u64);
                (self.finish(case, done, usual), served)
            }
        };
        let failure = if served { failure } else { Some(StatusCode::SERVICE_UNAVAILABLE) };
        Answer { at: at.min(case.horizon() * 2), failure }
    }

    /// When work that begins at `start` is done, if such work takes a `median` of milliseconds.
    fn finish(&mut self, case: &Case, start: Duration, median: f64) -> Duration {
        let luck = self.spread.map_or(1.0, |spread| spread.sample(&mut self.random));
        let millis = median * luck + self.carry;
        self.carry = millis.fract();
        after_stalls(case, start, Duration::from_millis((millis as u64).max(1)))
    }
}

/// When `work` that begins `now` is done, given that it stands still in each stall.
fn after_stalls(case: &Case, mut now: Duration, mut work: Duration) -> Duration {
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
