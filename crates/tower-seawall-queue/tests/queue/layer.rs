//! Which calls are deferred, and what their callers are told.

use std::{collections::BTreeMap, io};

use axum::body::Body;
use futures_util::{future::join_all, stream};
use http::{Method, StatusCode};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use serde::{Deserialize, Serialize};
use testbed::{Script, Step, http::Upstream, ms, secs};
use tokio::sync::mpsc;
use tower::{Layer, ServiceExt, service_fn};
use tower_seawall::{ErrorKind, Http, OnError, TimeoutLayer, context, http::Idempotent};
use tower_seawall_queue::{
    Delivery, NotQueued, QueueError, QueueLayer, SerdeCodec, http::HttpCodec,
};

use crate::support::{
    Recorder, Site, call, client, deferred, fill, hasty, messages, reason, start,
};

#[tokio::test]
async fn a_success_and_a_permanent_failure_are_answered_and_not_stored() {
    let site = Site::new();
    let (queue, server) = (site.open().await, Recorder::start(&[200, 404, 500, 501]).await);
    for status in [200, 404, 500, 501] {
        let request = server.put("/").build().unwrap();
        let delivery = call(&QueueLayer::http(&queue), &client(), request).await.unwrap();
        assert!(matches!(delivery, Delivery::Answered(response) if response.status() == status));
    }
    assert_eq!(queue.stats().await.unwrap().depth, 0);
}

#[tokio::test]
async fn a_post_is_not_stored_unless_it_is_safe_to_repeat() {
    let site = Site::new();
    let (queue, server) = (site.open().await, Recorder::start(&[503]).await);
    let post = || client().post(server.upstream.url("/")).build().unwrap();

    let delivery = call(&QueueLayer::http(&queue), &client(), post()).await.unwrap();
    assert!(matches!(delivery, Delivery::Answered(response) if response.status() == 503));
    assert_eq!(queue.stats().await.unwrap().depth, 0);

    let keyed = QueueLayer::new(&queue, HttpCodec::new(Http::new().honours_idempotency_key()));
    deferred(call(&keyed, &client(), post()).await);
}

#[tokio::test]
async fn a_rejection_proves_a_write_unsent_only_if_it_comes_straight_from_our_layer() {
    let site = Site::new();
    let protocol = OnError::new().idempotent_if(|sql: &String| sql.starts_with("SELECT"));
    let layer = QueueLayer::new(&site.open().await, SerdeCodec::new(protocol));
    let service = TimeoutLayer::new(secs(1)).layer(Script::new([Step::OK]));
    deferred(context::with_deadline(ms(0), call(&layer, &service, "INSERT".to_owned())).await);

    // This one may have done anything before it passed the rejection on.
    let foreign = service_fn(move |sql: String| service.clone().oneshot(sql));
    let late = |sql: &str| context::with_deadline(ms(0), call(&layer, &foreign, sql.to_owned()));
    assert!(late("INSERT").await.unwrap_err().is_rejection());
    deferred(late("SELECT").await);
}

#[tokio::test]
async fn a_do_not_retry_signal_does_not_drop_the_request() {
    let site = Site::new();
    let queue = site.open().await;
    let upstream = Upstream::start(|hit, _| async move {
        let status = if hit < 3 { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK };
        (status, [("x-should-retry", "false")])
    })
    .await;
    let layer = QueueLayer::http(&queue);
    deferred(call(&layer, &client(), client().put(upstream.url("/")).build().unwrap()).await);

    assert!(start!(hasty(&layer), client(), reqwest::Request).drain(&queue).await.is_empty());
    assert_eq!(upstream.hits(), 3);
}

#[tokio::test]
async fn every_attempt_has_the_same_method_url_headers_body_and_key() {
    let site = Site::new();
    let (queue, server) = (site.open().await, Recorder::start(&[503, 429, 200]).await);
    let layer = QueueLayer::http(&queue);
    let request =
        server.put("/a%2Fb?q=1+2&flag").header("x-tag", "a").header("x-tag", &b"\xff"[..]);
    let id = deferred(call(&layer, &client(), request.body(vec![0, 255]).build().unwrap()).await);
    start!(hasty(&layer), client(), reqwest::Request).drain(&queue).await;

    let requests = server.requests();
    assert_eq!(requests.len(), 3);
    for request in &requests {
        assert_eq!(request.method(), Method::PUT);
        assert_eq!(request.uri(), "/a%2Fb?q=1+2&flag");
        assert_eq!(request.headers(), requests[0].headers());
        assert_eq!(request.headers()["idempotency-key"], format!("\"{id}\""));
        assert_eq!(request.body(), &[0, 255][..]);
    }
}

#[tokio::test]
async fn a_callers_key_is_kept_and_its_deadline_is_not() {
    let site = Site::new();
    let (queue, server) = (site.open().await, Recorder::start(&[503, 200]).await);
    let http = Http::new().deadline_header("x-time-left".try_into().unwrap());
    let layer = QueueLayer::new(&queue, HttpCodec::new(http));
    let request = server.put("/").header("idempotency-key", "mine").header("x-time-left", "5");
    deferred(call(&layer, &client(), request.header("grpc-timeout", "5m").build().unwrap()).await);
    start!(hasty(&layer), client(), reqwest::Request).drain(&queue).await;

    let headers = server.requests()[1].headers().clone();
    assert_eq!(headers["idempotency-key"], "mine");
    assert!(!headers.contains_key("x-time-left") && !headers.contains_key("grpc-timeout"));
}

#[tokio::test]
async fn a_streamed_body_is_stored_up_to_the_limit_and_sent_whole_past_it() {
    let site = Site::new();
    let queue = site.open_with(|queue| queue.max_size(8)).await;
    let (layer, server) = (QueueLayer::http(&queue), Recorder::start(&[503, 503, 200]).await);
    let hyper = Client::builder(TokioExecutor::new()).build_http();
    let upload = |chunks: [&'static str; 2]| {
        let body = Body::from_stream(stream::iter(chunks.map(Ok::<_, io::Error>)));
        let post = http::Request::post(server.upstream.url("/")).extension(Idempotent(true));
        call(&layer, &hyper, post.body(body).unwrap())
    };

    deferred(upload(["1234", "5678"]).await);
    let error = upload(["1234", "56789"]).await.unwrap_err();
    assert!(matches!(reason(&error), QueueError::TooLarge { limit: 8 }), "{error}");

    start!(hasty(&layer), hyper, http::Request<Body>).drain(&queue).await;
    assert_eq!(server.bodies(), ["12345678", "123456789", "12345678"]);
}

#[tokio::test]
async fn a_request_past_the_limit_gets_an_error_with_both_causes() {
    let site = Site::new();
    let queue = site.open_with(|queue| queue.max_size(8)).await;
    let request = Recorder::start(&[503]).await.put("/").body("123456789").build().unwrap();
    let error = call(&QueueLayer::http(&queue), &client(), request).await.unwrap_err();
    assert!(messages(&error).contains(
        "the response was 503 Service Unavailable, and the request was not queued: \
         the request is over queue.max_size, which is 8 bytes"
    ));

    let down = Script::new([Step::FAIL]);
    let error = call(&QueueLayer::on_error(&queue), &down, "x".repeat(9)).await.unwrap_err();
    assert!(matches!(reason(&error), QueueError::TooLarge { limit: 8 }));
    assert_eq!(down.calls(), 1);
}

#[tokio::test]
async fn the_capacity_binds_all_who_open_the_queue_exactly() {
    let site = Site::new();
    let queues = [site.open_with(|queue| queue.capacity(5)).await, site.open().await];
    let layers = queues.each_ref().map(QueueLayer::on_error);
    let down = TimeoutLayer::new(ms(1)).layer(Script::new([Step::HANG]));
    let outcomes = join_all((0..20).map(|n: usize| call(&layers[n % 2], &down, n))).await;

    let errors: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    assert_eq!((errors.len(), queues[0].stats().await.unwrap().depth), (15, 5));
    for error in errors {
        let both = error.downcast_ref::<NotQueued>().unwrap();
        assert!(matches!(both.reason(), QueueError::Full), "{error}");
        assert_eq!(both.call_error().unwrap().kind(), ErrorKind::Timeout);
    }

    start!(hasty(&layers[0]), Script::new([Step::OK]), usize).drain(&queues[0]).await;
    assert_eq!(fill(&queues[1], 5).await.len(), 5);
}

#[tokio::test]
async fn any_serde_request_arrives_unchanged_with_the_id_of_its_first_attempt() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Survey {
        id: String,
        depths: BTreeMap<(i8, i8), f64>,
        serial: u128,
    }
    let survey = |id| Survey { id, depths: [((1, -1), f64::INFINITY)].into(), serial: u128::MAX };

    let site = Site::new();
    let queue = site.open().await;
    let codec = SerdeCodec::new(OnError::new())
        .attach_id(|survey: &mut Survey, id| survey.id = id.to_string());
    let (layer, (seen, mut attempts)) = (QueueLayer::new(&queue, codec), mpsc::unbounded_channel());
    let down = service_fn(move |survey: Survey| {
        seen.send(survey).unwrap();
        async { Err::<(), _>(io::Error::other("down")) }
    });
    let id = deferred(call(&layer, &down, survey(String::new())).await);
    start!(hasty(&layer).max_attempts(1), down, Survey).drain(&queue).await;

    for _ in 0..2 {
        assert_eq!(attempts.try_recv().unwrap(), survey(id.to_string()));
    }
}

#[tokio::test]
async fn a_request_that_no_worker_could_read_is_refused() {
    #[derive(Serialize, Deserialize)]
    struct Lopsided {
        #[serde(skip_serializing, rename = "needed")]
        _needed: u8,
    }
    let site = Site::new();
    let (layer, down) = (QueueLayer::on_error(&site.open().await), Script::new([Step::FAIL]));
    let error = call(&layer, &down, Lopsided { _needed: 1 }).await.unwrap_err();
    assert!(reason(&error).to_string().ends_with("missing field `needed`"), "{error}");
}
