//! The hedge layer and its builder.

use tower_layer::Layer;

use super::{Delay, Hedge, delay::Threshold, traffic::Traffic};
use crate::{
    OnError,
    budget::Budget,
    event::{Level, Reporter, reporter_setters},
    plumbing::Shared,
    protocol::Protocol,
    setting::Checked,
};

/// Sends a second attempt beside a slow one. See the [module's docs](super).
///
/// Clones, and the services that they make, share a budget and what they have learnt of latency.
#[derive(Clone, Debug)]
pub struct HedgeLayer<P = OnError> {
    protocol: P,
    pub(super) core: Shared<Core>,
}

#[derive(Debug)]
pub(super) struct Core {
    pub(super) threshold: Threshold,
    pub(super) traffic: Traffic,
    pub(super) reporter: Reporter,
    budget: Option<Budget>,
    /// A budget that is shared with a retry layer is paid into by that layer.
    earns_budget: bool,
}

impl Core {
    pub(super) fn pay(&self) -> bool {
        let paid =
            self.budget.as_ref().is_none_or(|budget| budget.withdraw(tokio::time::Instant::now()));
        self.gauge_budget();
        paid
    }

    fn gauge_budget(&self) {
        if let Some(budget) = &self.budget {
            self.reporter.gauge(|| Level::BudgetLeft(budget.available()));
        }
    }

    pub(super) fn refund(&self) {
        self.budget.iter().for_each(Budget::refund);
        self.gauge_budget();
    }

    pub(super) fn earn(&self) {
        if let Some(budget) = self.budget.as_ref().filter(|_| self.earns_budget) {
            budget.reward();
        }
    }
}

impl HedgeLayer {
    /// For any service: every request is safe to send twice, and every error is a failure.
    ///
    /// # Panics
    ///
    /// If the delay is zero or its percentile is out of range. The [builder](Self::builder) returns
    /// an error instead.
    #[track_caller]
    pub fn on_error(delay: impl Into<Delay>) -> Self {
        Self::with_defaults(OnError::new(), delay)
    }

    /// Starts from the percentile that `old` has measured, if it is the same one.
    #[cfg(feature = "policy")]
    pub(crate) fn learn_from(&self, old: Option<&Self>) {
        use std::sync::atomic::Ordering::Relaxed;
        let threshold = &self.core.threshold;
        if let Some(old) =
            old.map(|old| &old.core.threshold).filter(|old| old.delay == threshold.delay)
        {
            threshold.measured.store(old.measured.load(Relaxed), Relaxed);
        }
    }
}

impl<P: Protocol> HedgeLayer<P> {
    /// Starts from `delay` and a default budget of its own, for the given [protocol](crate::protocol).
    pub fn builder(protocol: P, delay: impl Into<Delay>) -> HedgeBuilder<P> {
        HedgeBuilder { protocol, delay: delay.into(), budget: None, reporter: Reporter::default() }
    }

    #[track_caller]
    pub(crate) fn with_defaults(protocol: P, delay: impl Into<Delay>) -> Self {
        crate::setting::or_panic(Self::builder(protocol, delay).build())
    }
}

impl<S, P: Clone> Layer<S> for HedgeLayer<P> {
    type Service = Hedge<S, P>;

    fn layer(&self, inner: S) -> Self::Service {
        Hedge { inner, protocol: self.protocol.clone(), core: Some(self.core.clone()) }
    }
}

/// The settings of a [`HedgeLayer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct HedgeBuilder<P> {
    protocol: P,
    delay: Delay,
    /// `None` until one is given, which may be none at all.
    budget: Option<Option<Budget>>,
    pub(crate) reporter: Reporter,
}

impl<P> HedgeBuilder<P> {
    /// Draws on a retry layer's budget, which that layer pays into. `None` sets no limit.
    pub fn budget(self, budget: impl Into<Option<Budget>>) -> Self {
        Self { budget: Some(budget.into()), ..self }
    }

    reporter_setters!(reporter);

    /// Makes the layer, or names the setting that is wrong.
    pub fn build(self) -> Checked<HedgeLayer<P>> {
        let Self { protocol, delay, budget, reporter } = self;
        delay.check()?;
        let core = Core {
            threshold: Threshold::new(delay),
            traffic: Traffic::default(),
            reporter,
            earns_budget: budget.is_none(),
            budget: budget.unwrap_or_else(|| Some(Budget::default())),
        };
        Ok(HedgeLayer { protocol, core: Shared::new(core) })
    }
}
