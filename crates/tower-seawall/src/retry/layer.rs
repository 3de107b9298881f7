//! The retry layer and its builder.

use std::time::Duration;

use rand::SeedableRng;
use tower_layer::Layer;

use super::{Backoff, Budget, BudgetBuilder, Retry, plan::Plan, standby::Supply};
use crate::{
    OnError,
    event::{Level, Reporter, reporter_setters},
    plumbing::{self, Mutex, Random, Shared, lock},
    protocol::Protocol,
    setting::{Checked, require_count},
};

pub(crate) const DEFAULT_MAX_HINT: Duration = Duration::from_secs(60);

/// Sends a failed call again. See the [module's docs](super).
///
/// By default a call gets 3 attempts, with the default [`Backoff`] and [`Budget`]. Clones, and the
/// services that they make, share that budget.
#[derive(Clone, Debug)]
pub struct RetryLayer<P = OnError> {
    protocol: P,
    pub(super) core: Shared<Core>,
}

#[derive(Debug)]
pub(super) struct Core {
    pub(super) plan: Plan,
    pub(super) reporter: Reporter,
    /// Shared, since a cloned generator would give every client the same jitter.
    random: Mutex<Random>,
}

impl Core {
    /// A generator for one call, so that a custom backoff runs under no lock.
    pub(super) fn fork_random(&self) -> Random {
        lock(&self.random).fork()
    }

    #[inline]
    pub(super) fn reward(&self) {
        if self.plan.budget.as_ref().is_some_and(Budget::reward) {
            self.gauge_budget();
        }
    }

    /// Returns the token of a retry that was never sent.
    pub(super) fn refund(&self) {
        self.plan.budget.iter().for_each(Budget::refund);
        self.gauge_budget();
    }

    pub(super) fn gauge_budget(&self) {
        if let Some(budget) = &self.plan.budget {
            self.reporter.gauge(|| Level::BudgetLeft(budget.available()));
        }
    }
}

impl RetryLayer {
    /// For any service: every error is transient, and every request is safe to repeat.
    pub fn on_error() -> Self {
        Self::with_defaults(OnError::new())
    }
}

impl<P: Protocol> RetryLayer<P> {
    /// Starts from the defaults, for the given [protocol](crate::protocol).
    pub fn builder(protocol: P) -> RetryBuilder<P> {
        let plan = Plan {
            max_attempts: 3,
            backoff: Backoff::default(),
            budget: None,
            max_hint: DEFAULT_MAX_HINT,
        };
        RetryBuilder {
            protocol,
            plan,
            own_budget: Some(Budget::builder()),
            reporter: Reporter::default(),
            seed: None,
        }
    }

    pub(crate) fn with_defaults(protocol: P) -> Self {
        Self::builder(protocol).build().expect("the defaults are valid")
    }

    /// The budget that this layer draws on, unless it has none.
    pub fn budget(&self) -> Option<&Budget> {
        self.core.plan.budget.as_ref()
    }
}

impl<S, P: Clone> Layer<S> for RetryLayer<P> {
    type Service = Retry<S, P>;

    fn layer(&self, inner: S) -> Self::Service {
        Retry { inner, protocol: self.protocol.clone(), supply: Supply::new(self.core.clone()) }
    }
}

/// The settings of a [`RetryLayer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RetryBuilder<P> {
    protocol: P,
    pub(crate) plan: Plan,
    /// Unless the plan has been given a budget, each layer that is built gets one of its own.
    pub(crate) own_budget: Option<BudgetBuilder>,
    pub(crate) reporter: Reporter,
    seed: Option<u64>,
}

impl<P> RetryBuilder<P> {
    /// The most attempts for one call, the first included.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.plan.max_attempts = attempts;
        self
    }

    /// The waits between attempts.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.plan.backoff = backoff;
        self
    }

    /// The budget to draw on, which other layers may share. `None` lets an outage multiply the load.
    pub fn budget(mut self, budget: impl Into<Option<Budget>>) -> Self {
        (self.plan.budget, self.own_budget) = (budget.into(), None);
        self
    }

    /// The longest wait that the dependency may ask for, 60 s by default. A longer one ends the
    /// retries at once.
    pub fn max_hint(mut self, longest: Duration) -> Self {
        self.plan.max_hint = longest;
        self
    }

    reporter_setters!(reporter);

    /// Makes the jitter repeatable, for tests.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Makes the layer, or names the setting that is wrong.
    pub fn build(self) -> Checked<RetryLayer<P>> {
        let Self { protocol, mut plan, own_budget, reporter, seed } = self;
        plan.budget = own_budget.map(BudgetBuilder::build).transpose()?.or(plan.budget);
        require_count("retry.max_attempts", plan.max_attempts as usize, 3)?;
        plan.backoff.check()?;
        let random = Mutex::new(plumbing::random(seed));
        Ok(RetryLayer { protocol, core: Shared::new(Core { plan, reporter, random }) })
    }
}

#[cfg(feature = "policy")]
impl<P> RetryBuilder<P> {
    /// Makes the layer that replaces `old`, with the tokens that it has left.
    pub(crate) fn rebuild(self, old: &RetryLayer<P>) -> Checked<RetryLayer<P>> {
        match (self.own_budget, old.core.plan.budget.as_ref()) {
            (Some(settings), Some(old)) => self.budget(settings.rebuild(old)?).build(),
            _ => self.build(),
        }
    }
}

#[cfg(feature = "policy")]
impl RetryLayer {
    /// The same settings and budget, for another protocol.
    #[inline]
    pub(crate) fn wrap<S, P>(&self, inner: S, protocol: P) -> Retry<S, P> {
        Retry { inner, protocol, supply: Supply::new(self.core.clone()) }
    }
}
