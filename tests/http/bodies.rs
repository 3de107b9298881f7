//! Slots, verdicts and time limits that last until a response's body ends.

use std::{io, time::Duration};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use testbed::{http::Upstream, ms, secs};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, Error, ErrorKind, Http, TimeoutLayer,
    breaker::{State, Trip},
    context,
};

use crate::clients::{Layers, text, trickle, with_both_clients};

/// `chunks` bytes, `gap` apart, and then silence.
fn stalls_after(chunks: usize, gap: Duration) -> Body {
    Body::from_stream(trickle(chunks, 1, gap).chain(stream::pending()))
}

fn idle(limit: Duration) -> TimeoutLayer<Http> {
    TimeoutLayer::builder(Http::new(), secs(20)).body_idle(limit).build().unwrap()
}

fn kind_within(error: &axum::Error) -> Option<ErrorKind> {
    Error::find(error).map(Error::kind)
}

with_both_clients! {
    async fn streaming_body_holds_its_slot_until_it_ends_or_is_dropped(client) {
        let upstream = Upstream::start(|_, _| async { Body::from_stream(trickle(2, 1, ms(5))) }).await;
        let (stack, url) = (client.behind(&Layers::default()), upstream.url("/"));
        let (mut first, second) = (stack.get(&url).await.unwrap().into_body(), stack.get(&url).await.unwrap());
        assert_eq!(stack.get(&url).await.unwrap_err().kind(), ErrorKind::BulkheadFull);

        while first.frame().await.is_some() {}
        let _third = stack.get(&url).await.unwrap();
        assert_eq!(stack.get(&url).await.unwrap_err().kind(), ErrorKind::BulkheadFull);
        drop(second);
        stack.get(&url).await.unwrap();
    }

    async fn failed_or_empty_response_frees_its_slot_at_the_head(client) {
        let upstream = Upstream::start(|hit, _| async move {
            if hit == 1 { (StatusCode::OK, Body::empty()) } else { (StatusCode::BAD_GATEWAY, stalls_after(1, ms(0))) }
        })
        .await;
        let layers = Layers { bulkhead: BulkheadLayer::http(1), ..Layers::default() };
        let stack = client.behind(&layers);
        let _held = (stack.get(&upstream.url("/")).await.unwrap(), stack.get(&upstream.url("/")).await.unwrap());
        assert_eq!((upstream.hits(), layers.failures(), layers.bulkhead.snapshot().in_flight), (4, 3, 0));
    }

    async fn body_that_breaks_is_a_failure_and_one_left_unread_is_not(client) {
        let broken = || trickle(1, 1, ms(0)).chain(trickle(1, 1, ms(20)).map(|_| Err("reset".into())));
        let upstream = Upstream::start(move |_, _| async move { Body::from_stream(broken()) }).await;
        let layers = Layers::default();
        let stack = client.behind(&layers);
        drop(stack.get(&upstream.url("/")).await.unwrap());
        assert_eq!(layers.failures(), 0);
        text(stack.get(&upstream.url("/")).await.unwrap().into_body()).await.unwrap_err();
        assert_eq!((layers.failures(), layers.bulkhead.snapshot().in_flight), (1, 0));
    }

    async fn probe_is_judged_at_its_head(client) {
        let upstream = Upstream::start(|hit, _| async move {
            (if hit == 1 { StatusCode::BAD_GATEWAY } else { StatusCode::OK }, stalls_after(1, ms(0)))
        })
        .await;
        let breaker = CircuitBreakerLayer::builder(Http::new(), "crm").trip(Trip::consecutive(1));
        let breaker = breaker.cooldown(Duration::from_nanos(1)).probes(1).build().unwrap();
        let layers = Layers { breaker, ..Layers::default() };
        let _streaming = client.behind(&layers).get(&upstream.url("/")).await.unwrap();
        assert_eq!((layers.breaker.snapshot().trips, layers.breaker.state()), (1, State::Closed));
    }

    async fn body_that_outlasts_the_attempts_limit_arrives_whole(client) {
        let upstream = Upstream::start(|_, _| async { Body::from_stream(trickle(10, 100, ms(100))) }).await;
        let layers = Layers { timeout: TimeoutLayer::http(ms(500)), ..Layers::default() };
        let response = client.behind(&layers).get(&upstream.url("/")).await.unwrap();
        assert_eq!(text(response.into_body()).await.unwrap().len(), 1000);
    }

    async fn stalled_body_fails_is_counted_and_frees_its_slot(client) {
        let upstream = Upstream::start(|_, _| async { stalls_after(2, ms(1)) }).await;
        let layers = Layers { timeout: idle(ms(50)), ..Layers::default() };
        let response = client.behind(&layers).get(&upstream.url("/")).await.unwrap();
        assert_eq!(kind_within(&text(response.into_body()).await.unwrap_err()), Some(ErrorKind::Timeout));
        assert_eq!((layers.failures(), layers.bulkhead.snapshot().in_flight), (1, 0));
    }

    async fn slow_reader_is_not_blamed_on_the_dependency(client) {
        let upstream = Upstream::start(|_, _| async { Body::from_stream(trickle(2, 1, ms(1))) }).await;
        let layers = Layers { timeout: idle(ms(300)), ..Layers::default() };
        let response = client.behind(&layers).get(&upstream.url("/")).await.unwrap();
        sleep(ms(600)).await;
        assert_eq!((text(response.into_body()).await.unwrap().as_str(), layers.failures()), ("ab", 0));
    }
}

#[tokio::test]
async fn reqwest_keeps_its_url_and_its_slot_while_bytes_reads() {
    let upstream = Upstream::start(|_, _| async { stalls_after(1, ms(0)) }).await;
    let (client, bulkhead) =
        (reqwest::Client::builder().no_proxy().build().unwrap(), BulkheadLayer::http(1));
    let request = client.get(upstream.url("/report?page=2")).build().unwrap();
    let response = bulkhead.layer(client).oneshot(request).await.unwrap();
    assert_eq!(response.url().as_str(), upstream.url("/report?page=2"));
    assert!(response.remote_addr().is_some());

    let mut reading = Box::pin(response.bytes());
    tokio::time::timeout(ms(20), &mut reading).await.unwrap_err();
    assert_eq!(bulkhead.snapshot().in_flight, 1);
    drop(reading);
    assert_eq!(bulkhead.snapshot().in_flight, 0);
}

/// Reads a body through `layers` on the paused clock, and says how much arrived and when it ended.
async fn read<L, B>(
    layers: L,
    media_type: &'static str,
    body: fn() -> Body,
) -> (usize, Option<ErrorKind>, Duration)
where
    L: Layer<tower::util::BoxCloneService<Request<()>, Response<Body>, io::Error>>,
    L::Service: tower::Service<Request<()>, Response = Response<B>, Error = Error>,
    B: http_body::Body<Data = Bytes, Error = Error>,
{
    let service = service_fn(move |_| async move {
        sleep(ms(40)).await;
        Ok(Response::builder().header(CONTENT_TYPE, media_type).body(body()).unwrap())
    });
    let start = Instant::now();
    let response = layers.layer(service.boxed_clone()).oneshot(Request::new(())).await.unwrap();
    let (mut body, mut bytes) = (Box::pin(response.into_body()), 0);
    loop {
        match body.frame().await {
            Some(Ok(frame)) => bytes += frame.data_ref().unwrap().len(),
            end => {
                return (
                    bytes,
                    end.map(|error| error.unwrap_err().kind()),
                    start.elapsed() - ms(40),
                );
            }
        }
    }
}

const TIMEOUT: Option<ErrorKind> = Some(ErrorKind::Timeout);

#[tokio::test(start_paused = true)]
async fn attempts_limit_ends_at_the_head() {
    let body = || Body::from_stream(trickle(20, 1, ms(100)));
    assert_eq!(read(TimeoutLayer::http(ms(100)), "text/plain", body).await, (20, None, secs(2)));
}

#[tokio::test(start_paused = true)]
async fn idle_limit_runs_from_the_last_chunk_and_counts_from_either_side_of_the_breaker() {
    let (breaker, body) = (CircuitBreakerLayer::http("crm"), || stalls_after(3, secs(1)));
    assert_eq!(read((&breaker, idle(secs(2))), "text/plain", body).await, (3, TIMEOUT, secs(5)));
    assert_eq!(read((idle(secs(2)), &breaker), "text/plain", body).await, (3, TIMEOUT, secs(5)));
    assert_eq!(breaker.snapshot().failures, 2);
}

#[tokio::test(start_paused = true)]
async fn default_idle_limit_spares_a_stream_of_any_type() {
    let (timeout, body) =
        (TimeoutLayer::http(secs(1)), || Body::from_stream(trickle(1, 1, secs(600))));
    for media_type in ["text/plain", "text/event-stream"] {
        assert_eq!(read(&timeout, media_type, body).await, (1, None, secs(600)));
    }
}

#[tokio::test(start_paused = true)]
async fn whole_call_deadline_cuts_a_body_that_is_making_progress() {
    let body = || Body::from_stream(trickle(100, 1, ms(100)));
    let own = TimeoutLayer::builder(Http::new(), secs(9)).deadline(ms(1000)).build().unwrap();
    assert_eq!(read(own, "text/plain", body).await, (9, TIMEOUT, ms(960)));
    let inherited =
        context::with_deadline(ms(1000), read(TimeoutLayer::http(secs(9)), "text/plain", body));
    assert_eq!(inherited.await, (9, TIMEOUT, ms(960)));
}

#[tokio::test(start_paused = true)]
async fn whole_call_deadline_cuts_a_body_that_never_makes_its_reader_wait() {
    let endless = |_: Request<()>| async {
        io::Result::Ok(Response::new(Body::from_stream(trickle(usize::MAX, 1, ms(0)))))
    };
    let timeout = TimeoutLayer::builder(Http::new(), secs(9)).deadline(secs(1)).build().unwrap();
    let mut body =
        timeout.layer(service_fn(endless)).oneshot(Request::new(())).await.unwrap().into_body();
    sleep(secs(1)).await;
    assert!(body.frame().await.unwrap().is_ok());
    assert_eq!(body.frame().await.unwrap().unwrap_err().kind(), ErrorKind::Timeout);
}
