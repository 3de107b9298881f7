//! The generic layers allocate nothing once warm. The counting allocator needs its own binary.

use std::time::Duration;

use futures_util::FutureExt;
use testbed::Waits;
use tokio::runtime::Runtime;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, Error, ErrorKind, OnError, RetryLayer, TimeoutLayer,
    breaker::Trip,
};

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

fn four() -> (RetryLayer, CircuitBreakerLayer, BulkheadLayer, TimeoutLayer) {
    let timeout = TimeoutLayer::new(Duration::from_secs(60));
    (RetryLayer::on_error(), CircuitBreakerLayer::on_error("crm"), BulkheadLayer::new(1), timeout)
}

/// Counts the allocations of 1,000 calls that wait, each on a fresh clone, after one to warm up.
fn allocations<L, S>(layers: &L, expected: Option<ErrorKind>) -> u64
where
    L: Layer<Waits, Service = S>,
    S: Service<u32, Error = Error> + Clone,
{
    let (runtime, stack) = (runtime(), layers.layer(Waits));
    let calls = |count| {
        runtime.block_on(async {
            for request in 0..count {
                assert_eq!(
                    stack.clone().oneshot(request).await.err().map(|error| error.kind()),
                    expected
                );
            }
        });
    };
    calls(1);
    allocation_counter::measure(|| calls(1000)).count_total
}

#[test]
fn counter_sees_an_allocation() {
    let boxing =
        tower::layer::layer_fn(|inner| tower::util::BoxCloneService::new(four().layer(inner)));
    assert!(allocations(&boxing, None) >= 1000);
}

#[test]
fn healthy_call_allocates_nothing() {
    assert_eq!(allocations(&four(), None), 0);
}

#[test]
fn healthy_call_allocates_nothing_on_another_thread() {
    let layers = four();
    assert_eq!(std::thread::spawn(move || allocations(&layers, None)).join().unwrap(), 0);
}

#[test]
fn open_breaker_allocates_nothing() {
    let mut layers = four();
    let breaker = CircuitBreakerLayer::builder(OnError::new(), "crm");
    layers.1 = breaker.trip(Trip::consecutive(1)).cooldown(Duration::MAX).build().unwrap();
    let failure = layers.1.layer(service_fn(|()| async { Err::<(), _>("down") })).oneshot(());
    failure.now_or_never().unwrap().unwrap_err();
    assert_eq!(allocations(&layers, Some(ErrorKind::CircuitOpen)), 0);
}

#[test]
fn full_bulkhead_allocates_nothing() {
    let layers = four();
    let _holder = layers.2.layer(Waits).call(0_u32);
    assert_eq!(allocations(&layers, Some(ErrorKind::BulkheadFull)), 0);
}

#[test]
fn four_layers_add_at_most_512_bytes_to_a_future() {
    let added = size_of_val(&four().layer(Waits).call(0_u32)) - size_of_val(&Waits.call(0_u32));
    assert!(added <= 512, "{added}");
}
