use std::{borrow::Cow, time::Duration};

use axum::Router;
use futures_util::future::join_all;
use http::{Method, StatusCode};
use testbed::{
    Script, Step,
    http::{Upstream, serve},
    ms, secs,
};
use tokio::time::advance;
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, Error, ErrorKind, OnError, Policies, Policy,
    RateLimitLayer, RetryLayer, ServerLayer, TimeoutLayer, Verdict, rate_limit::Rate,
};

use crate::{call, client, request};

fn healthy() -> Script {
    Script::new([Step::OK])
}

fn wait<T>(outcome: Result<T, Error>) -> Option<Duration> {
    outcome.err().inspect(|error| assert_eq!(error.kind(), ErrorKind::RateLimited))?.retry_after()
}

#[tokio::test(start_paused = true)]
async fn burst_passes_and_then_a_rejection_says_how_long_to_wait() {
    let limit = RateLimitLayer::builder(OnError::new(), Rate::per_second(10).burst(3))
        .name("crm")
        .build()
        .unwrap();
    let (layers, script) =
        ((RetryLayer::on_error(), CircuitBreakerLayer::on_error("crm"), limit), healthy());
    for _ in 0..2 {
        join_all((0..50).map(|_| call(&layers, &script, ()))).await;
        let rejection = call(&layers, &script, ()).await.unwrap_err();
        assert_eq!(rejection.to_string(), "crm is over its rate limit for about 100 ms");
        advance(secs(60)).await;
    }
    assert_eq!((script.calls(), layers.1.snapshot().failures), (6, 0));
}

#[tokio::test(start_paused = true)]
async fn calls_wait_their_turn_and_those_that_could_not_make_it_are_refused_at_once() {
    let (limit, script) =
        (RateLimitLayer::new(Rate::per_second(10).burst(1).max_wait(ms(300))), healthy());
    let outcomes = join_all((0..6).map(|_| call(&limit, &script, ()))).await;
    assert_eq!(script.call_times(), [0, 100, 200, 300].map(ms));
    assert_eq!(outcomes.into_iter().filter_map(wait).collect::<Vec<_>>(), [ms(400); 2]);

    assert_eq!(wait(call(&(TimeoutLayer::new(ms(50)), &limit), &script, ()).await), Some(ms(100)));
}

#[tokio::test(start_paused = true)]
async fn dropped_waiter_spends_nothing() {
    let (limit, script) = (RateLimitLayer::new(Rate::per_second(1).max_wait(secs(1))), healthy());
    call(&limit, &script, ()).await.unwrap();
    tokio::time::timeout(ms(500), call(&limit, &script, ())).await.unwrap_err();
    call(&limit, &script, ()).await.unwrap();
    assert_eq!(script.call_times(), [secs(0), secs(1)]);
}

#[tokio::test(start_paused = true)]
async fn costly_call_is_not_overtaken_and_one_above_the_burst_says_so() {
    let limit =
        RateLimitLayer::builder(OnError::new(), Rate::per_second(100).burst(100).max_wait(secs(9)))
            .cost_by(|cost: &u32| *cost);
    let (limit, script) = (limit.build().unwrap(), healthy());
    join_all([100, 90, 1, 0].map(|cost| call(&limit, &script, cost))).await;
    assert_eq!(script.call_times(), [0, 900, 910, 910].map(ms));

    let error = call(&limit, &script, 101).await.unwrap_err();
    assert!(
        error.to_string().contains("costs more than the rate limit")
            && error.retry_after().is_none()
    );
}

fn by_tenant(tenant: &String) -> Option<Cow<'_, str>> {
    Some(tenant.into())
}

#[tokio::test(start_paused = true)]
async fn each_key_has_the_whole_rate_and_a_flood_of_keys_resets_none() {
    let limit = RateLimitLayer::builder(OnError::new(), Rate::new(1, secs(60)))
        .key_by(by_tenant)
        .keys(10, secs(1));
    let (limit, script) = (limit.build().unwrap(), healthy());
    for _ in 0..2 {
        join_all((0..1000).map(|tenant| call(&limit, &script, tenant.to_string()))).await;
        assert_eq!(script.calls(), 10 + 1);
        advance(secs(30)).await;
    }
    join_all((1000..1005).map(|tenant| call(&limit, &script, tenant.to_string()))).await;
    assert_eq!(script.calls(), 11 + 5);
}

#[tokio::test(start_paused = true)]
async fn hint_pauses_every_caller_if_asked_and_only_up_to_the_longest() {
    let throttled = OnError::new().classify(|outcome: Result<&usize, &Error>| {
        outcome.err().map(|_| Verdict::THROTTLED.after(secs(20)))
    });
    for (longest, paused) in [(secs(0), secs(0)), (secs(60), secs(20)), (secs(5), secs(5))] {
        let rate = Rate::per_second(2).max_wait(secs(60)).pause_on_hint(longest);
        let (limit, script) = (
            RateLimitLayer::builder(throttled, rate).build().unwrap(),
            Script::new([Step::FAIL, Step::OK]),
        );
        call(&limit, &script, ()).await.unwrap_err();
        join_all((0..4).map(|_| call(&limit, &script, ()))).await;
        let times = script.call_times();
        assert!(times[1] == paused && times[4] >= paused + secs(1), "{times:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn policy_limits_each_key_by_cost_and_a_reload_refills_nothing() {
    let file = |rate| {
        format!("defaults.rate_limit = {{ rate = {rate}, per = '1m' }}")
            .parse::<Policies>()
            .unwrap()
    };
    let layer = file(10)
        .on_error()
        .unwrap()
        .key_by(by_tenant)
        .cost_by(|tenant: &String| tenant.len() as u32);
    let admitted = async |tenant: &str| {
        let script = healthy();
        join_all((0..20).map(|_| call(&layer, &script, tenant.to_owned()))).await;
        script.calls()
    };
    assert_eq!((admitted("a").await, admitted("three").await), (10, 2));
    layer.reload(file(10)).unwrap();
    assert_eq!(admitted("a").await, 0);
    layer.reload(file(15)).unwrap();
    assert_eq!(admitted("a").await, 5);
}

#[test]
fn bad_settings_are_refused_by_name() {
    for (setting, field) in [
        ("rate_limit.rate = 0", "rate_limit.rate is 0"),
        ("rate_limit.per = '1s'", "rate_limit.rate is missing"),
        ("rate_limit = { rate = 1, per = '0s' }", "rate_limit.per is 0"),
        ("rate_limit = { rate = 1, burst = 0 }", "rate_limit.burst is 0"),
        (
            "rate_limit = { rate = 1, per = '1d', burst = 4000000000 }",
            "rate_limit.burst is 4000000000",
        ),
        (
            "rate_limit = { rate = 1, max_wait = '1m' }\ntimeout.total = '9s'",
            "at most timeout.total",
        ),
        ("hedge.percentile = 98", "hedge.percentile is 98.0"),
        ("hedge = { after = '1s', percentile = 0.9 }", "one of after and percentile"),
        ("hedge.after = '1m'\ntimeout.total = '9s'", "at most timeout.total"),
        ("bulkhead.adaptive = { min = 9, max = 3 }", "bulkhead.adaptive.max is 3"),
    ] {
        let error = format!("[defaults]\n{setting}").parse::<Policies>().unwrap_err();
        assert!(error.to_string().contains(field) && error.line() == Some(2), "{error}");
    }
    assert_eq!(
        RateLimitLayer::builder(OnError::new(), Rate::new(1, Duration::MAX))
            .build()
            .unwrap_err()
            .field(),
        "rate_limit.per"
    );
}

#[tokio::test]
async fn real_server_answers_429_with_the_wait() {
    let layers = (ServerLayer::http(), RateLimitLayer::http(Rate::new(2, secs(3600))));
    let url = serve(Router::new().fallback("ok").layer(layers)).await;
    let responses = join_all((0..3).map(|_| client().get(&url).send())).await;
    let refused: Vec<_> = responses
        .into_iter()
        .map(Result::unwrap)
        .filter(|response| response.status() == 429)
        .collect();
    let wait: u32 = refused[0].headers()["retry-after"].to_str().unwrap().parse().unwrap();
    assert!(refused.len() == 1 && (3500..=3600).contains(&wait));
}

#[tokio::test]
async fn real_servers_retry_after_pauses_every_caller() {
    let upstream =
        Upstream::start(async |_, _| (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "600")]))
            .await;
    let limit = RateLimitLayer::http(Rate::per_second(1000).pause_on_hint(secs(3600)));
    let send = || call(&limit, &client(), request(Method::POST, &upstream.url("/")));
    assert_eq!(send().await.unwrap().status(), 429);
    assert!(wait(send().await) > Some(secs(500)));
    assert_eq!(upstream.hits(), 1);
}

#[tokio::test(start_paused = true)]
async fn no_minute_sees_more_than_the_rate_and_little_of_it_is_lost() {
    let file = "defaults.rate_limit = { rate = 60, per = '1m' }".parse::<Policies>().unwrap();
    let (layer, script) = (file.on_error().unwrap(), healthy());
    for _ in 0..10 * 60 * 30 {
        let _ = call(&layer, &script, ()).await;
        advance(ms(100)).await;
    }
    let times = script.call_times();
    assert!(times.windows(61).all(|calls| calls[60] - calls[0] >= secs(60)));
    assert!(times.len() >= 57 * 30, "{}", times.len());
}

/// Runs `$test` on a policy, and on the same rate and bulkhead as separate layers.
macro_rules! both_ways {
    ($rate:expr, $bulkhead:expr, |$layer:ident| $test:block) => {{
        let policy = Policy::new("crm").attempt_timeout(None).total_timeout(secs(99)).no_retry();
        let $layer = policy.rate_limit($rate).bulkhead($bulkhead).on_error().unwrap();
        $test
        let bulkhead = $bulkhead(BulkheadLayer::builder(OnError::new(), 1));
        let $layer = (RateLimitLayer::new($rate), bulkhead.build().unwrap());
        $test
    }};
}

type Slots = tower_seawall::bulkhead::BulkheadBuilder<OnError>;

#[tokio::test(start_paused = true)]
async fn call_that_the_bulkhead_refuses_spends_nothing() {
    both_ways!(Rate::new(100, secs(3600)), |slots: Slots| slots.limit(2), |layer| {
        let script = Script::new([Step::OK.after(secs(1))]);
        join_all((0..100).map(|_| call(&layer, &script, ()))).await;
        call(&layer, &script, ()).await.unwrap();
        assert_eq!(script.calls(), 3);
    });
}

#[tokio::test(start_paused = true)]
async fn calls_that_waited_for_a_slot_still_keep_to_the_rate() {
    let queued = |slots: Slots| slots.limit(1).queue(99, secs(60));
    both_ways!(Rate::per_second(1).max_wait(secs(60)), queued, |layer| {
        let script = Script::new([Step::OK.after(ms(9500)), Step::OK]);
        join_all((0..10).map(|_| call(&layer, &script, ()))).await;
        let expected: Vec<_> =
            [0].into_iter().chain((0..9).map(|n| 9500 + 1000 * n)).map(ms).collect();
        assert_eq!(script.call_times(), expected);
    });
}
