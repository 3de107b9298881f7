//! The decision to refuse a call.

use std::{cmp::Reverse, collections::HashMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{Error, plumbing::after};

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) repeats: u32,
    pub(super) cooldown: Duration,
    pub(super) capacity: usize,
}

/// The calls whose last outcome was an error, by fingerprint.
#[derive(Debug)]
pub(super) struct Streaks {
    settings: Settings,
    calls: HashMap<u64, Streak>,
    /// Orders the streaks by age, with no ties.
    failures: u64,
}

#[derive(Debug)]
struct Streak {
    error: u64,
    length: u32,
    last_failure: u64,
    refused_until: Option<Instant>,
    /// The name that the error bore, which tells the tool when one guard covers several.
    name: Option<Arc<str>>,
}

impl Streak {
    fn wait(&self, now: Instant) -> Option<Duration> {
        self.refused_until.filter(|until| now < *until).map(|until| until - now)
    }
}

impl Streaks {
    pub(super) fn new(settings: Settings) -> Self {
        Self { settings, calls: HashMap::new(), failures: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.calls.len()
    }

    pub(super) fn refusal(&self, call: u64, now: Instant) -> Option<Error> {
        let streak = self.calls.get(&call)?;
        let mut refusal = Error::loop_detected(streak.length, streak.wait(now)?);
        refusal.name_after(streak.name.as_ref());
        Some(refusal)
    }

    pub(super) fn succeed(&mut self, call: u64) {
        self.calls.remove(&call);
    }

    pub(super) fn fail(&mut self, call: u64, error: u64, name: Option<Arc<str>>, now: Instant) {
        let length = match self.calls.get(&call) {
            // It was admitted before the cooldown began, and must not prolong it.
            Some(streak) if streak.wait(now).is_some() => return,
            Some(streak) if streak.error == error => streak.length.saturating_add(1),
            Some(_) => 1,
            None => {
                self.make_room(now);
                1
            }
        };
        self.failures += 1;
        let refused_until =
            (length >= self.settings.repeats).then(|| after(now, self.settings.cooldown));
        let streak = Streak { error, length, last_failure: self.failures, refused_until, name };
        self.calls.insert(call, streak);
    }

    /// Forgets the older half at once, which spreads the cost of the search. Refused calls go last,
    /// so that a flood of other failures does not free them.
    fn make_room(&mut self, now: Instant) {
        if self.calls.len() < self.settings.capacity {
            return;
        }
        let worth = |streak: &Streak| Reverse((streak.wait(now).is_some(), streak.last_failure));
        let mut worths: Vec<_> = self.calls.values().map(worth).collect();
        let (_, &mut first_to_go, _) = worths.select_nth_unstable(self.calls.len() / 2);
        self.calls.retain(|_, streak| worth(streak) < first_to_go);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_calls_stays_within_capacity_and_frees_no_refused_call() {
        let settings = Settings { repeats: 2, cooldown: Duration::from_secs(1), capacity: 100 };
        let (mut streaks, now) = (Streaks::new(settings), Instant::now());
        for call in [0].into_iter().chain(0..10_000) {
            streaks.fail(call, 7, None, now);
            assert!(streaks.len() <= 100);
        }
        assert!(streaks.refusal(0, now).is_some());
    }
}
