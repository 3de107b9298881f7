use std::{io, time::Duration};

use axum::{Router, body::Body};
use futures_util::{FutureExt, StreamExt, stream};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use testbed::{
    Script, Step,
    grpc::{Echo, EchoClient, EchoServer, channel, incoming, note},
    http::{Upstream, serve},
    ms, secs,
};
use tokio::time::{Instant, sleep};
use tonic::{Status, transport::Server};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_seawall::{
    ErrorKind, Http, Policies, Policy, Protect, ServerLayer,
    breaker::Trip,
    http::ReqwestMiddleware,
    policy::{Counts, Route},
    retry::{Backoff, Jitter},
};

use crate::{call, kind, over_http, request};

fn waits_of(wait: Duration) -> Policy {
    Policy::new("crm").retry(|retry| retry.backoff(Backoff::constant(wait).jitter(Jitter::None)))
}

#[tokio::test(start_paused = true)]
async fn backoff_holds_no_slot() {
    let layer = waits_of(secs(1)).bulkhead(|bulkhead| bulkhead.limit(1)).on_error().unwrap();
    let script = Script::new([Step::FAIL, Step::OK]);
    let (first, second) =
        tokio::join!(call(&layer, &script, ()), async { call(&layer, &script, ()).await });
    assert_eq!((first.unwrap(), second.unwrap()), (3, 2));
}

#[tokio::test(start_paused = true)]
async fn breaker_sees_timeouts_and_counts_attempts_or_calls() {
    for (counts, attempts) in [(Counts::Attempts, 2), (Counts::Calls, 6)] {
        let policy = waits_of(ms(1)).attempt_timeout(secs(1)).breaker_counts(counts);
        let layer =
            policy.breaker(|breaker| breaker.trip(Trip::consecutive(2))).on_error().unwrap();
        let script = Script::new([Step::HANG]);
        assert_eq!(kind(call(&layer, &script, ()).await), Some(ErrorKind::Timeout));
        call(&layer, &script, ()).await.unwrap_err();
        assert_eq!(kind(call(&layer, &script, ()).await), Some(ErrorKind::CircuitOpen));
        assert_eq!(script.calls(), attempts);
    }
}

/// When each attempt at a dependency that hangs began, and when the call ended, in whole seconds.
async fn timeline(policy: Policy, method: &str) -> (Vec<u64>, u64) {
    let (script, start) = (Script::new([Step::HANG]), Instant::now());
    let outcome =
        policy.http().unwrap().layer(over_http(&script)).oneshot(request(method, "/")).await;
    assert_eq!(outcome.unwrap_err().to_string(), "crm did not answer in time");
    (script.call_times().iter().map(Duration::as_secs).collect(), start.elapsed().as_secs())
}

#[tokio::test(start_paused = true)]
async fn defaults_allow_10_s_an_attempt_and_30_s_in_all() {
    assert_eq!(timeline(Policy::new("crm"), "GET").await, (vec![0, 10, 20], 30));
}

#[tokio::test(start_paused = true)]
async fn call_that_cannot_be_repeated_gets_the_whole_total_unless_its_limit_is_set() {
    assert_eq!(timeline(Policy::new("crm"), "POST").await, (vec![0], 30));
    assert_eq!(timeline(Policy::new("crm").no_retry(), "GET").await, (vec![0], 30));
    assert_eq!(timeline(Policy::new("crm").attempt_timeout(secs(2)), "POST").await, (vec![0], 2));
}

#[tokio::test(start_paused = true)]
async fn default_limit_gives_way_to_one_that_is_set() {
    assert_eq!(
        timeline(Policy::new("crm").attempt_timeout(secs(60)), "GET").await,
        (vec![0, 60, 120], 180)
    );
    assert_eq!(timeline(Policy::new("crm").total_timeout(secs(4)), "GET").await, (vec![0], 4));
    assert_eq!(timeline(Policy::new("crm").deadline(secs(15)), "GET").await, (vec![0, 10], 15));
    assert_eq!(timeline(Policy::llm("crm"), "POST").await, (vec![0], 600));
}

#[tokio::test(start_paused = true)]
async fn total_ends_a_wait_in_the_queue() {
    let policy = Policy::new("crm")
        .total_timeout(secs(5))
        .bulkhead(|bulkhead| bulkhead.limit(1).queue(1, Duration::MAX));
    let (layer, script, start) =
        (policy.on_error().unwrap(), Script::new([Step::HANG]), Instant::now());
    let _holder = call(&layer, &script, ());
    assert_eq!(kind(call(&layer, &script, ()).await), Some(ErrorKind::Timeout));
    assert_eq!((start.elapsed(), script.calls()), (secs(5), 1));
}

/// PUTs `body` to a dependency that takes 5 s over each frame, and `think` over its answer.
async fn upload<B>(policy: Policy, body: B, think: Duration) -> (Option<ErrorKind>, u64)
where
    B: tower_seawall::http::RepeatableBody + http_body::Body + Unpin,
{
    let reader = service_fn(|mut request: Request<B>| async move {
        while request.body_mut().frame().await.is_some() {
            sleep(secs(5)).await;
        }
        sleep(think).await;
        io::Result::Ok(Response::new(Body::empty()))
    });
    let start = Instant::now();
    let outcome =
        policy.http().unwrap().layer(reader).oneshot(Request::put("/").body(body).unwrap()).await;
    (kind(outcome), start.elapsed().as_secs())
}

fn chunks(count: usize) -> Body {
    Body::from_stream(stream::repeat("chunk").take(count).map(io::Result::Ok))
}

#[tokio::test(start_paused = true)]
async fn default_limits_restart_while_an_upload_makes_progress() {
    const TIMEOUT: Option<ErrorKind> = Some(ErrorKind::Timeout);
    let (default, mebibyte) = (|| Policy::new("crm"), || vec![0; 1 << 20]);
    assert_eq!(upload(default(), chunks(100), secs(1)).await, (None, 501));
    assert_eq!(
        upload(default().total_timeout(secs(60)), chunks(100), secs(1)).await,
        (TIMEOUT, 60)
    );
    // One large frame goes in slices. It is past the replay limit, so the whole total follows the last.
    assert_eq!(upload(default(), Body::from(mebibyte()), secs(20)).await, (None, 100));
    assert_eq!(upload(default(), Body::from(mebibyte()), secs(3600)).await, (TIMEOUT, 75 + 30));
    // A body in memory shows no progress, so it is allowed a second for each 256 KiB.
    assert_eq!(
        upload(default(), Full::<bytes::Bytes>::from(mebibyte()), secs(8)).await,
        (None, 13)
    );
}

#[tokio::test]
async fn llm_policy_retries_an_unknown_post_only_on_429_and_529() {
    for (statuses, hits) in [(&[429, 529, 200][..], 3), (&[503], 1), (&[500], 1)] {
        let upstream = Upstream::statuses(statuses).await;
        let layer = Policy::llm("llm")
            .retry(|retry| retry.backoff(Backoff::constant(ms(1))))
            .client(Http::new().redirects_off())
            .unwrap();
        let client =
            reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let client = reqwest_middleware::ClientBuilder::new(client.build().unwrap());
        client
            .with(ReqwestMiddleware::new(layer))
            .build()
            .post(upstream.url("/"))
            .body("{}")
            .send()
            .await
            .unwrap();
        assert_eq!(upstream.hits(), hits, "{statuses:?}");
    }
}

#[tokio::test]
async fn closure_runs_through_a_policy_under_spawn() {
    let task = tokio::spawn(async {
        let (layer, id) = (Policy::new("crm").on_error().unwrap(), String::from("c-17"));
        layer.run(|| async { Ok::<_, tower::BoxError>(id.len()) }).await
    });
    assert_eq!(task.await.unwrap().unwrap(), 4);
}

#[tokio::test]
async fn grpc_client_and_server_each_take_a_policy() {
    let echo = Echo::failing(3, Status::unavailable(""));
    let (incoming, url) = incoming().await;
    let server =
        Server::builder().layer((ServerLayer::grpc(), Policy::new("echo").grpc_server().unwrap()));
    tokio::spawn(server.serve_with_incoming(EchoServer::new(echo.clone()), incoming));

    let policies =
        Policies::new(waits_of(ms(1))).route(Route::new("/testbed.Echo/Unary").idempotent(true));
    let mut client = EchoClient::new(policies.grpc().unwrap().layer(channel(&url)));
    let calls = async move {
        (client.download(note("a")).await.is_ok(), client.unary(note("a")).await.is_ok())
    };
    assert_eq!((tokio::spawn(calls).await.unwrap(), echo.hits()), ((false, true), 4));
}

#[tokio::test]
async fn server_has_no_retry_or_breaker_unless_asked() {
    let asked =
        waits_of(ms(1)).breaker(|breaker| breaker.trip(Trip::consecutive(3)).cooldown(secs(60)));
    for (policy, refused) in [(Policy::new("app"), 0), (asked, 29)] {
        let layers = (ServerLayer::http(), policy.http_server().unwrap());
        let url = serve(
            Router::new()
                .fallback(async || sleep(ms(5)).map(|()| StatusCode::BAD_GATEWAY).await)
                .layer(layers),
        )
        .await;
        let statuses =
            stream::iter(0..30).then(async |_| reqwest::get(&url).await.unwrap().status());
        assert_eq!(
            statuses.filter(|status| std::future::ready(*status == 503)).count().await,
            refused
        );
    }
}

#[tokio::test]
async fn servers_default_slots_end_at_the_head_and_all_others_with_the_body() {
    let set = || Policy::new("app").bulkhead(|bulkhead| bulkhead.limit(8));
    for (layer, held) in [
        (Policy::new("app").http_server(), 0),
        (set().http_server(), 1),
        (Policy::new("app").http(), 1),
    ] {
        let layer = layer.unwrap();
        let _unread = layer
            .layer(over_http(&Script::new([Step::OK])))
            .call(request("GET", "/"))
            .await
            .unwrap();
        assert_eq!(layer.snapshot()[0].keys[0].bulkhead.unwrap().in_flight, held);
    }
}

#[test]
fn contradictions_are_refused_when_it_is_built() {
    let crm = || Policy::new("crm");
    let queue = |length, wait| crm().bulkhead(|bulkhead| bulkhead.queue(length, wait));
    for (policy, message) in [
        (
            crm().attempt_timeout(secs(5)).total_timeout(secs(2)),
            "timeout.attempt is 5s; give at most timeout.total, which is 2s",
        ),
        (
            crm().attempt_timeout(secs(5)).deadline(secs(2)),
            "timeout.attempt is 5s; give at most timeout.deadline",
        ),
        (
            queue(8, secs(5)).total_timeout(secs(2)),
            "bulkhead.max_wait is 5s; give at most timeout.total",
        ),
        (queue(0, secs(5)), "bulkhead.max_wait is 5s; give bulkhead.queue too"),
        (
            queue(8, Duration::MAX).total_timeout(None),
            "bulkhead.queue is 8; give bulkhead.max_wait or timeout.total",
        ),
        (crm().retry(|retry| retry.max_attempts(0)), "retry.max_attempts is 0"),
        (crm().keys(0, secs(1)), "keys.max is 0"),
    ] {
        let error = policy.on_error().unwrap_err().to_string();
        assert!(error.starts_with(&format!("policy \"crm\": {message}")), "{error}");
    }
}

/// One byte, and then silence.
fn stalled() -> Body {
    Body::from_stream(stream::iter([io::Result::Ok("x")]).chain(stream::pending()))
}

#[tokio::test(start_paused = true)]
async fn upload_that_the_caller_stalls_is_not_the_dependencys_fault() {
    for policy in [Policy::new("crm"), Policy::new("crm").attempt_timeout(secs(1))] {
        let layer = policy.http().unwrap();
        let reads_and_hangs = service_fn(async |request: Request<Body>| {
            request.into_body().collect().await.unwrap();
            std::future::pending::<io::Result<Response<Body>>>().await
        });
        for (body, failures) in [(stalled(), 0), (chunks(1), 1)] {
            let outcome =
                layer.layer(reads_and_hangs).oneshot(Request::post("/").body(body).unwrap()).await;
            assert_eq!(kind(outcome), Some(ErrorKind::Timeout));
            assert_eq!(layer.breakers("crm")[0].1.snapshot().failures, failures);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn upload_to_a_server_must_keep_a_minimum_pace() {
    for (bytes_every_20_s, outcome, seconds) in
        [(1, Some(ErrorKind::Timeout), 30), (6000, None, 2000)]
    {
        let parts = stream::iter(0..100).then(move |_| {
            sleep(secs(20)).map(move |()| io::Result::Ok(vec![0; bytes_every_20_s]))
        });
        let handler = service_fn(|request: Request<Body>| {
            request.into_body().collect().map(|read| read.map(|_| Response::new(Body::empty())))
        });
        let (start, server) =
            (Instant::now(), Policy::new("app").http_server().unwrap().layer(handler));
        assert_eq!(
            kind(server.oneshot(Request::post("/").body(Body::from_stream(parts)).unwrap()).await),
            outcome
        );
        assert_eq!(start.elapsed().as_secs(), seconds);
    }
}
