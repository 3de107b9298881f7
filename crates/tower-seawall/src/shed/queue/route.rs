//! Learns what is usual for one route, and watches it for a queue.

use super::{
    trend::{Overload, Trend, Usual},
    window::{ENOUGH, FEWEST, Latencies, Outcome, SHORTEST, Window},
};
use crate::clock::Moment;

/// A call is *delayed* if it takes twice the usual time, and this much more.
const DELAY: f64 = 0.05;
/// The usual rate is the average over this long.
const MEMORY: f64 = 10.0;
/// The weight of each window in the usual latency.
const WEIGHT: f64 = 0.1;
/// The most that the usual latency rises in a second, as a share. It must not follow a growing queue.
const CREEP: f64 = 0.02;
/// A route that is newer than this may have been in a queue all along, so any wait counts for it.
const NEW: f64 = 1.0;
/// Two latencies are alike if they are within this factor.
const ALIKE: f64 = 2.0;

#[derive(Debug)]
pub(super) struct Route {
    pub(super) in_flight: u32,
    pub(super) is_limited: bool,
    usual: Usual,
    /// The first answers, which give the usual latency its start.
    first: Latencies,
    /// How long the usual rate has been averaged over.
    observed: f64,
    began: Moment,
    window: Window,
    /// The arrivals a second in the last window.
    rate: f64,
    trend: Option<Trend>,
    /// When the latest delayed call ended, and its latency.
    last_delayed: Option<(Moment, f64)>,
}

impl Route {
    pub(super) fn new(now: Moment) -> Self {
        Self {
            in_flight: 0,
            is_limited: false,
            usual: Usual::default(),
            first: Latencies::default(),
            observed: 0.0,
            began: now,
            window: Window::default(),
            rate: 0.0,
            trend: None,
            last_delayed: None,
        }
    }

    pub(super) fn has_trend(&self) -> bool {
        self.trend.is_some()
    }

    pub(super) fn arrive(&mut self, skips: u32) {
        self.in_flight += 1;
        self.window.arrivals += 1.0;
        self.window.skipped += f64::from(skips);
    }

    pub(super) fn leave(
        &mut self,
        outcome: Outcome,
        last_skip: Option<Moment>,
        now: Moment,
    ) -> Option<Overload> {
        self.in_flight -= 1;
        match outcome {
            Outcome::Answered(latency) => self.record(latency, true, now),
            Outcome::Lost(latency) => self.record(latency, false, now),
            Outcome::Refused => self.window.refused += 1.0,
            Outcome::Unknown => {}
        }
        self.window.seconds = now.seconds_since(self.began);
        let is_full = self.window.is_full(self.usual.latency, self.has_trend());
        is_full.then(|| self.end_window(last_skip, now))?
    }

    fn record(&mut self, latency: f64, is_answer: bool, now: Moment) {
        if is_answer {
            self.window.answers.add(latency);
            if self.first.count < FEWEST {
                self.first.add(latency);
                self.usual.latency = self.first.mean();
            }
        }
        let is_delayed = self.first.count > 0.0 && latency > ALIKE * self.usual.latency + DELAY;
        if is_delayed {
            self.window.delayed.add(latency);
            if is_answer {
                self.window.delayed_answers.add(latency);
            }
        }
        if is_delayed || (self.observed < NEW && latency > DELAY) {
            self.last_delayed = Some((now, latency));
        }
    }

    fn end_window(&mut self, last_skip: Option<Moment>, now: Moment) -> Option<Overload> {
        let window = std::mem::take(&mut self.window);
        (self.began, self.rate) = (now, window.arrivals / window.seconds);
        if !self.is_limited {
            self.learn(&window);
        }
        if self.is_limited || !window.is_in_order(self.usual.latency) {
            self.trend = None;
            return None;
        }
        let trend = self.trend.get_or_insert_with(|| Trend::new(self.usual));
        // Ends that are only a sample would seem to fall short of the arrivals.
        let age = window.delayed.mean() + window.seconds / 2.0;
        let is_sample = last_skip.is_some_and(|last| now.seconds_since(last) < age);
        (!is_sample).then(|| trend.add(&window, self.in_flight.into()))?
    }

    fn learn(&mut self, window: &Window) {
        let (Usual { latency, rate }, seconds) = (&mut self.usual, window.seconds);
        if window.answers.count > 0.0 {
            let most = CREEP * seconds.min(MEMORY) * (*latency + DELAY);
            *latency += (WEIGHT * (window.answers.mean() - *latency)).min(most);
        }
        // The rate rises only with answers, and falls only with arrivals.
        let [answers, arrivals] =
            [window.answers.count, window.arrivals].map(|it| (it + window.skipped) / seconds);
        self.observed = (self.observed + seconds).min(MEMORY);
        *rate += (seconds / self.observed).min(1.0) * (rate.min(arrivals).max(answers) - *rate);
    }

    /// Whether its calls seem to be in the queue where others now take `latency`.
    pub(super) fn waits_with(&self, latency: f64, now: Moment) -> bool {
        let Some((ended, own)) = self.last_delayed else { return false };
        let is_recent = now.seconds_since(ended) < latency + FEWEST * SHORTEST;
        let is_alike = (latency / ALIKE..latency * ALIKE).contains(&own);
        // Long polls are far more in flight than such a wait explains.
        let rate =
            self.rate.max(self.window.arrivals / now.seconds_since(self.began).max(SHORTEST));
        is_recent && is_alike && f64::from(self.in_flight) < ENOUGH + ALIKE * rate * latency
    }
}
