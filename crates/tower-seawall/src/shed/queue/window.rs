//! One route's calls over a short time.

/// The shortest window. At three times the capacity, a trend has only 0.3 s in which to show.
pub(super) const SHORTEST: f64 = 0.05;
/// A window waits for this many delayed calls, so that their spread means something.
pub(super) const ENOUGH: f64 = 12.0;
/// A quiet route makes do with this many, after [`LONGEST`] and the time that they take.
pub(super) const FEWEST: f64 = 4.0;
const LONGEST: f64 = 1.0;
/// Callers are giving up if more than this share of the delayed calls is lost.
const LOSS: f64 = 0.25;
/// Waits in one queue differ by up to this share, by chance.
const JITTER: f64 = 0.03;
/// A wait that grows evenly through a window has a deviation of about this share of the window.
const DRIFT: f64 = 0.25;

/// How a call ended.
#[derive(Clone, Copy, Debug)]
pub(in crate::shed) enum Outcome {
    /// After this long.
    Answered(f64),
    /// It failed, timed out or was dropped, after this long.
    Lost(f64),
    /// A full bulkhead refused it.
    Refused,
    /// Its time says nothing about the server.
    Unknown,
}

#[derive(Debug, Default)]
pub(super) struct Window {
    pub(super) seconds: f64,
    pub(super) arrivals: f64,
    /// The calls that passed uncounted.
    pub(super) skipped: f64,
    pub(super) answers: Latencies,
    /// The calls that ended far later than usual, and those of them that were answered.
    pub(super) delayed: Latencies,
    pub(super) delayed_answers: Latencies,
    pub(super) refused: f64,
}

impl Window {
    /// The answers that were not delayed.
    pub(super) fn prompt(&self) -> f64 {
        self.answers.count - self.delayed_answers.count
    }

    /// Whether it has enough calls to be judged, on a route whose latency is `usual`.
    pub(super) fn is_full(&self, usual: f64, has_trend: bool) -> bool {
        let (prompt, delayed) = (self.prompt(), self.delayed.count);
        let is_calm = !has_trend && delayed == 0.0 && prompt >= FEWEST;
        let is_overdue = self.seconds >= LONGEST + FEWEST * usual && prompt + delayed >= FEWEST;
        self.seconds >= SHORTEST.max(usual) && (delayed >= ENOUGH || is_calm || is_overdue)
    }

    pub(super) fn is_losing(&self) -> bool {
        let ended = self.delayed.count + self.refused;
        ended - self.delayed_answers.count > LOSS * ended
    }

    /// Whether the delayed calls waited about equally long, as those that leave one queue together do.
    /// Long polls, and the calls to a dependency that is merely slow, each take their own time.
    pub(super) fn is_in_order(&self, usual: f64) -> bool {
        let Self { delayed, delayed_answers: answers, .. } = self;
        // Calls that time out all take the same time, so it is the answers that tell.
        let spread = match answers.count > 0.0 {
            true => answers.deviation().max(delayed.mean() - answers.mean()),
            false => delayed.deviation(),
        };
        // A queue grows no further once callers give up on it.
        let drift = if self.is_losing() { 0.0 } else { DRIFT * self.seconds };
        delayed.count >= FEWEST && spread <= usual + drift + JITTER * delayed.mean()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Latencies {
    pub(super) count: f64,
    pub(super) sum: f64,
    squares: f64,
}

impl Latencies {
    pub(super) fn add(&mut self, latency: f64) {
        self.count += 1.0;
        self.sum += latency;
        self.squares += latency * latency;
    }

    pub(super) fn mean(&self) -> f64 {
        self.sum / self.count.max(1.0)
    }

    fn deviation(&self) -> f64 {
        (self.squares / self.count.max(1.0) - self.mean().powi(2)).max(0.0).sqrt()
    }
}
