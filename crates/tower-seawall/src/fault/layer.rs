//! The fault layer, which is also its handle, and its builder.

use std::sync::{Arc, Mutex};

use tokio::time::Instant;
use tower_layer::Layer;

use super::{Fault, Faulty, rule::Effect};
use crate::{
    plumbing::{self, Random, lock},
    setting::Checked,
};

/// Makes a service misbehave. See the [module's docs](super).
///
/// Clones, and the services that they make, share one timeline and one source of randomness.
#[derive(Clone, Debug)]
pub struct FaultLayer(Arc<Schedule>);

#[derive(Debug)]
struct Schedule {
    faults: Vec<Fault>,
    built: Instant,
    draws: Mutex<Draws>,
}

#[derive(Debug)]
struct Draws {
    random: Random,
    injected: u64,
}

impl FaultLayer {
    /// Starts with no faults.
    pub fn builder() -> FaultBuilder {
        FaultBuilder { faults: Vec::new(), seed: None }
    }

    /// How many attempts a fault has struck.
    pub fn injected(&self) -> u64 {
        lock(&self.0.draws).injected
    }

    /// What happens to an attempt that starts `now`.
    pub(super) fn draw(&self, now: Instant) -> Effect {
        let Schedule { faults, built, draws } = &*self.0;
        let mut draws = lock(draws);
        let effect = Effect::of(faults, now.saturating_duration_since(*built), &mut draws.random);
        draws.injected += u64::from(effect.is_some());
        effect.unwrap_or_default()
    }
}

impl<S> Layer<S> for FaultLayer {
    type Service = Faulty<S>;

    fn layer(&self, inner: S) -> Self::Service {
        Faulty { inner, layer: self.clone() }
    }
}

/// The settings of a [`FaultLayer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct FaultBuilder {
    faults: Vec<Fault>,
    seed: Option<u64>,
}

impl FaultBuilder {
    /// Adds a fault. An attempt meets them in order: delays add up, and the first error or hang
    /// ends it.
    pub fn fault(mut self, fault: Fault) -> Self {
        self.faults.push(fault);
        self
    }

    /// Makes the choice of attempts repeatable.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Makes the layer and starts its timeline, or names the setting that is wrong.
    pub fn build(self) -> Checked<FaultLayer> {
        let Self { faults, seed } = self;
        faults.iter().try_for_each(Fault::check)?;
        let draws = Mutex::new(Draws { random: plumbing::random(seed), injected: 0 });
        Ok(FaultLayer(Arc::new(Schedule { faults, built: Instant::now(), draws })))
    }
}
