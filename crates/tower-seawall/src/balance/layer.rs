//! The balance layer, which is also its handle, and its builder.

use std::sync::Arc;

use tower_layer::Layer;

use super::{Balance, BalanceGate, ReplicaSnapshot, Replicas, member::MemberSettings, pool::Pool};
use crate::{
    CircuitBreakerLayer, Http, OnError, breaker::CircuitBreakerBuilder, event::Event,
    plumbing::Shared, protocol::Protocol, setting::Checked,
};

/// Sends each attempt to a healthy replica. See the [module's docs](super).
///
/// Put it inside the retry, in the breaker's place: it has a breaker for each replica. Clones, and
/// the services that they make, share one state.
#[derive(Clone, Debug)]
pub struct BalanceLayer<P = OnError> {
    protocol: P,
    gate: BalanceGate,
}

impl BalanceLayer {
    /// For any service, made by [`Connect`](super::Connect): every error is a failure.
    pub fn on_error(name: impl Into<Arc<str>>, replicas: Replicas) -> Checked<Self> {
        Self::builder(OnError::new(), name, replicas).build()
    }
}

impl BalanceLayer<Http> {
    /// For [HTTP](crate::http).
    pub fn http(name: impl Into<Arc<str>>, replicas: Replicas) -> Checked<Self> {
        Self::builder(Http::new(), name, replicas).build()
    }
}

#[cfg(feature = "grpc")]
impl BalanceLayer<crate::Grpc> {
    /// For [gRPC](crate::grpc).
    pub fn grpc(name: impl Into<Arc<str>>, replicas: Replicas) -> Checked<Self> {
        Self::builder(crate::Grpc::new(), name, replicas).build()
    }
}

impl<P: Protocol> BalanceLayer<P> {
    /// Starts from the defaults, for the given [protocol](crate::protocol). `name` names the
    /// dependency in errors and logs.
    pub fn builder(
        protocol: P,
        name: impl Into<Arc<str>>,
        replicas: Replicas,
    ) -> BalanceBuilder<P> {
        let breaker = CircuitBreakerLayer::builder(OnError::new(), name);
        BalanceBuilder { protocol, replicas, breaker, seed: None }
    }
}

impl<P> BalanceLayer<P> {
    /// The state of each replica now, by tier and then by name.
    pub fn snapshot(&self) -> Vec<ReplicaSnapshot> {
        self.gate.0.snapshot()
    }

    /// Each replica's name and breaker. Force one open to drain that replica.
    pub fn breakers(&self) -> Vec<(String, CircuitBreakerLayer)> {
        self.gate.0.breakers()
    }
}

impl<S, P: Clone> Layer<S> for BalanceLayer<P> {
    type Service = Balance<S, P>;

    fn layer(&self, inner: S) -> Self::Service {
        Balance { inner, protocol: self.protocol.clone(), gate: self.gate.clone() }
    }
}

/// The settings of a [`BalanceLayer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct BalanceBuilder<P> {
    protocol: P,
    replicas: Replicas,
    breaker: CircuitBreakerBuilder<OnError>,
    seed: Option<u64>,
}

impl<P: Protocol> BalanceBuilder<P> {
    /// Edits the settings of each replica's breaker.
    pub fn breaker(
        self,
        edit: impl FnOnce(CircuitBreakerBuilder<OnError>) -> CircuitBreakerBuilder<OnError>,
    ) -> Self {
        Self { breaker: edit(self.breaker), ..self }
    }

    /// Calls `listener` with each [event](crate::event) of the balancer and its breakers.
    pub fn on_event(self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.breaker(|breaker| breaker.on_event(listener))
    }

    /// Makes the choices and the jitter repeatable, for tests.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self.breaker(|breaker| breaker.seed(!seed)) }
    }

    /// Makes the layer, or names the setting that is wrong.
    pub fn build(self) -> Checked<BalanceLayer<P>> {
        let Self { protocol, replicas, breaker, seed } = self;
        breaker.clone().build()?;
        let mut reporter = breaker.reporter.clone();
        reporter.set_name(&breaker.name);
        let settings = MemberSettings { breaker, reporter: Box::new(move |_| reporter.clone()) };
        let pool = Pool::new(&replicas, P::FAMILY, settings, seed, None)?;
        pool.start(&Default::default());
        Ok(BalanceLayer { protocol, gate: BalanceGate(Shared::new(pool)) })
    }
}
