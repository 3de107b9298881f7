//! What the calls of one retry layer, hedge layer or policy key share.

use rand::SeedableRng;
use tokio::time::Instant;

use super::{Budget, Delay, Plan, delay::Threshold, traffic::Traffic};
use crate::{
    event::{Level, Reporter},
    plumbing::{Mutex, Random, lock},
};

#[derive(Debug)]
pub(crate) struct Core {
    /// `None` in a hedge layer.
    pub(crate) plan: Option<Plan>,
    pub(crate) hedging: Option<Box<Hedging>>,
    pub(crate) budget: Option<Budget>,
    /// A budget that a hedge layer shares with a retry layer is paid into by that layer.
    pub(crate) earns: bool,
    pub(crate) reporter: Reporter,
    /// Shared, since a cloned generator would give every client the same jitter.
    pub(crate) random: Mutex<Random>,
}

#[derive(Debug)]
pub(crate) struct Hedging {
    pub(super) threshold: Threshold,
    pub(super) traffic: Traffic,
}

impl Hedging {
    /// Starts from the percentile that `old` has measured, if it is the same one.
    pub(crate) fn new(delay: Delay, old: Option<&Self>) -> Box<Self> {
        let threshold = Threshold::new(delay, old.map(|old| &old.threshold));
        Box::new(Self { threshold, traffic: Traffic::default() })
    }
}

impl Core {
    /// A generator for one call, so that a custom backoff runs under no lock.
    pub(super) fn fork_random(&self) -> Random {
        lock(&self.random).fork()
    }

    /// Pays for a retry or a hedge, if the budget can.
    pub(super) fn pay(&self) -> bool {
        let paid = self.budget.as_ref().is_none_or(|budget| budget.withdraw(Instant::now()));
        self.gauge_budget();
        paid
    }

    /// Returns the token of a retry or a hedge that was never sent.
    pub(super) fn refund(&self) {
        self.budget.iter().for_each(Budget::refund);
        self.gauge_budget();
    }

    #[inline]
    pub(super) fn reward(&self) {
        if self.earns && self.budget.as_ref().is_some_and(Budget::reward) {
            self.gauge_budget();
        }
    }

    pub(crate) fn gauge_budget(&self) {
        if let Some(budget) = &self.budget {
            self.reporter.gauge(|| Level::BudgetLeft(budget.available()));
        }
    }
}
