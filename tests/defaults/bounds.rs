//! Remembered paths and waiting calls are bounded.

use std::{convert::Infallible, future::ready};

use futures_util::FutureExt;
use http::{Request, Response};
use http_body_util::Empty;
use testbed::{ms, secs};
use tokio::{task::JoinSet, time::sleep};
use tower::{Layer, Service, service_fn};
use tower_seawall::CircuitBreakerLayer;

use crate::{
    client::{Client, STACKS, Stack, steadily},
    dependency::{DOWN, Dependency},
};

/// Each tenant gets 1,000 URLs in a row over 200 ms, and every other tenant is broken.
#[test]
fn million_urls_leave_at_most_16_prefixes_and_flat_memory() {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let (runtime, breaker) = (runtime.unwrap(), CircuitBreakerLayer::http("crm"));
    let mut service = breaker.layer(service_fn(|request: Request<()>| {
        let mut response = Response::new(Empty::<bytes::Bytes>::new());
        if request.uri().path().starts_with("/1") {
            *response.status_mut() = http::StatusCode::INTERNAL_SERVER_ERROR;
        }
        ready(Ok::<_, Infallible>(response))
    }));
    let mut most_open = 0;
    let mut bytes_kept = |tenants: std::ops::Range<u32>| {
        let calls = async {
            for number in tenants.start * 1000..tenants.end * 1000 {
                let tenant = number / 1000;
                let request = Request::get(format!("/{}-{tenant}/{number}", tenant % 2));
                _ = service.call(request.body(()).unwrap()).now_or_never().unwrap();
                if number % 500 == 250 {
                    most_open = most_open.max(breaker.snapshot().open.len());
                    sleep(ms(100)).await;
                }
            }
        };
        allocation_counter::measure(|| runtime.block_on(calls)).bytes_max
    };
    let (first, rest) = (bytes_kept(0..100), bytes_kept(100..1000));
    assert_eq!(most_open, 16);
    assert!(first < 32 * 1024 && rest < 2048, "{first} bytes, then {rest} more");
}

#[tokio::test(start_paused = true)]
async fn at_most_2048_calls_wait_at_10_000_a_second() {
    for stack in [Stack::Policy, Stack::FourLayers] {
        let client = Client::new(stack, &Dependency::new(|_| DOWN));
        let mut most = 0;
        let calls = steadily(10_000, ms(500), |_| {
            most = most.max(client.waiting());
            client.get("/orders")
        })
        .await;
        assert_eq!((most, client.waiting()), (2048, 0), "{stack:?}");
        let held = calls.iter().filter(|call| call.took > secs(1)).count();
        assert!(held <= 2048, "{stack:?}: {held}");
    }
}

#[tokio::test(start_paused = true)]
async fn dropped_waiters_give_their_places_back() {
    for stack in STACKS {
        let client = Client::new(stack, &Dependency::new(|_| DOWN));
        client.trip("/orders").await;
        for _ in 0..2 {
            let mut calls = JoinSet::from_iter((0..2100).map(|_| client.get("/orders")));
            sleep(ms(5)).await;
            assert_eq!(client.waiting(), 2048, "{stack:?}");
            calls.shutdown().await;
            assert_eq!(client.waiting(), 0, "{stack:?}");
        }
    }
}
