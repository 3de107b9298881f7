//! Sliding windows of calls or of time.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

use super::trip::require_remembered;
use crate::setting::{Checked, require, require_count, require_time};

const DEFAULT_MINIMUM: usize = 10;

/// A time window moves in this many steps, which keeps its memory constant at any rate of calls.
const STEPS: u32 = 100;

/// The recent calls that a [`Trip`](super::Trip) rule looks at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub(super) span: Span,
    pub(super) minimum: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Span {
    Calls(usize),
    Time(Duration),
}

impl Window {
    /// The last `calls` calls, up to a million. By default the rule waits until it has that many.
    pub fn calls(calls: usize) -> Self {
        Self { span: Span::Calls(calls), minimum: calls }
    }

    /// The calls that ended in the last `span`, to within a hundredth of it. By default the rule
    /// needs 10 of them.
    pub fn time(span: Duration) -> Self {
        Self { span: Span::Time(span), minimum: DEFAULT_MINIMUM }
    }

    /// The fewest calls that the rule will judge.
    #[must_use]
    pub fn minimum(self, minimum: usize) -> Self {
        Self { minimum, ..self }
    }

    pub(super) fn check(self) -> Checked {
        match self.span {
            Span::Calls(calls) => {
                require_remembered("breaker.trip.calls", calls, 100)?;
                let advice = format_args!("at most the window's {calls} calls");
                require(self.minimum <= calls, "breaker.trip.minimum", self.minimum, advice)?;
            }
            Span::Time(span) => require_time("breaker.trip.within", span)?,
        }
        require_count("breaker.trip.minimum", self.minimum, DEFAULT_MINIMUM)
    }
}

/// The mean of one number for each call in a window.
#[derive(Debug, Default)]
pub(super) struct Mean {
    groups: VecDeque<Group>,
    calls: u64,
    sum: u128,
    origin: Option<Instant>,
}

/// The calls that leave the window together: one call, or one step of time.
#[derive(Debug)]
struct Group {
    position: u64,
    calls: u64,
    sum: u128,
}

impl Mean {
    /// Adds a call, and returns the mean if the window holds its minimum.
    pub(super) fn add(&mut self, value: u128, window: Window, now: Instant) -> Option<f64> {
        let latest = self.groups.back().map_or(0, |group| group.position);
        let (position, length) = match window.span {
            Span::Calls(calls) => (latest + 1, calls as u64),
            Span::Time(span) => {
                let age = now.saturating_duration_since(*self.origin.get_or_insert(now));
                let step = age.as_nanos() * u128::from(STEPS) / span.as_nanos();
                (latest.max(step as u64), u64::from(STEPS))
            }
        };
        while let Some(old) = self.groups.front().filter(|old| position - old.position >= length) {
            self.calls -= old.calls;
            self.sum -= old.sum;
            self.groups.pop_front();
        }
        match self.groups.back_mut().filter(|group| group.position == position) {
            Some(group) => (group.calls, group.sum) = (group.calls + 1, group.sum + value),
            None => self.groups.push_back(Group { position, calls: 1, sum: value }),
        }
        self.calls += 1;
        self.sum += value;
        (self.calls >= window.minimum as u64).then(|| self.sum as f64 / self.calls as f64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_window_keeps_constant_memory_over_five_million_calls() {
        let (window, start) = (Window::time(Duration::from_secs(10)), Instant::now());
        let mut mean = Mean::default();
        let mut last = None;
        for call in 0..5_000_000 {
            last = mean.add(
                u128::from(call % 4 == 0),
                window,
                start + Duration::from_micros(call * 10),
            );
        }
        assert_eq!(last, Some(0.25));
        assert_eq!(mean.calls, 1_000_000);
        assert!(mean.groups.capacity() <= 128);
    }
}
