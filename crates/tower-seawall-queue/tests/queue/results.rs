//! Responses: what a handler gets, what a dead letter keeps, and which writes go again.

use std::{future::ready, io};

use axum::{body::Bytes, response::IntoResponse};
use http::StatusCode;
use testbed::{Script, Step, eventually, http::Upstream, ms, secs};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::mpsc,
};
use tower_seawall::{Http, OnError};
use tower_seawall_queue::{Delivery, Id, Queue, QueueLayer, SerdeCodec, http::HttpCodec};

use crate::support::{Recorder, Site, call, client, deferred, hasty, send, start};

type Response = http::Response<Bytes>;

fn chat(queue: &Queue) -> QueueLayer<HttpCodec> {
    QueueLayer::new(queue, HttpCodec::new(Http::new().unprocessed([StatusCode::TOO_MANY_REQUESTS])))
}

/// Answers 429, then 200 with half of its body, then 200 with all of it.
async fn breaking() -> Upstream {
    Upstream::raw(|hit, mut stream| async move {
        assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
        let (status, body) = [(429, "wait"), (200, "wh"), (200, "whol")][hit.min(3) - 1];
        let head = "content-length: 4\r\nconnection: close";
        let response = format!("HTTP/1.1 {status} X\r\n{head}\r\n\r\n{body}");
        stream.write_all(response.as_bytes()).await.unwrap();
    })
    .await
}

#[tokio::test]
async fn a_request_stays_until_the_handler_has_taken_its_whole_response() {
    let site = Site::new();
    let (queue, upstream) = (site.open().await, breaking().await);
    let layer = QueueLayer::http(&queue);
    let id = deferred(send(&layer, client().get(upstream.url("/"))).await);

    let (seen, mut handled) = mpsc::unbounded_channel();
    let (stored, server) = (queue.clone(), upstream.clone());
    let worker = hasty(&layer).on_response(move |id: Id, response: Response| {
        let (seen, stored, is_first) = (seen.clone(), stored.clone(), server.hits() == 3);
        async move {
            let error = stored.get(id).await.unwrap().expect("it is still stored").error;
            seen.send((id, response.into_body(), error)).unwrap();
            if is_first { Err(io::Error::other("no room")) } else { Ok(()) }
        }
    });
    assert!(start!(worker, client(), reqwest::Request).drain(&queue).await.is_empty());

    for earlier in ["the response broke off", "the handler failed: no room"] {
        let (handled_id, body, error) = handled.try_recv().unwrap();
        assert_eq!((handled_id, &body[..]), (id, &b"whol"[..]));
        assert!(error.starts_with(earlier), "{error}");
    }
    assert_eq!(upstream.hits(), 4);
}

#[tokio::test]
async fn a_broken_body_does_not_repeat_a_write_or_matter_without_a_handler() {
    let site = Site::new();
    let queue = site.open().await;
    let (layer, [first, second]) = (chat(&queue), [breaking().await, breaking().await]);
    deferred(send(&layer, client().get(first.url("/"))).await);
    assert!(start!(hasty(&layer), client(), reqwest::Request).drain(&queue).await.is_empty());

    deferred(send(&layer, client().post(second.url("/"))).await);
    let worker = hasty(&layer).on_response(|_, _: Response| ready(io::Result::Ok(())));
    let dead = start!(worker, client(), reqwest::Request).drain(&queue).await;
    assert_eq!(dead[0].response.as_ref().unwrap().body, "wh");
    assert_eq!((first.hits(), second.hits()), (2, 2));
}

#[tokio::test]
async fn a_response_past_the_limit_is_a_dead_letter_at_once() {
    let site = Site::new();
    let (queue, upstream) = (site.open().await, Upstream::statuses(&[503, 200]).await);
    let layer = QueueLayer::http(&queue);
    deferred(send(&layer, client().get(upstream.url("/"))).await);
    let worker = || hasty(&layer).on_response(|_, _: Response| ready(io::Result::Ok(())));

    let dead = start!(worker().max_response(4), client(), reqwest::Request).drain(&queue).await;
    assert!(dead[0].attempts == 1 && dead[0].error.contains("max_response"), "{dead:?}");
    queue.requeue(dead[0].id).await.unwrap();
    let exact = worker().max_response("hit 3".len());
    assert!(start!(exact, client(), reqwest::Request).drain(&queue).await.is_empty());
}

#[tokio::test]
async fn a_dead_letter_keeps_the_status_the_request_id_and_the_start_of_the_body() {
    let site = Site::new();
    let queue = site.open().await;
    let upstream = Upstream::start(|hit, _| async move {
        let status = if hit == 1 { StatusCode::BAD_GATEWAY } else { StatusCode::CONFLICT };
        (status, [("x-request-id", "req-7")], "é".repeat(99_999))
    })
    .await;
    let layer = QueueLayer::http(&queue);
    deferred(send(&layer, client().get(upstream.url("/"))).await);

    let dead = start!(hasty(&layer), client(), reqwest::Request).drain(&queue).await;
    let response = dead[0].response.clone().unwrap();
    assert_eq!((response.status, response.request_id.unwrap()), (409, "req-7".into()));
    assert_eq!(response.body, "é".repeat(1000));
}

#[tokio::test]
async fn a_post_goes_again_only_while_it_is_known_to_have_had_no_effect() {
    let site = Site::new();
    let (queue, server) = (site.open().await, Recorder::start(&[429, 429, 503, 200]).await);
    let layer = chat(&queue);
    deferred(send(&layer, server.post("/chat")).await);

    let dead = start!(hasty(&layer), client(), reqwest::Request).drain(&queue).await;
    assert!(dead[0].error.ends_with("may have had an effect"), "{dead:?}");
    assert_eq!(server.upstream.hits(), 3);
}

#[tokio::test]
async fn a_refusal_after_a_redirect_proves_nothing_about_the_post() {
    for refusal in [StatusCode::TOO_MANY_REQUESTS, StatusCode::UNAUTHORIZED] {
        let site = Site::new();
        let queue = site.open().await;
        let upstream = Upstream::start(move |hit, request| async move {
            match (hit, request.uri().path()) {
                (1, _) => StatusCode::TOO_MANY_REQUESTS.into_response(),
                (_, "/chat") => (StatusCode::SEE_OTHER, [("location", "/result")]).into_response(),
                _ => refusal.into_response(),
            }
        })
        .await;
        let (layer, post) = (chat(&queue), || client().post(upstream.url("/chat")));
        deferred(send(&layer, post()).await);
        assert!(matches!(send(&layer, post()).await, Ok(Delivery::Answered(_))));

        assert_eq!(start!(hasty(&layer), client(), reqwest::Request).drain(&queue).await.len(), 1);
        assert_eq!(upstream.hits(), 5);
    }
}

#[tokio::test]
async fn a_write_whose_worker_stops_or_dies_during_the_attempt_is_not_sent_again() {
    for is_graceful in [true, false] {
        let site = Site::new();
        let queue = site.open().await;
        let protocol = OnError::new().idempotent_if(|number: &u32| *number == 0);
        let codec = SerdeCodec::new(protocol).order_by(|_: &u32| Some("one key".into()));
        let layer = QueueLayer::new(&queue, codec);
        let script = Script::new([Step::FAIL, Step::OK, Step::HANG, Step::OK]);
        deferred(call(&layer, &script, 0).await);
        let write = deferred(call(&layer, &script, 1).await);

        let worker = || hasty(&layer).grace(ms(0)).lease(secs(2));
        let is_hanging = || eventually(|| script.calls() == 3);
        let run = worker().build().unwrap().run::<u32, _>(script.clone(), async {
            if is_graceful { is_hanging().await } else { std::future::pending().await }
        });
        tokio::select! {
            ended = run => ended.unwrap(),
            () = is_hanging(), if !is_graceful => {}
        }
        let dead = start!(worker(), script, u32).drain(&queue).await;
        assert_eq!((dead[0].id, dead[0].attempts, script.calls()), (write, 1, 3));

        assert!(queue.requeue(write).await.unwrap());
        assert!(start!(worker(), script, u32).drain(&queue).await.is_empty());
    }
}
