//! The four layers around a scripted service, on a paused clock.

mod breaker;
mod bulkhead;
mod context;
mod contract;
mod events;
mod retry;
mod settings;
mod timeout;
mod trip_rules;
mod verdicts;

use std::time::Duration;

use testbed::{Script, Step};
use tower::{Layer, Service};
use tower_seawall::{
    CircuitBreakerLayer, Error, ErrorKind, OnError, RetryLayer,
    breaker::{CircuitBreakerBuilder, Trip},
    retry::{Backoff, Jitter, RetryBuilder},
};

/// Starts a call through `layer` now. Our layers are always ready.
fn call<L>(layer: &L, script: &Script) -> <L::Service as Service<()>>::Future
where
    L: Layer<Script, Service: Service<()>>,
{
    layer.layer(script.clone()).call(())
}

/// Makes `count` calls in turn that each take `step`, and says how many reached the service.
async fn feed<L>(layer: &L, count: usize, step: Step) -> usize
where
    L: Layer<Script, Service: Service<()>>,
{
    let script = Script::new([step]);
    for _ in 0..count {
        let _ = call(layer, &script).await;
    }
    script.calls()
}

fn kind<T>(outcome: Result<T, Error>) -> Option<ErrorKind> {
    outcome.err().map(|error| error.kind())
}

/// A retry that doubles from `base`, without jitter.
fn exact_retry(attempts: u32, base: Duration) -> RetryBuilder<OnError> {
    let backoff = Backoff::exponential(base).max(Duration::MAX).jitter(Jitter::None);
    RetryLayer::builder(OnError::new()).max_attempts(attempts).backoff(backoff)
}

/// A breaker named "search" with a 30 s cooldown.
fn breaker_with(trip: Trip) -> CircuitBreakerBuilder<OnError> {
    CircuitBreakerLayer::builder(OnError::new(), "search").trip(trip).cooldown(testbed::secs(30))
}

fn breaker_after(failures: usize) -> CircuitBreakerLayer {
    breaker_with(Trip::consecutive(failures)).build().unwrap()
}
