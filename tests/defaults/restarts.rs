//! Calls wait out a restart, and nothing else.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use axum::body::Body;
use futures_util::future::join_all;
use http::Request;
use testbed::{ms, secs};
use tower::{Layer, ServiceExt, service_fn};
use tower_seawall::{
    CircuitBreakerLayer, ErrorKind, RetryLayer,
    breaker::Trip,
    context,
    event::Event,
    retry::{Backoff, Jitter},
};

use crate::{
    client::{Client, STACKS, Settings, Stack, lost, steadily},
    dependency::{DOWN, Dependency, OK},
};

#[tokio::test(start_paused = true)]
async fn restart_of_up_to_1500_ms_loses_no_call() {
    let mut losses = Vec::new();
    for stack in STACKS {
        for rate in [10, 100, 1000] {
            for down_for in [50, 150, 500, 1500].map(ms) {
                let client = Client::new(stack, &Dependency::restarting(down_for));
                let lost = lost(&client.load(rate, ms(1500) + down_for).await);
                losses.extend((lost > 0).then_some((stack, rate, down_for, lost)));
                assert_eq!(client.waiting(), 0);
            }
        }
    }
    assert_eq!(losses, []);
}

#[tokio::test(start_paused = true)]
async fn waiter_ends_before_its_deadline_with_the_rejection() {
    for stack in STACKS {
        for limit in [50, 300, 1000].map(ms) {
            let client = Client::new(stack, &Dependency::new(|_| DOWN));
            client.trip("/orders").await;
            let calls = (0..50).map(|_| context::with_deadline(limit, client.get("/orders")));
            for call in join_all(calls).await {
                assert!(call.took < limit && call.outcome != Err(ErrorKind::Timeout), "{call:?}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn waiters_leave_spread_out() {
    for stack in STACKS {
        let dependency = Dependency::phases([(ms(0), DOWN), (secs(1), OK)]);
        let client = Client::new(stack, &dependency);
        client.trip("/orders").await;
        assert_eq!(lost(&join_all((0..500).map(|_| client.get("/orders"))).await), 0, "{stack:?}");
        let busiest = dependency.hits().windows(50).map(|hits| hits[49].at - hits[0].at).min();
        assert!(busiest > Some(ms(10)), "{stack:?}: 50 within {busiest:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn waiter_is_one_rejection_however_often_it_asks() {
    for stack in STACKS {
        let client = Client::new(stack, &Dependency::phases([(ms(0), DOWN), (secs(1), OK)]));
        client.trip("/orders").await;
        let calls = join_all((0..100).map(|_| client.post("/orders"))).await;
        assert!(calls.iter().filter(|call| call.took > ms(800)).count() > 80, "{stack:?}");
        let events = client.breaker_events();
        let events = events.iter().filter(|it| matches!(it, Event::Rejected { .. })).count();
        assert_eq!(
            (client.breaker().rejections, events, client.waits()),
            (100, 100, 100),
            "{stack:?}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn write_waits_only_if_it_was_never_sent_and_goes_once() {
    for stack in STACKS {
        let dependency = Dependency::restarting(secs(1));
        let client = Client::new(stack, &dependency);
        let calls =
            steadily(100, secs(3), |number| client.post(&format!("/orders/{number}"))).await;
        let paths = HashSet::<_>::from_iter(dependency.hits().into_iter().map(|hit| hit.path));
        assert_eq!((paths.len(), dependency.hits().len()), (calls.len(), calls.len()), "{stack:?}");
        assert!(client.waits() > 50 && lost(&calls) < 25, "{stack:?}: {}", lost(&calls));
    }
}

#[tokio::test(start_paused = true)]
async fn write_is_not_sent_again_because_a_later_call_of_its_handler_was_rejected() {
    let (writes, breaker) = (AtomicU32::new(0), CircuitBreakerLayer::http("audit"));
    let audit = breaker.layer(Dependency::new(|_| DOWN).service);
    let handler = service_fn(|_: Request<Body>| {
        writes.fetch_add(1, Relaxed);
        audit.clone().oneshot(Request::new(Body::empty()))
    });
    let service = RetryLayer::http().layer(handler);
    for _ in 0..200 {
        _ = service.clone().oneshot(Request::post("/").body(Body::empty()).unwrap()).await;
    }
    assert!(breaker.snapshot().rejections > 0);
    assert_eq!(writes.load(Relaxed), 200);
}

#[tokio::test(start_paused = true)]
async fn no_call_waits_once_the_outage_is_2_seconds_old() {
    for stack in STACKS {
        let calls = Client::new(stack, &Dependency::restarting(secs(60))).load(100, secs(10)).await;
        for call in &calls {
            // A probe may still take its backoff.
            assert!(
                call.began + call.took < call.began.max(secs(3)) + ms(300),
                "{stack:?}: {call:?}"
            );
        }
        let late = calls.iter().filter(|call| call.began > ms(3010) && call.was_rejected());
        assert_eq!(late.map(|call| call.took).max(), Some(ms(0)), "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn retry_is_not_held_back_for_long_by_the_failures_of_other_calls() {
    for stack in [Stack::Policy, Stack::FourLayers] {
        // A failure follows each success, so nothing trips, and a run of failures is always young.
        let dependency =
            Dependency::new(|hit| if hit.path == "/ok" { (200, ms(0)) } else { (503, ms(0)) });
        let client = Client::new(stack, &dependency);
        let others = steadily(20, secs(20), |_| {
            let (good, bad) = (client.get("/ok"), client.post("/search"));
            async { (good.await, bad.await) }
        });
        let (call, _) = tokio::join!(client.get("/search"), others);
        assert!(call.took < secs(5), "{stack:?}: {call:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn no_call_waits_for_a_dependency_under_strain() {
    for stack in STACKS {
        let client = Client::new(stack, &Dependency::overloaded_and_then(|_| DOWN));
        let calls = client.load(100, secs(5)).await;
        assert!(client.breaker().open[0].under_strain && calls.iter().any(|it| it.was_rejected()));
        assert_eq!(client.waits(), 0, "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn rejection_is_at_once_from_a_bare_breaker_or_one_that_the_user_set() {
    let rule = Settings { trip: Some(Trip::consecutive(5)), ..Settings::default() };
    let cooldown = Settings { cooldown: Some(ms(100)), ..Settings::default() };
    let cases = STACKS.into_iter().flat_map(|it| [(it, rule.clone()), (it, cooldown.clone())]);
    for (stack, settings) in cases.chain([(Stack::BareBreaker, Settings::default())]) {
        let client = Client::with(settings, stack, &Dependency::restarting(secs(1)));
        let calls = client.load(100, secs(3)).await;
        let rejected = calls.iter().filter(|call| call.was_rejected());
        assert_eq!(rejected.map(|call| call.took).max(), Some(ms(0)), "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn backoff_that_the_user_set_is_exact() {
    for stack in STACKS {
        let backoff = Some(Backoff::constant(ms(10)).jitter(Jitter::None));
        let dependency = Dependency::new(|_| DOWN);
        let client = Client::with(Settings { backoff, ..Settings::default() }, stack, &dependency);
        join_all(["/a", "/b"].map(|path| client.get(path))).await;
        let times = dependency.hits().into_iter().map(|hit| hit.at);
        assert_eq!(Vec::from_iter(times), [0, 0, 11, 11, 22, 22].map(ms), "{stack:?}");
    }
}
