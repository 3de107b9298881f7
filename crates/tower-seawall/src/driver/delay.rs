//! When an attempt counts as slow.

use std::time::Duration;

use crate::{
    plumbing::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
        lock,
    },
    setting::{Checked, require, require_time},
};

/// How long an attempt may take before it is hedged. A `Duration` converts to a fixed delay.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Delay(pub(crate) Kind);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Fixed(Duration),
    Percentile(f64),
}

impl Delay {
    /// Exactly this long.
    pub fn fixed(delay: Duration) -> Self {
        Self(Kind::Fixed(delay))
    }

    /// This percentile of recent answers, from 0.5 to 0.999. At 0.98, about 2% of calls are hedged.
    ///
    /// None is hedged until there have been enough answers to tell: 100 at 0.98. Each call takes a
    /// short lock.
    pub fn percentile(percentile: f64) -> Self {
        Self(Kind::Percentile(percentile))
    }

    pub(crate) fn fixed_time(self) -> Option<Duration> {
        match self.0 {
            Kind::Fixed(delay) => Some(delay),
            Kind::Percentile(_) => None,
        }
    }

    pub(crate) fn check(self) -> Checked {
        match self.0 {
            Kind::Fixed(delay) => require_time("hedge.after", delay),
            Kind::Percentile(share) => require(
                (0.5..=0.999).contains(&share),
                "hedge.percentile",
                share,
                "0.5 to 0.999, such as 0.98",
            ),
        }
    }
}

impl From<Duration> for Delay {
    fn from(delay: Duration) -> Self {
        Self::fixed(delay)
    }
}

/// The delay now. A percentile is worked out again from each batch of answers.
#[derive(Debug)]
pub(super) struct Threshold {
    delay: Delay,
    /// In nanoseconds, or 0 until the first batch is in.
    measured: AtomicU64,
    batch: Mutex<Vec<u64>>,
}

impl Threshold {
    pub(super) fn new(delay: Delay, old: Option<&Self>) -> Self {
        let measured =
            old.filter(|old| old.delay == delay).map_or(0, |old| old.measured.load(Relaxed));
        Self { delay, measured: AtomicU64::new(measured), batch: Mutex::default() }
    }

    pub(super) fn get(&self) -> Option<Duration> {
        let measured = || {
            Some(Duration::from_nanos(self.measured.load(Relaxed))).filter(|delay| !delay.is_zero())
        };
        self.delay.fixed_time().or_else(measured)
    }

    pub(super) fn record(&self, latency: impl FnOnce() -> Duration) {
        let Kind::Percentile(share) = self.delay.0 else { return };
        let nanos = latency().as_nanos().try_into().unwrap_or(u64::MAX);
        // How many of a batch lie above the percentile. The first is small, to get started.
        let above = if self.get().is_none() { 2 } else { 20 };
        let size = (above as f64 / (1.0 - share)).round() as usize;

        let mut batch = lock(&self.batch);
        batch.push(nanos);
        if batch.len() >= size {
            let (_, &mut percentile, _) = batch.select_nth_unstable(size - above - 1);
            self.measured.store(percentile.max(1), Relaxed);
            batch.clear();
        }
    }
}
