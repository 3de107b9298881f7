//! Tells an overload from a burst, and from a dependency that is merely slow.
//!
//! There is an overload if the queue is growing and is already too long, or if it has grown until
//! callers keep giving up.

use super::window::{ENOUGH, Window};

/// Callers are taken to wait about a second, so a queue that is shorter than this is left alone.
const TOO_LONG: f64 = 0.85;
/// The same, if the load has not risen. A dependency that slows down bit by bit looks like a queue.
const TOO_LONG_AT_USUAL_LOAD: f64 = 5.0;
/// How many windows in a row must agree.
const WINDOWS: u32 = 3;
/// How many times the latency must have grown. A dependency that has slowed down in one step does not.
const GROWTH: f64 = 1.6;
/// The load has risen if arrivals are this many times the usual rate, and two deviations more.
const MORE_LOAD: f64 = 1.2;
/// The weight of each window in the rates.
const WEIGHT: f64 = 0.4;
/// The rate of arrivals lags a rise, so the calls that it explains are given this margin.
const LAG: f64 = 1.25;
/// A route is jammed if it has under this many prompt answers for each delayed call.
const JAMMED: f64 = 0.1;
/// It must also have answered this many late. Otherwise its dependency hangs, and no limit can help.
const LATE_ANSWERS: f64 = 8.0;

/// What a route is like with no queue.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usual {
    pub(super) latency: f64,
    /// Calls a second.
    pub(super) rate: f64,
}

/// A queue that is too long.
#[derive(Clone, Copy, Debug)]
pub(super) struct Overload {
    /// What calls take with no queue.
    pub(super) usual: f64,
    /// What the calls that are ending now took.
    pub(super) latency: f64,
    /// What a call that came now would take.
    pub(super) wait: f64,
    /// The calls that leave the queue each second.
    pub(super) throughput: f64,
}

/// A run of windows whose delayed calls were [in order](Window::is_in_order).
#[derive(Debug, Default)]
pub(super) struct Trend {
    usual: Usual,
    windows: u32,
    /// The shortest time to clear the calls in flight, and the latency then.
    least: Option<(f64, f64)>,
    has_grown: bool,
    /// The windows in a row in which the calls in flight rose, and in which callers gave up.
    rising: u32,
    losing: u32,
    in_flight: f64,
    /// All its delayed calls, those of them that were answered, and all its prompt answers.
    ended: f64,
    answered: f64,
    prompt: f64,
    /// The calls that join and leave the queue each second.
    arrivals: f64,
    departures: f64,
}

impl Trend {
    pub(super) fn new(usual: Usual) -> Self {
        Self { usual, ..Self::default() }
    }

    pub(super) fn add(&mut self, window: &Window, in_flight: f64) -> Option<Overload> {
        self.count(window, in_flight);
        let (latency, clearing) = (window.delayed.mean(), in_flight / self.departures);
        let least = self.least.filter(|(least, _)| *least <= clearing);
        let (_, first_latency) = *self.least.insert(least.unwrap_or((clearing, latency)));
        let is_growing = self.rising >= WINDOWS && latency > GROWTH * first_latency;
        self.has_grown |= is_growing;

        // Long polls on the same route are in flight too, but only recent arrivals are in the queue.
        let wait = clearing.min(LAG * self.arrivals.max(0.0) * latency / self.departures);
        // Few calls give only a rough rate.
        let doubt = 1.0 + self.ended.sqrt().recip();
        let has_more_load = self.has_more_load(window);
        let is_too_long =
            wait > doubt * TOO_LONG && (has_more_load || latency > TOO_LONG_AT_USUAL_LOAD);
        // Its growth was missed, as it is during a pause.
        let is_jammed =
            has_more_load && self.prompt < JAMMED * self.ended && self.answered >= LATE_ANSWERS;
        let is_abandoned = self.losing >= WINDOWS && (self.has_grown || is_jammed);

        ((is_growing && is_too_long) || is_abandoned).then_some(Overload {
            usual: self.usual.latency,
            latency,
            wait: if window.is_losing() { latency } else { wait },
            throughput: self.departures,
        })
    }

    fn has_more_load(&self, window: &Window) -> bool {
        let deviation = (self.usual.rate / window.seconds).sqrt();
        let arrivals = self.arrivals + window.prompt() / window.seconds;
        arrivals > MORE_LOAD * self.usual.rate + 2.0 * deviation
    }

    fn count(&mut self, window: &Window, in_flight: f64) {
        self.rising = if in_flight > self.in_flight.max(ENOUGH) { self.rising + 1 } else { 0 };
        self.losing = if window.is_losing() { self.losing + 1 } else { 0 };
        self.in_flight = in_flight;
        self.ended += window.delayed.count;
        self.answered += window.delayed_answers.count;
        self.prompt += window.prompt();
        self.windows += 1;
        let weight = |is_first| if is_first { 1.0 } else { WEIGHT };
        let arrivals = (window.arrivals - window.prompt()) / window.seconds;
        self.arrivals += weight(self.windows == 1) * (arrivals - self.arrivals);
        // The delays began partway through the first window, so the second starts afresh.
        let departures = window.delayed.count / window.seconds;
        self.departures += weight(self.windows <= 2) * (departures - self.departures);
    }
}
