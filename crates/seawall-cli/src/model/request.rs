//! What a call asks for.

use rand::RngExt;

use super::Random;
use crate::scenario::{Fault, Only, Requests};

/// How many records each route has.
const RECORDS: u32 = 100_000;

/// What a call asks for. A stack passes it on as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub(super) is_write: bool,
    /// The hot route is route 0.
    pub(super) route: u32,
    /// The hot record is record 0, which only route 0 has.
    pub(super) record: u32,
    /// Where an attempt goes. Unless a policy balances them, all of a call's go to the same one.
    pub(super) replica: u32,
}

impl Request {
    pub(super) fn draw(requests: &Requests, random: &mut Random) -> Self {
        let is_write = random.random_bool(requests.writes);
        if requests.hot_record.is_some_and(|share| random.random_bool(share)) {
            return Self { is_write, route: 0, record: 0, replica: 0 };
        }
        let route = match requests.hot_route {
            Some(share) if random.random_bool(share) => 0,
            Some(_) => random.random_range(1..requests.routes),
            None => random.random_range(0..requests.routes),
        };
        Self { is_write, route, record: random.random_range(1..=RECORDS), replica: 0 }
    }

    /// Whether it is of the kind, and at a replica, that `fault` strikes.
    pub(super) fn is_open_to(self, fault: &Fault) -> bool {
        fault.replicas.is_none_or(|struck| self.replica < struck)
            && fault.only.is_none_or(|only| match only {
                Only::Writes => self.is_write,
                Only::HotRoute => self.route == 0,
                Only::HotRecord => self.record == 0,
            })
    }

    /// One request for each set of faults that can strike at `replica`.
    pub(super) fn kinds(replica: u32) -> [Self; 6] {
        let urls = [(0, 0), (0, 1), (1, 1)];
        std::array::from_fn(|kind| {
            let (route, record) = urls[kind / 2];
            Self { is_write: kind % 2 == 1, route, record, replica }
        })
    }

    /// Its place among the [`kinds`](Self::kinds).
    pub(super) fn kind(self) -> usize {
        2 * (usize::from(self.record != 0) + usize::from(self.route != 0))
            + usize::from(self.is_write)
    }
}
