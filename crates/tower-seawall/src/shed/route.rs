//! One route's calls, a window at a time.

use super::{
    episode::{Episode, Overload},
    sums::Sums,
};
use crate::clock::Moment;

/// The shortest window, in seconds.
pub(super) const WINDOW: f64 = 0.1;
/// An answer is *delayed* if it takes twice the usual time, and this many seconds more.
const DELAY: f64 = 0.05;
/// How many calls a window needs, unless they are slow in coming.
const ENOUGH: f64 = 12.0;
const FEWEST: f64 = 4.0;
/// While none is delayed, this many calls in a window stand for the rest.
const SAMPLE: f64 = 200.0;
/// The seconds over which the usual rate is averaged.
const MEMORY: f64 = 10.0;

/// How a call ended.
#[derive(Clone, Copy, Debug)]
pub(super) enum Outcome {
    /// After this many seconds.
    Answered(f64),
    /// It failed, timed out or was dropped, after this many seconds.
    Lost(f64),
    /// A full bulkhead refused it.
    Refused,
    /// Its time says nothing about the server.
    Unknown,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Window {
    pub(super) arrivals: f64,
    pub(super) prompt: f64,
    /// The calls that ended late, answered or not.
    pub(super) delayed: Sums,
    pub(super) delayed_answers: Sums,
    pub(super) refused: f64,
    answers: Sums,
    ended: f64,
    /// The arrivals a second until its sample was complete.
    sampled_rate: Option<f64>,
}

/// What a route is like with no queue.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usual {
    pub(super) latency: f64,
    /// Calls a second.
    pub(super) rate: f64,
}

#[derive(Debug)]
pub(super) struct Route {
    pub(super) in_flight: u32,
    pub(super) is_limited: bool,
    pub(super) usual: Usual,
    /// The first answers, which give the usual latency its start.
    first: Sums,
    /// The seconds that the usual rate is the average of.
    observed: f64,
    began: Moment,
    window: Window,
    /// The arrivals a second in the last window.
    rate: f64,
    episode: Option<Episode>,
    /// When the latest delayed call ended, and its latency.
    last_delayed: Option<(Moment, f64)>,
}

impl Route {
    pub(super) fn new(now: Moment) -> Self {
        Self {
            in_flight: 0,
            is_limited: false,
            usual: Usual::default(),
            first: Sums::default(),
            observed: 0.0,
            began: now,
            window: Window::default(),
            rate: 0.0,
            episode: None,
            last_delayed: None,
        }
    }

    pub(super) fn arrive(&mut self) {
        self.in_flight += 1;
        self.window.arrivals += 1.0;
    }

    /// Whether the next few calls may pass uncounted.
    pub(super) fn may_skip(&mut self, now: Moment) -> bool {
        let is_calm = self.episode.is_none() && self.window.delayed.count < FEWEST;
        let has_sample = self.window.arrivals >= SAMPLE && f64::from(self.in_flight) < SAMPLE / 2.0;
        let may_skip = is_calm && has_sample && !self.is_limited;
        if may_skip {
            let rate = self.window.arrivals / now.seconds_since(self.began).max(1e-3);
            self.window.sampled_rate.get_or_insert(rate);
        }
        may_skip
    }

    pub(super) fn depart(&mut self, outcome: Outcome, now: Moment) -> Option<Overload> {
        self.in_flight -= 1;
        let (latency, is_answer) = match outcome {
            Outcome::Answered(latency) => (latency, true),
            Outcome::Lost(latency) => (latency, false),
            Outcome::Refused => {
                self.window.refused += 1.0;
                return None;
            }
            Outcome::Unknown => return None,
        };
        self.window.ended += 1.0;
        if is_answer {
            self.window.answers.add(latency);
            if self.first.count < FEWEST {
                self.first.add(latency);
                self.usual.latency = self.first.mean();
            }
        }
        if self.first.count > 0.0 && latency > 2.0 * self.usual.latency + DELAY {
            self.window.delayed.add(latency);
            if is_answer {
                self.window.delayed_answers.add(latency);
            }
            self.last_delayed = Some((now, latency));
        } else {
            // A new route's first calls may have been in a queue already.
            if self.observed < 1.0 && latency > DELAY {
                self.last_delayed = Some((now, latency));
            }
            self.window.prompt += f64::from(is_answer);
        }
        let seconds = now.seconds_since(self.began);
        self.has_full_window(seconds).then(|| self.end_window(seconds, now))?
    }

    fn has_full_window(&self, seconds: f64) -> bool {
        let Window { prompt, delayed, .. } = self.window;
        let is_calm = self.episode.is_none() && delayed.count == 0.0 && prompt >= FEWEST;
        let is_long = seconds >= 1.0 + 4.0 * self.usual.latency && prompt + delayed.count >= FEWEST;
        // A heavy load must be caught before the queue is longer than callers will wait.
        let is_steep = self.window.arrivals > 2.5 * self.window.ended;
        let shortest = if is_steep { WINDOW / 4.0 } else { WINDOW };
        seconds >= shortest.max(self.usual.latency)
            && (delayed.count >= ENOUGH || is_calm || is_long)
    }

    fn end_window(&mut self, seconds: f64, now: Moment) -> Option<Overload> {
        let window = std::mem::take(&mut self.window);
        (self.began, self.rate) = (now, window.arrivals / seconds);
        if self.is_limited {
            self.episode = None;
            return None;
        }
        self.learn(&window, seconds);
        // Calls that leave a queue together have waited about as long as each other.
        let Window { delayed, delayed_answers: answers, .. } = window;
        let spread = 0.15 * delayed.mean() + (seconds / 4.0).min(0.15 * delayed.mean());
        let is_alike = delayed.deviation() <= spread + self.usual.latency / 2.0
            && (answers.count == 0.0 || answers.mean() > 0.75 * delayed.mean());
        if delayed.count < FEWEST || !is_alike {
            self.episode = None;
            return None;
        }
        let episode = self.episode.get_or_insert_with(|| Episode::new(self.usual));
        episode.add(&window, seconds, self.in_flight.into())
    }

    /// The usual latency rises only slowly, so that it cannot follow a queue that grows.
    fn learn(&mut self, window: &Window, seconds: f64) {
        let Usual { latency, rate } = &mut self.usual;
        if window.answers.count > 0.0 {
            let most = 0.02 * seconds.min(MEMORY) * (*latency + DELAY);
            *latency += (0.1 * (window.answers.mean() - *latency)).min(most);
        }
        // It never falls because calls are slow to end, nor rises past what the route has got through.
        let ended = if self.episode.is_some() { window.answers.count } else { window.ended };
        let arrivals = window.sampled_rate.unwrap_or(self.rate);
        let served = arrivals * (ended / window.arrivals.max(1.0));
        let is_settled = self.episode.is_none() && self.observed > 1.0;
        let chance = if is_settled { ended.max(1.0).sqrt().recip() } else { 0.0 };
        let sample = arrivals.min(served.max(*rate) * (1.0 + chance));
        self.observed = (self.observed + seconds).min(MEMORY);
        *rate += (seconds / self.observed).min(1.0) * (sample - *rate);
    }

    /// Whether its calls seem to be in the queue where others now take `latency` seconds.
    pub(super) fn waits_with(&self, latency: f64, now: Moment) -> bool {
        let Some((ended, own)) = self.last_delayed else { return false };
        let rate = self.rate.max(self.window.arrivals / now.seconds_since(self.began).max(WINDOW));
        // Long polls are far more in flight than such a wait explains.
        now.seconds_since(ended) < latency + 2.0 * WINDOW
            && (latency / 2.0..2.0 * latency).contains(&own)
            && f64::from(self.in_flight) < ENOUGH + 3.0 * rate * latency
    }
}
