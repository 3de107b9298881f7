use std::sync::{Arc, Mutex};

use futures_util::{FutureExt, future::join_all};
use testbed::{Script, Step, ms, secs};
use tokio::time::Instant;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_seawall::{BulkheadLayer, ErrorKind, OnError, TimeoutLayer};

use crate::{call, feed, kind};

fn queued(limit: usize, length: usize) -> BulkheadLayer {
    BulkheadLayer::builder(OnError::new(), limit)
        .queue(length, secs(60))
        .name("crm")
        .build()
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn idle_clones_hold_no_slot() {
    let service = BulkheadLayer::new(2).layer(Script::new([Step::OK]));
    let mut idle = [service.clone(), service.clone()];
    for clone in &mut idle {
        ServiceExt::<()>::ready(clone).await.unwrap();
    }
    assert_eq!(service.oneshot(()).await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn expired_waiters_and_cancelled_holders_leave_every_slot_free() {
    let (bulkhead, script) = (queued(2, 10), Script::new([Step::HANG]));
    let holders = [call(&bulkhead, &script), call(&bulkhead, &script)];
    let start = Instant::now();
    for waiter in join_all((0..10).map(|_| call(&bulkhead, &script))).await {
        assert_eq!(waiter.unwrap_err().to_string(), "crm has too many calls in flight");
    }
    assert_eq!(start.elapsed(), secs(60));
    drop(holders);

    let _next: Vec<_> = (0..5).map(|_| call(&bulkhead, &script)).collect();
    assert_eq!((script.calls(), bulkhead.snapshot().queued), (4, 3));
}

#[tokio::test(start_paused = true)]
async fn queue_is_bounded_and_served_in_order() {
    let served = Arc::new(Mutex::new(Vec::new()));
    let mut service = queued(10, 100).layer(service_fn(|number: usize| {
        served.lock().unwrap().push(number);
        tokio::time::sleep(ms(number as u64 + 1)).map(Ok::<_, std::io::Error>)
    }));
    let mut admitted: Vec<_> = (0..110).map(|number| service.call(number)).collect();
    for number in 110..100_000 {
        assert_eq!(
            service.call(number).now_or_never().map(kind),
            Some(Some(ErrorKind::BulkheadFull))
        );
    }
    admitted.reverse();
    assert!(join_all(admitted).await.iter().all(Result::is_ok));
    assert_eq!(*served.lock().unwrap(), (0..110).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn slot_granted_to_a_dropped_waiter_passes_on() {
    let (bulkhead, script) = (queued(1, 2), Script::new([Step::OK]));
    let [holder, first, second] = [(); 3].map(|()| call(&bulkhead, &script));
    drop((holder, first));
    assert_eq!(second.now_or_never().unwrap().unwrap(), 2);
    assert_eq!(bulkhead.snapshot().in_flight, 0);
}

#[tokio::test(start_paused = true)]
async fn after_shrinking_nothing_starts_until_below_the_limit() {
    let (bulkhead, hang) = (BulkheadLayer::new(10), Script::new([Step::HANG]));
    let mut in_flight: Vec<_> = (0..8).map(|_| call(&bulkhead, &hang)).collect();
    bulkhead.resize(3).unwrap();
    while in_flight.len() >= 3 {
        assert_eq!(feed(&bulkhead, 1, Step::OK).await, 0);
        in_flight.pop();
    }
    assert_eq!(feed(&bulkhead, 1, Step::OK).await, 1);
}

#[tokio::test(start_paused = true)]
async fn growing_wakes_the_waiters() {
    let (bulkhead, script) = (queued(1, 5), Script::new([Step::HANG, Step::OK]));
    let _holder = call(&bulkhead, &script);
    let waiter = tokio::spawn(call(&bulkhead, &script));
    tokio::time::sleep(secs(1)).await;
    bulkhead.resize(2).unwrap();
    waiter.await.unwrap().unwrap();
    assert_eq!(script.call_times(), [secs(0), secs(1)]);
}

#[tokio::test(start_paused = true)]
async fn waiter_whose_deadline_has_passed_is_never_started() {
    let (bulkhead, script) = (queued(1, 5), Script::new([Step::HANG]));
    let holder = call(&bulkhead, &script);
    let waiter = call(&(TimeoutLayer::new(secs(1)), &bulkhead), &script);
    tokio::time::advance(secs(1)).await;
    drop(holder);
    let error = waiter.await.unwrap_err();
    assert!(error.kind() == ErrorKind::Timeout && error.is_rejection());
    assert_eq!((script.calls(), bulkhead.snapshot().in_flight), (1, 0));
}

#[test]
fn limit_stays_exact_after_threads_have_shared_it() {
    let bulkhead = BulkheadLayer::new(8);
    let service = bulkhead.layer(testbed::Waits);
    let hammer = || {
        (0..50_000).for_each(|call| assert!(service.clone().call(call).now_or_never().is_none()))
    };
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(hammer))));
    assert_eq!(bulkhead.snapshot().in_flight, 0);

    let mut calls: Vec<_> = (0..20).map(|call| Box::pin(service.clone().call(call))).collect();
    calls.retain_mut(|call| call.now_or_never().is_none());
    assert_eq!(calls.len(), 8);
}
