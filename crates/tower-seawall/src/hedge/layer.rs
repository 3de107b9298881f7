//! The hedge layer and its builder.

use tower_layer::Layer;

use crate::{
    OnError,
    driver::{Budget, Condition, Core, Delay, Hedging, Retry},
    event::{Reporter, reporter_setters},
    plumbing::{self, Mutex, Shared},
    protocol::Protocol,
    setting::{Checked, or_panic},
};

/// Sends a second attempt beside a slow one. See the [module's docs](super).
///
/// Clones, and the services that they make, share a budget and what they have learnt of latency.
#[derive(Clone, Debug)]
pub struct HedgeLayer<P = OnError> {
    protocol: P,
    core: Shared<Core>,
}

/// The service of a [`HedgeLayer`].
pub type Hedge<S, P = OnError> = Retry<S, P>;

impl HedgeLayer {
    /// For any service: every request is safe to send twice, and every error is a failure.
    ///
    /// # Panics
    ///
    /// If the delay is zero or its percentile is out of range. The [builder](Self::builder) returns
    /// an error instead.
    #[track_caller]
    pub fn on_error(delay: impl Into<Delay>) -> Self {
        or_panic(Self::builder(OnError::new(), delay).build())
    }
}

impl<P: Protocol> HedgeLayer<P> {
    /// Starts from `delay` and a default budget of its own, for the given [protocol](crate::protocol).
    pub fn builder(protocol: P, delay: impl Into<Delay>) -> HedgeBuilder<P> {
        HedgeBuilder { protocol, delay: delay.into(), budget: None, reporter: Reporter::default() }
    }
}

impl<S, P: Clone> Layer<S> for HedgeLayer<P> {
    type Service = Hedge<S, P>;

    fn layer(&self, inner: S) -> Self::Service {
        Retry::new(inner, self.protocol.clone(), self.core.clone())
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
    reporter: Reporter,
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
            plan: None,
            hedging: Some(Hedging::new(delay, None)),
            random: Mutex::new(plumbing::random(None)),
            condition: Condition::new(),
            reporter,
            earns: budget.is_none(),
            budget: budget.unwrap_or_else(|| Some(Budget::default())),
        };
        Ok(HedgeLayer { protocol, core: Shared::new(core) })
    }
}
