use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use axum::Router;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use testbed::{
    eventually,
    grpc::{Echo, EchoClient, channel, note},
    http::{Upstream, serve},
    ms, secs,
};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt};
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, Error, Grpc, ServerLayer, TimeoutLayer, breaker::Trip,
    context,
};

use crate::{DEADLINE_HEADER, client, request_for, tonic_server, with_deadline_header};

async fn get_within(url: &str, millis: &str) -> reqwest::Response {
    client().get(url).header(DEADLINE_HEADER, millis).send().await.unwrap()
}

/// Sends a gRPC call with no client-side timer, and returns the server's `grpc-status`.
async fn grpc_status(url: &str, method: &str, timeout: &str) -> String {
    let hang = Bytes::from_static(b"\0\0\0\0\x06\x0a\x04hang");
    let request = http::Request::post(format!("{url}/testbed.Echo/{method}"))
        .header("content-type", "application/grpc")
        .header("grpc-timeout", timeout);
    let client = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
    let (head, body) = client
        .request(request.body(http_body_util::Full::new(hang)).unwrap())
        .await
        .unwrap()
        .into_parts();
    let body = body.collect().await.unwrap();
    body.trailers().unwrap_or(&head.headers)["grpc-status"].to_str().unwrap().to_owned()
}

#[tokio::test]
async fn server_reads_each_grpc_timeout_and_refuses_a_malformed_one() {
    let echo = Echo::new(|_, _| async { Ok(()) });
    let url = tonic_server::serve(ServerLayer::grpc(), &echo).await;
    for expired in ["0S", "00000001n"] {
        assert_eq!(grpc_status(&url, "Unary", expired).await, "4", "{expired}");
    }
    for malformed in ["-1S", "1234s", "1234", "9a1S", "000000000S", ""] {
        assert_eq!(grpc_status(&url, "Unary", malformed).await, "13", "{malformed}");
    }
    assert_eq!(echo.hits(), 0);
    for ample in ["1234S", "00000001M", "2562048H", "99999999H"] {
        assert_eq!(grpc_status(&url, "Unary", ample).await, "0", "{ample}");
    }
}

#[tokio::test]
async fn stream_cut_by_the_callers_deadline_ends_with_its_status_and_trips_nothing() {
    let url = tonic_server::serve(ServerLayer::grpc(), &Echo::new(|_, _| async { Ok(()) })).await;
    assert_eq!(grpc_status(&url, "Download", "100m").await, "4");
    assert_eq!(grpc_status(&url, "Unary", "9S").await, "0");
}

#[tokio::test]
async fn caller_can_shorten_the_servers_limit_but_not_lengthen_it() {
    for (own, asked) in [(secs(3600), "20"), (ms(20), "3600000")] {
        let layers = (ServerLayer::new(with_deadline_header()), TimeoutLayer::http(own));
        let url = serve(Router::new().fallback(std::future::pending::<()>).layer(layers)).await;
        assert_eq!(get_within(&url, asked).await.status(), 504);
    }
}

#[tokio::test]
async fn http_deadline_is_read_only_where_it_is_turned_on() {
    let handler = async || {
        format!(
            "{:?}",
            context::deadline().map(|deadline| (deadline - Instant::now()).as_secs() / 60)
        )
    };
    let on = serve(Router::new().fallback(handler).layer(ServerLayer::new(with_deadline_header())))
        .await;
    let off = serve(Router::new().fallback(handler).layer(ServerLayer::http())).await;
    assert_eq!(get_within(&on, "600000").await.text().await.unwrap(), "Some(9)");
    assert_eq!(get_within(&off, "600000").await.text().await.unwrap(), "None");

    let malformed = get_within(&on, "soon").await;
    assert_eq!(malformed.status(), 400);
    assert!(malformed.text().await.unwrap().contains("x-timeout-ms must be a whole number"));
}

#[tokio::test]
async fn work_whose_deadline_passes_in_the_queue_is_never_started() {
    let started = Arc::new(AtomicUsize::new(0));
    let count = started.clone();
    let handler = async move || {
        count.fetch_add(1, SeqCst);
        std::future::pending::<()>().await;
    };
    let bulkhead =
        BulkheadLayer::builder(with_deadline_header(), 1).queue(9, secs(60)).build().unwrap();
    let url = serve(
        Router::new()
            .fallback(handler)
            .layer((ServerLayer::new(with_deadline_header()), bulkhead.clone())),
    )
    .await;
    let holder = tokio::spawn(client().get(&url).send());
    eventually(|| started.load(SeqCst) == 1).await;

    assert_eq!(get_within(&url, "30").await.status(), 504);
    holder.abort();
    eventually(|| bulkhead.snapshot().in_flight == 0).await;
    assert_eq!(get_within(&url, "0").await.status(), 504);
    assert_eq!(started.load(SeqCst), 1);
}

#[tokio::test]
async fn impatient_callers_cannot_trip_a_breaker_on_a_healthy_dependency() {
    let http_dependency = Upstream::start(|_, _| sleep(ms(100))).await.url("/");
    let deadline_aware = serve(
        Router::new().fallback(|| sleep(ms(100))).layer(ServerLayer::new(with_deadline_header())),
    )
    .await;
    let grpc_dependency = Echo::new(|_, _| async {
        sleep(ms(100)).await;
        Ok(())
    });

    let http_breaker = CircuitBreakerLayer::builder(with_deadline_header(), "http")
        .trip(Trip::consecutive(1))
        .build()
        .unwrap();
    let grpc_breaker = CircuitBreakerLayer::builder(Grpc::new(), "grpc")
        .trip(Trip::consecutive(1))
        .build()
        .unwrap();
    let http = (&http_breaker, TimeoutLayer::http(secs(9))).layer(client());
    let mut grpc = EchoClient::new(grpc_breaker.layer(channel(&grpc_dependency.serve().await)));
    let handler = async move || {
        let call = |url| http.clone().oneshot(request_for(url));
        let (first, second, _) =
            tokio::join!(call(&http_dependency), call(&deadline_aware), grpc.unary(note("a")));
        Ok::<_, Error>(first.and(second)?.status())
    };
    let url =
        serve(Router::new().fallback(handler).layer(ServerLayer::new(with_deadline_header())))
            .await;

    for millis in ["1", "5"].repeat(25) {
        assert_eq!(get_within(&url, millis).await.status(), 504);
    }
    assert_eq!((http_breaker.snapshot().failures, grpc_breaker.snapshot().failures), (0, 0));
    assert_eq!(get_within(&url, "9000").await.status(), 200);
}
