//! A default gives way to what the user said.

use std::{io, time::Duration};

use axum::body::Body;
use futures_util::{FutureExt, StreamExt, stream};
use http::Response;
use http_body_util::BodyExt;
use testbed::{Script, Step, http::Upstream, ms, secs};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_seawall::{
    ErrorKind, Policy,
    policy::UsePolicy,
    retry::{Backoff, Jitter},
};

use crate::{call, kind, over_http, parse, request};

#[tokio::test(start_paused = true)]
async fn requests_own_timeout_lifts_the_default_limits_and_no_set_one() {
    let takes = |time| {
        service_fn(move |_| {
            sleep(time).map(|()| io::Result::Ok(reqwest::Response::from(Response::new(""))))
        })
    };
    let set = || Policy::new("crm").total_timeout(secs(40));
    for (policy, own, time, outcome) in [
        (Policy::new("crm"), 180, 45, None),
        (Policy::new("crm"), 20, 15, None),
        (set(), 180, 45, Some(ErrorKind::Timeout)),
    ] {
        for method in [http::Method::GET, http::Method::POST] {
            let mut request = reqwest::Request::new(method, "http://crm.test".parse().unwrap());
            *request.timeout_mut() = Some(secs(own));
            let stack = policy.clone().http().unwrap().layer(takes(secs(time)));
            assert_eq!(kind(stack.oneshot(request).await), outcome, "{own} {time}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn grpc_timeout_lifts_a_clients_default_limits_and_not_a_servers() {
    let slow = over_http(&Script::new([Step::OK.after(secs(45))]));
    for (layer, outcome) in [
        (Policy::new("crm").grpc(), None),
        (Policy::new("crm").grpc_server(), Some(ErrorKind::Timeout)),
    ] {
        let mut request = request("POST", "/");
        request.headers_mut().insert("grpc-timeout", "180S".parse().unwrap());
        assert_eq!(kind(layer.unwrap().layer(slow.clone()).oneshot(request).await), outcome);
    }
}

#[tokio::test(start_paused = true)]
async fn no_setting_is_refused_or_cut_short_by_a_limit_that_the_user_never_set() {
    let time_to_fail = async |policy: Policy, step| {
        let start = Instant::now();
        call(&policy.on_error().unwrap(), &Script::new([step]), ()).await.unwrap_err();
        start.elapsed().as_secs()
    };
    let slow_backoff = Backoff::constant(secs(60)).jitter(Jitter::None);
    for (policy, step, seconds) in [
        (Policy::llm("m").total_timeout(secs(120)), Step::HANG, 120),
        (Policy::llm("m").deadline(secs(120)), Step::HANG, 120),
        (Policy::llm("m").attempt_timeout(secs(900)).no_retry(), Step::HANG, 900),
        (Policy::new("m").total_timeout(secs(120)), Step::HANG, 120),
        (Policy::new("m").deadline(secs(120)), Step::HANG, 120),
        (Policy::new("m").retry(|retry| retry.backoff(slow_backoff)), Step::FAIL, 120),
    ] {
        assert_eq!(time_to_fail(policy, step).await, seconds);
    }
    for setting in [
        "bulkhead = { queue = 9, max_wait = '1m' }",
        "rate_limit = { rate = 1, max_wait = '1m' }",
        "hedge.after = '1m'",
        "retry.backoff.max = '20ms'",
        "bulkhead.adaptive.min = 2000",
    ] {
        parse(&format!("[defaults]\n{setting}")).http().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn stream_of_unknown_length_may_be_quiet_and_a_body_of_stated_length_may_not() {
    for (length, ends_at, is_whole) in [(None, 200, true), (Some("2"), 60, false)] {
        let quiet = service_fn(move |_| async move {
            let parts =
                stream::iter([0, 200]).then(|wait| sleep(secs(wait)).map(|()| io::Result::Ok("x")));
            let head = Response::builder().header("content-type", "application/x-ndjson");
            let head = length.into_iter().fold(head, |head, it| head.header("content-length", it));
            head.body(Body::from_stream(parts))
        });
        let (start, stack) = (Instant::now(), Policy::new("crm").http().unwrap().layer(quiet));
        let body = stack.oneshot(request("GET", "/")).await.unwrap().into_body().collect().await;
        assert_eq!((start.elapsed(), body.is_ok()), (Duration::from_secs(ends_at), is_whole));
    }
}

#[tokio::test(start_paused = true)]
async fn forcing_a_policys_breakers_binds_the_hosts_that_it_has_not_called_yet() {
    let (layer, script) = (Policy::new("crm").http().unwrap(), Script::new([Step::OK]));
    let get = |url| layer.layer(over_http(&script)).oneshot(request("GET", url));
    get("http://old.test/").await.unwrap();
    let breakers = layer.breakers("crm");
    breakers.iter().for_each(|(_, breaker)| breaker.force_open());
    for url in ["http://old.test/", "http://new.test/"] {
        assert_eq!(kind(get(url).await), Some(ErrorKind::CircuitOpen));
    }
    breakers.iter().for_each(|(_, breaker)| breaker.reset());
    get("http://new.test/").await.unwrap();
    assert_eq!((script.calls(), layer.breakers("crm").len()), (2, 3));
}

#[tokio::test]
async fn route_says_what_is_idempotent_however_the_policy_is_chosen() {
    let layer = parse(
        "defaults.retry.backoff.base = '1ms'\npolicies.crm = {}\n\
         routes = [{ path = '/once', idempotent = false }, { path = '/again', idempotent = true }]",
    );
    let layer = layer.http().unwrap();
    let hyper = hyper_util::client::legacy::Client::builder(hyper_util::rt::TokioExecutor::new());
    for (method, path, hits) in [("PUT", "/once", 1), ("POST", "/again", 3)] {
        let upstream = Upstream::statuses(&[503]).await;
        let request = || request(method, &upstream.url(path));
        let mut named = request();
        named.extensions_mut().insert(UsePolicy("crm".into()));
        layer.layer(hyper.build_http()).oneshot(named).await.unwrap();
        layer.only("crm").unwrap().layer(hyper.build_http()).oneshot(request()).await.unwrap();
        let chosen = layer.clone().choose_by(|_: &http::Request<Body>| Some("crm"));
        chosen.layer(hyper.build_http()).oneshot(request()).await.unwrap();
        assert_eq!(upstream.hits(), 3 * hits, "{method}");
    }
}

#[tokio::test(start_paused = true)]
async fn server_takes_no_retry_hedge_or_breaker_from_the_files_defaults() {
    let policies = parse(
        "[defaults]\nretry.max_attempts = 3\nhedge.after = '1ms'\nbreaker.trip.consecutive = 3\n\
         [policies.inherits]\n[policies.asks]\nretry = true\nbreaker = true",
    );
    let (server, client) = (policies.clone().http_server().unwrap(), policies.http().unwrap());
    for (layer, name, runs) in [
        (&server, "default", 10),
        (&server, "inherits", 10),
        (&server, "asks", 3),
        (&client, "inherits", 3),
    ] {
        let script = Script::new([Step::FAIL.after(ms(5))]);
        let stack = layer.only(name).unwrap().layer(over_http(&script));
        for _ in 0..10 {
            stack.clone().oneshot(request("GET", "/")).await.unwrap_err();
        }
        assert_eq!(script.calls(), runs, "{name}");
    }
}
