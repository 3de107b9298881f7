use std::{
    convert::Infallible,
    future::pending,
    sync::{Arc, Mutex},
};

use testbed::{
    grpc::{Echo, EchoClient, channel, note},
    ms, secs,
};
use tonic::{Code, Request, body::Body};
use tower::{Layer, ServiceExt, service_fn};
use tower_seawall::{BulkheadLayer, CircuitBreakerLayer, Grpc, TimeoutLayer, context};

use crate::{Layers, every_method, retry_every, unavailable};

/// Each attempt's `grpc-timeout`, for a call that states 1 s and whose attempts take 500 ms to fail.
async fn advertised<L>(layers: L) -> Vec<String>
where
    L: Layer<tower::util::BoxCloneService<http::Request<Body>, http::Response<Body>, Infallible>>,
    L::Service: tower::Service<http::Request<Body>>,
{
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = seen.clone();
    let server = service_fn(move |request: http::Request<Body>| {
        record.lock().unwrap().push(request.headers()["grpc-timeout"].to_str().unwrap().to_owned());
        async {
            tokio::time::sleep(ms(500)).await;
            Ok(unavailable().into_http())
        }
    });
    let request =
        http::Request::builder().header("grpc-timeout", "1S").body(Body::empty()).unwrap();
    let _ = layers.layer(server.boxed_clone()).oneshot(request).await;
    seen.lock().unwrap().clone()
}

#[tokio::test(start_paused = true)]
async fn each_attempt_advertises_what_is_left() {
    let retry = retry_every(ms(100), every_method()).build().unwrap();
    assert_eq!(advertised(&retry).await, ["1S", "400000u"]);
    assert_eq!(advertised((&retry, TimeoutLayer::grpc(ms(700)))).await, ["1S", "400000u"]);
    assert_eq!(context::with_deadline(ms(800), advertised(&retry)).await, ["800000u", "200000u"]);
}

#[tokio::test(start_paused = true)]
async fn wait_in_a_queue_comes_off_the_advertised_time() {
    let bulkhead = BulkheadLayer::builder(Grpc::new(), 1).queue(1, secs(9)).build().unwrap();
    let (first, second) = tokio::join!(advertised(&bulkhead), advertised(&bulkhead));
    assert_eq!([first, second], [["1S"], ["500000u"]]);
}

#[tokio::test]
async fn attempts_limit_is_not_advertised() {
    let echo = Echo::new(|_, _| async { Ok(()) });
    Layers::idempotent().client(&echo.serve().await).unary(note("a")).await.unwrap();
    assert_eq!(echo.seen("grpc-timeout"), [None]);
}

fn within_50_ms(text: &str) -> Request<testbed::grpc::Note> {
    let mut request = Request::new(note(text));
    request.set_timeout(ms(50));
    request
}

#[tokio::test]
async fn calls_own_timeout_is_deadline_exceeded_and_counts_against_the_dependency() {
    let (url, layers) = (Echo::new(|_, _| pending()).serve().await, Layers::idempotent());
    let status = layers.client(&url).unary(within_50_ms("a")).await.unwrap_err();
    assert_eq!((status.code(), layers.failures()), (Code::DeadlineExceeded, 1), "{status:?}");

    let breaker = CircuitBreakerLayer::grpc("echo");
    let status =
        EchoClient::new(breaker.layer(channel(&url))).unary(within_50_ms("a")).await.unwrap_err();
    assert_eq!(
        (status.code(), breaker.snapshot().failures),
        (Code::DeadlineExceeded, 1),
        "{status:?}"
    );
}

#[tokio::test]
async fn whole_call_deadline_cuts_a_stream() {
    let (url, layers) = (Echo::new(|_, _| async { Ok(()) }).serve().await, Layers::idempotent());
    let mut client = layers.client(&url);
    let mut words = context::with_deadline(ms(500), client.download(note("one hang")))
        .await
        .unwrap()
        .into_inner();
    assert_eq!(words.message().await.unwrap(), Some(note("one")));
    assert_eq!(words.message().await.unwrap_err().code(), Code::DeadlineExceeded);
    assert_eq!((layers.failures(), layers.bulkhead.snapshot().in_flight), (1, 0));
}
