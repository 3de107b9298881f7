use std::time::Duration;

use axum::extract::Request;
use futures_util::{StreamExt, future::join_all, stream};
use http::Method;
use testbed::{
    Script, Step,
    grpc::{Echo, EchoClient, channel, note},
    http::Upstream,
    ms, secs,
};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt};
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, Grpc, HedgeLayer, OnError, Policies, RetryLayer,
    TimeoutLayer,
    breaker::{Trip, Window},
    hedge::Delay,
    retry::Budget,
};

use crate::{call, client, request};

/// Which attempt's outcome the caller got, and when.
async fn race(steps: [Step; 2]) -> (Result<usize, String>, Duration) {
    let start = Instant::now();
    let outcome = call(&HedgeLayer::on_error(ms(50)), &Script::new(steps), ()).await;
    (outcome.map_err(|error| error.to_string()), start.elapsed())
}

#[tokio::test(start_paused = true)]
async fn first_good_answer_wins() {
    let (ok, fail) = (|millis| Step::OK.after(ms(millis)), |millis| Step::FAIL.after(ms(millis)));
    let failed = |call| Err(format!("the service failed: call {call} failed"));
    assert_eq!(race([ok(50), Step::PANIC]).await, (Ok(1), ms(50)));
    assert_eq!(race([Step::HANG, ok(10)]).await, (Ok(2), ms(60)));
    assert_eq!(race([ok(70), ok(90)]).await, (Ok(1), ms(70)));
    assert_eq!(race([ok(200), fail(10)]).await, (Ok(1), ms(200)));
    assert_eq!(race([fail(60), ok(90)]).await, (Ok(2), ms(140)));
    assert_eq!(race([fail(60), fail(90)]).await, (failed(2), ms(140)));
    assert_eq!(race([fail(10), Step::PANIC]).await, (failed(1), ms(10)));
}

#[tokio::test(start_paused = true)]
async fn loser_is_cancelled_and_counts_against_nothing() {
    let trip = Trip::consecutive(1).or(Trip::slow_rate(0.1, ms(20), Window::calls(1)));
    let breaker =
        CircuitBreakerLayer::builder(OnError::new(), "search").trip(trip).build().unwrap();
    let layers = (HedgeLayer::on_error(ms(50)), breaker, BulkheadLayer::new(2));
    let mut finished = Box::pin(call(&layers, &Script::new([Step::HANG, Step::OK]), ()));
    assert_eq!(finished.as_mut().await.unwrap(), 2);
    let breaker = layers.1.snapshot();
    assert_eq!((breaker.failures, breaker.trips, layers.2.snapshot().in_flight), (0, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn hedges_draw_on_the_retry_budget_and_a_refused_one_costs_nothing() {
    let budget = Budget::builder().tokens(2).per_second(0.0).build().unwrap();
    let hedge = HedgeLayer::builder(OnError::new(), ms(50)).budget(budget.clone()).build().unwrap();
    let script = Script::new([Step::FAIL.after(ms(80)), Step::OK.after(ms(80))]);
    let error = call(&(&hedge, BulkheadLayer::new(1)), &script, ()).await.unwrap_err();
    assert_eq!((error.is_rejection(), budget.available()), (false, 2.0));

    for _ in 0..6 {
        call(&hedge, &script, ()).await.unwrap();
    }
    assert_eq!((script.calls(), budget.available()), (1 + 6 + 2, 0.0));
}

#[tokio::test(start_paused = true)]
async fn outage_gets_no_hedges_under_steady_traffic_and_one_under_light() {
    for (gap, hedges) in [(ms(5), 0), (secs(5), 1)] {
        let (layers, script) =
            ((HedgeLayer::on_error(ms(50)), TimeoutLayer::new(secs(1))), Script::new([Step::HANG]));
        for _ in 0..400 {
            tokio::spawn(call(&layers, &script, ()));
            sleep(gap).await;
        }
        assert_eq!(script.calls(), 400 + hedges);
    }
}

#[tokio::test(start_paused = true)]
async fn every_slow_call_of_a_batch_is_hedged_once_another_is_answered() {
    let (hedge, script) = (
        HedgeLayer::on_error(ms(50)),
        Script::new([Step::HANG; 10].into_iter().chain([Step::OK.after(ms(1))])),
    );
    let start = Instant::now();
    assert!(join_all((0..10).map(|_| call(&hedge, &script, ()))).await.iter().all(Result::is_ok));
    assert_eq!(start.elapsed(), ms(101));
}

#[tokio::test(start_paused = true)]
async fn percentile_follows_recent_latency() {
    let hedge = HedgeLayer::on_error(Delay::percentile(0.9));
    for scale in [1, 10] {
        let script = Script::new(
            (0..1000).map(|call| Step::OK.after(ms(scale * (1 + call * 7 % 10)))).chain([Step::OK]),
        );
        while script.calls() < 990 {
            call(&hedge, &script, ()).await.unwrap();
        }
        let slow = Script::new([Step::HANG, Step::OK]);
        call(&hedge, &slow, ()).await.unwrap();
        assert!(
            (ms(8 * scale)..=ms(10 * scale)).contains(&slow.call_times()[1]),
            "{:?}",
            slow.call_times()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn call_whose_handler_has_given_up_is_not_hedged() {
    let dead = Script::new([Step::FAIL]);
    let handler = tower::service_fn(|()| async {
        let outcome = call(&RetryLayer::on_error(), &dead, ()).await;
        sleep(secs(9)).await;
        outcome
    });
    call(&HedgeLayer::on_error(secs(1)), &handler, ()).await.unwrap_err();
    assert_eq!(dead.calls(), 3);
}

#[tokio::test(start_paused = true)]
async fn policy_hedges_on_its_retrys_budget() {
    for counts in ["attempts", "calls"] {
        let file = format!(
            "defaults = {{ hedge.after = '50ms', retry.budget.per_second = 0, breaker.counts = '{counts}' }}"
        );
        let layer = file.parse::<Policies>().unwrap().on_error().unwrap();
        assert_eq!(
            tokio::spawn(call(&layer, &Script::new([Step::HANG, Step::OK]), ()))
                .await
                .unwrap()
                .unwrap(),
            2
        );
        assert_eq!(layer.snapshot()[0].keys[0].budget_left, Some(99.3));
    }
}

/// Echoes each body. Its first answer takes `delay`.
async fn slow_at_first(delay: Duration) -> Upstream {
    Upstream::start(move |hit, request: Request| async move {
        let body = axum::body::to_bytes(request.into_body(), usize::MAX).await.unwrap();
        sleep(if hit == 1 { delay } else { ms(0) }).await;
        body
    })
    .await
}

#[tokio::test]
async fn real_server_that_hangs_once_is_answered_by_the_hedge_and_never_for_a_post() {
    let stack = HedgeLayer::http(ms(20)).layer(client());
    let upstream = slow_at_first(secs(3600)).await;
    // The hedge falls due in the middle of this upload, and has to wait for its end.
    let parts = stream::iter(["a", "b", "c"]).then(async |part| {
        sleep(ms(30)).await;
        std::io::Result::Ok(part)
    });
    let put =
        client().put(upstream.url("/")).body(reqwest::Body::wrap_stream(parts)).build().unwrap();
    assert_eq!(stack.clone().oneshot(put).await.unwrap().text().await.unwrap(), "abc");
    assert_eq!(upstream.hits(), 2);

    let upstream = slow_at_first(ms(200)).await;
    stack.oneshot(request(Method::POST, &upstream.url("/"))).await.unwrap();
    assert_eq!(upstream.hits(), 1);
}

#[tokio::test]
async fn grpc_call_is_hedged() {
    let echo =
        Echo::new(async |hit, _| if hit == 1 { std::future::pending().await } else { Ok(()) });
    let hedge = HedgeLayer::builder(Grpc::new().idempotent(["/testbed.Echo/Unary"]), ms(100))
        .build()
        .unwrap();
    let mut client = EchoClient::new(hedge.layer(channel(&echo.serve().await)));
    assert_eq!(
        tokio::spawn(async move { client.unary(note("a")).await })
            .await
            .unwrap()
            .unwrap()
            .into_inner(),
        note("a")
    );
    assert_eq!(echo.hits(), 2);
}

#[tokio::test(start_paused = true)]
async fn hint_of_either_attempt_binds_the_retry() {
    let first_asks = OnError::new().classify(|outcome: Result<&usize, &tower_seawall::Error>| {
        let is_first = outcome.err()?.to_string().contains("call 1");
        is_first.then(|| tower_seawall::Verdict::THROTTLED.after(secs(5)))
    });
    let steps = [Step::FAIL.after(ms(60)), Step::FAIL.after(ms(90)), Step::OK];
    let policy = tower_seawall::Policy::new("crm").hedge(ms(50)).client(first_asks).unwrap();
    let hedge = HedgeLayer::builder(first_asks, ms(50)).build().unwrap();
    let layers = (RetryLayer::builder(first_asks).build().unwrap(), hedge);
    let scripts = [Script::new(steps), Script::new(steps)];
    call(&policy, &scripts[0], ()).await.unwrap();
    call(&layers, &scripts[1], ()).await.unwrap();
    for times in scripts.map(|script| script.call_times()) {
        assert!(times[2] - times[0] >= secs(5) + ms(60), "{times:?}");
    }
}
