//! The history of a run's breakers.

use std::time::Duration;

use tower_seawall::breaker::State;

use super::Timeline;

#[derive(Debug, Default)]
pub(super) struct Breakers {
    each: Vec<History>,
    pub(super) trips: u64,
    pub(super) first_trip: Option<Duration>,
    pub(super) least_growth: Option<f64>,
}

#[derive(Debug)]
struct History {
    state: State,
    since: Duration,
    trips: u64,
    tripped_at: Duration,
    /// How long the latest relapse kept it from being closed.
    last_relapse: Option<Duration>,
}

impl Breakers {
    /// Adds a closed breaker, and returns its index.
    pub(super) fn add(&mut self) -> usize {
        let (since, tripped_at) = (Duration::ZERO, Duration::ZERO);
        self.each.push(History {
            state: State::Closed,
            since,
            trips: 0,
            tripped_at,
            last_relapse: None,
        });
        self.each.len() - 1
    }

    pub(super) fn is_empty(&self) -> bool {
        self.each.is_empty()
    }

    pub(super) fn change(&mut self, index: usize, to: State, now: Duration, chart: &mut Timeline) {
        self.draw(index, now, chart);
        let history = &mut self.each[index];
        if history.state == State::Closed {
            (history.trips, history.tripped_at) = (history.trips + 1, now);
            self.trips += 1;
            self.first_trip.get_or_insert(now);
        } else if to == State::Closed && history.trips > 1 {
            let open_for = now - history.tripped_at;
            if let Some(before) = history.last_relapse.replace(open_for) {
                let growth = open_for.div_duration_f64(before);
                self.least_growth = Some(self.least_growth.map_or(growth, |it| it.min(growth)));
            }
        }
        history.state = to;
    }

    /// Draws every breaker's last state, up to `end`.
    pub(super) fn finish(&mut self, end: Duration, chart: &mut Timeline) {
        (0..self.each.len()).for_each(|index| self.draw(index, end, chart));
    }

    fn draw(&mut self, index: usize, until: Duration, chart: &mut Timeline) {
        let weight = 1.0 / self.each.len() as f64;
        let history = &mut self.each[index];
        let span = std::mem::replace(&mut history.since, until)..until;
        match history.state {
            State::Closed => {}
            State::Open => chart.cover(|chart| &mut chart.open, span, weight),
            State::HalfOpen => chart.cover(|chart| &mut chart.half_open, span, weight),
        }
    }
}
