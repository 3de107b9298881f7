//! Tells a growing queue from a handler that is merely slow.
//!
//! Behind a queue, answers come at a fixed rate however many calls are in flight, so the time to
//! clear those calls grows along with their latency. A handler that has slowed down answers more
//! calls as more are in flight, so that time does not grow.

use super::route::{Usual, Window};

/// The latency, in seconds, that callers are taken to accept.
const PATIENCE: f64 = 0.85;
/// The same, if the load has not risen. A dependency that slows down bit by bit looks like a queue.
const LONG_PATIENCE: f64 = 5.0;
/// Callers of a slow route are taken to accept this many times its usual latency.
const SLOWDOWN: f64 = 5.0;
/// How many windows in a row must agree.
const WINDOWS: u32 = 3;
/// How much both times must have grown.
const GROWTH: f64 = 1.6;

/// A run of windows in which a route's calls were delayed alike.
#[derive(Debug, Default)]
pub(super) struct Episode {
    usual: Usual,
    /// The latency and the time to clear, from when the latter was least.
    least: Option<(f64, f64)>,
    /// The windows since both were last seen to have grown.
    since_growth: Option<u32>,
    /// The windows in a row in which the calls in flight rose, in which many were lost, and in which
    /// the answers took the same time but for the handler's own part.
    rising: u32,
    losing: u32,
    in_order: u32,
    windows: u32,
    in_flight: f64,
    answers: f64,
    /// Moving averages, by the second. Departures leave out the windows in which many were lost.
    arrivals: f64,
    departures: f64,
}

/// A queue that is too long. Its times are in seconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Overload {
    /// What calls take with no queue.
    pub(super) usual: f64,
    /// What the calls that are ending now took.
    pub(super) latency: f64,
    /// What a call that came now would take.
    pub(super) clearing: f64,
    /// What callers are taken to accept, or 0 if they are already giving up.
    pub(super) patience: f64,
}

impl Episode {
    pub(super) fn new(usual: Usual) -> Self {
        Self { usual, ..Self::default() }
    }

    pub(super) fn add(
        &mut self,
        window: &Window,
        seconds: f64,
        in_flight: f64,
    ) -> Option<Overload> {
        self.count(window, seconds, in_flight);
        let usual = self.usual.latency;
        let (latency, clearing) = (window.delayed.mean(), in_flight / self.departures);
        // Few answers give only a rough rate.
        let doubt = 1.0 + self.answers.max(1.0).sqrt().recip();
        let least = self.least.filter(|least| least.1 <= doubt * clearing);
        let least = *self.least.insert(least.unwrap_or((latency, doubt * clearing)));
        let is_growing = self.losing == 0
            && self.rising >= WINDOWS
            && latency > GROWTH * least.0
            && clearing > GROWTH * least.1;
        self.since_growth = if is_growing { Some(0) } else { self.since_growth.map(|it| it + 1) };

        // The answers have kept their pace, and arrivals are above it by more than chance.
        let has_more_load = self.departures + window.prompt / seconds > 0.75 * self.usual.rate
            && self.arrivals > 1.2 * self.usual.rate + (self.usual.rate / seconds).sqrt();
        let is_in_order = self.in_order >= if has_more_load { WINDOWS } else { 2 * WINDOWS };
        if !has_more_load && !is_in_order {
            return None;
        }
        let is_jammed = has_more_load
            && self.answers >= 8.0
            && window.prompt < 0.1 * window.delayed.count
            && latency > SLOWDOWN * usual;
        let has_grown = self.since_growth.is_some_and(|windows| windows <= 3 * WINDOWS);
        if self.losing >= WINDOWS && is_in_order && (has_grown || is_jammed) {
            return Some(Overload { usual, latency, clearing, patience: 0.0 });
        }
        let patience = if has_more_load { PATIENCE } else { LONG_PATIENCE };
        let patience = patience.max(SLOWDOWN * usual);
        // Long polls on the same route are in flight too, but not in the queue.
        let queued = in_flight.min(1.25 * (self.arrivals - window.prompt / seconds) * latency);
        (is_growing && queued / self.departures > doubt * patience).then_some(Overload {
            usual,
            latency,
            clearing,
            patience,
        })
    }

    fn count(&mut self, window: &Window, seconds: f64, in_flight: f64) {
        let Window { arrivals, delayed, delayed_answers: answers, refused, .. } = *window;
        let lost = delayed.count - answers.count;
        let is_losing = lost + refused > 0.25 * (delayed.count + refused);
        let is_draining = arrivals < 0.7 * delayed.count;
        let growth = if self.losing > 0 { 0.0 } else { seconds / 4.0 };
        let spread = answers.deviation().max(delayed.mean() - answers.mean());
        let is_in_order =
            answers.count == 0.0 || spread < 0.02 * delayed.mean() + self.usual.latency + growth;
        let run = |run: u32, goes_on| if goes_on { run + 1 } else { 0 };
        self.rising = run(self.rising, in_flight > self.in_flight);
        self.losing = run(self.losing, is_losing && !is_draining);
        self.in_order = run(self.in_order, is_in_order);
        self.in_flight = in_flight;
        self.answers += answers.count;
        average(&mut self.arrivals, arrivals / seconds);
        if lost <= 0.25 * delayed.count || self.departures == 0.0 {
            // The delays began somewhere within the first window.
            if self.windows == 1 {
                self.departures = 0.0;
            }
            average(&mut self.departures, delayed.count / seconds);
        }
        self.windows += 1;
    }
}

fn average(average: &mut f64, value: f64) {
    *average = if *average == 0.0 { value } else { *average + 0.4 * (value - *average) };
}
