use std::{
    convert::Infallible,
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use axum::{
    Router,
    extract::ws::{WebSocket, WebSocketUpgrade},
    response::{Sse, sse::Event},
    routing,
};
use futures_util::{SinkExt, StreamExt, future::join_all, stream};
use http::StatusCode;
use serde_json::{Value, json};
use testbed::{
    eventually,
    http::{Upstream, closed_port, serve},
    ms, secs,
};
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, Error, ErrorKind, Http, RetryLayer, ServerLayer,
    TimeoutLayer, breaker::Trip,
};

use crate::{client, get, header, request_for};

async fn assert_problem(response: reqwest::Response, status: u16, title: &str) {
    assert_eq!(
        (response.status().as_u16(), header(&response, "content-type")),
        (status, Some("application/problem+json"))
    );
    let mut problem: Value = response.json().await.unwrap();
    assert!(problem.as_object_mut().unwrap().remove("detail").unwrap().is_string());
    assert_eq!(problem, json!({"type": "about:blank", "title": title, "status": status}));
}

#[tokio::test]
async fn limit_holds_across_connections_wherever_the_layers_go() {
    for placement in ["layer", "route_layer", "method"] {
        let (started, gate) =
            (Arc::new(AtomicUsize::new(0)), Arc::new(tokio::sync::Semaphore::new(0)));
        let (count, wait) = (started.clone(), gate.clone());
        let handler = routing::get(async move || {
            count.fetch_add(1, SeqCst);
            drop(wait.acquire().await);
        });
        let layers = ServiceBuilder::new().layer(ServerLayer::http()).layer(BulkheadLayer::http(3));
        let url = serve(match placement {
            "layer" => Router::new().route("/", handler).layer(layers),
            "route_layer" => Router::new().route("/", handler).route_layer(layers),
            _ => Router::new().route("/", handler.layer(layers)),
        })
        .await;

        let mut responses: stream::FuturesUnordered<_> = (0..20).map(|_| get(&url)).collect();
        for _ in 0..17 {
            assert_problem(responses.next().await.unwrap(), 503, "Service Unavailable").await;
        }
        assert_eq!(started.load(SeqCst), 3, "{placement}");
        gate.close();
        assert!(responses.all(async |response| response.status() == 200).await);
    }
}

#[tokio::test]
async fn breaker_on_a_route_trips_across_connections() {
    let breaker = CircuitBreakerLayer::builder(Http::new(), "reports")
        .trip(Trip::consecutive(3))
        .cooldown(secs(30));
    let layers = (ServerLayer::http(), breaker.build().unwrap());
    let url = serve(
        Router::new()
            .route("/", routing::get(StatusCode::INTERNAL_SERVER_ERROR))
            .route_layer(layers),
    )
    .await;
    for _ in 0..3 {
        assert_eq!(get(&url).await.status(), 500);
    }
    let refused = get(&url).await;
    assert_eq!(header(&refused, "retry-after"), Some("30"));
    assert_problem(refused, 503, "Service Unavailable").await;
}

#[tokio::test]
async fn timeout_is_504() {
    let layers = (ServerLayer::http(), TimeoutLayer::http(ms(20)));
    let url = serve(Router::new().fallback(pending::<()>).layer(layers)).await;
    assert_problem(get(&url).await, 504, "Gateway Timeout").await;
}

/// A server whose handler calls `upstream` with three attempts, and returns any error with `?`.
async fn proxy(server: ServerLayer<Http>, upstream: String) -> String {
    let crm = (RetryLayer::http(), CircuitBreakerLayer::http("secret-crm")).layer(client());
    let handler = async move || Ok::<_, Error>(crm.oneshot(request_for(&upstream)).await?.status());
    serve(Router::new().fallback(handler).layer(server)).await
}

#[tokio::test]
async fn handlers_error_is_502_and_reveals_nothing() {
    let upstream = closed_port();
    let response = get(&proxy(ServerLayer::http(), upstream.clone()).await).await;
    assert_eq!(
        (response.status().as_u16(), header(&response, "x-should-retry")),
        (502, Some("false"))
    );
    let seen = format!("{:?} {}", response.headers().clone(), response.text().await.unwrap());
    for secret in ["127.0.0.1", upstream.rsplit(':').next().unwrap(), "refused", "secret-crm"] {
        assert!(!seen.contains(secret), "{seen}");
    }
}

#[tokio::test]
async fn only_a_failure_after_giving_up_says_do_not_retry() {
    for (statuses, signal, said) in [
        (&[503][..], true, Some("false")),
        (&[503], false, None),
        (&[500], true, None),
        (&[503, 200], true, None),
    ] {
        let upstream = Upstream::statuses(statuses).await.url("/");
        let response =
            get(&proxy(ServerLayer::http().signal_give_up(signal), upstream).await).await;
        assert_eq!(header(&response, "x-should-retry"), said, "{statuses:?} {signal}");
    }
}

#[tokio::test]
async fn user_can_replace_the_response_for_layers_and_handlers_alike() {
    let server = ServerLayer::http().respond_with(|error| {
        let custom = http::Response::builder().status(418).body(error.kind().as_str().into());
        custom.ok().filter(|_| error.kind() != ErrorKind::CircuitOpen)
    });
    let from_handler = get(&proxy(server.clone(), closed_port()).await).await;
    assert_eq!(
        (from_handler.status().as_u16(), from_handler.text().await.unwrap().as_str()),
        (418, "inner")
    );

    let breaker = CircuitBreakerLayer::http("app");
    let url = serve(Router::new().fallback(pending::<()>).layer((
        server,
        breaker.clone(),
        TimeoutLayer::http(ms(20)),
    )))
    .await;
    assert_eq!(get(&url).await.text().await.unwrap(), "timeout");
    breaker.force_open();
    assert_eq!(get(&url).await.status(), 503);
}

async fn behind_all_four(app: Router) -> (String, BulkheadLayer<Http>) {
    let bulkhead = BulkheadLayer::http(2);
    let four = (
        RetryLayer::http(),
        CircuitBreakerLayer::http("app"),
        bulkhead.clone(),
        TimeoutLayer::http(ms(200)),
    );
    (serve(app.layer((ServerLayer::http(), four))).await, bulkhead)
}

#[tokio::test]
async fn websocket_passes_through_and_outlives_the_timeout() {
    let echo = async |mut socket: WebSocket| {
        while let Some(Ok(message)) = socket.recv().await {
            socket.send(message).await.unwrap();
        }
    };
    let app =
        Router::new().fallback(async move |upgrade: WebSocketUpgrade| upgrade.on_upgrade(echo));
    let (url, bulkhead) = behind_all_four(app).await;
    let (mut socket, _) =
        tokio_tungstenite::connect_async(url.replace("http", "ws")).await.unwrap();
    tokio::time::sleep(ms(300)).await;
    socket.send("ping".into()).await.unwrap();
    assert_eq!(socket.next().await.unwrap().unwrap().to_text().unwrap(), "ping");
    assert_eq!(bulkhead.snapshot().in_flight, 0);
}

#[tokio::test]
async fn server_sent_events_stream_past_the_timeout_and_free_their_slot() {
    let ticks = || {
        stream::iter(0..).then(async |tick: u32| {
            tokio::time::sleep(ms(100)).await;
            Ok::<_, Infallible>(Event::default().data(tick.to_string()))
        })
    };
    let (url, bulkhead) =
        behind_all_four(Router::new().fallback(async move || Sse::new(ticks()))).await;
    let (mut events, mut seen) = (get(&url).await, Vec::new());
    while seen.len() < 36 {
        seen.extend(events.chunk().await.unwrap().unwrap());
    }
    assert!(seen.starts_with(b"data: 0\n\ndata: 1\n\ndata: 2\n\ndata: 3\n\n"));
    assert_eq!(bulkhead.snapshot().in_flight, 1);
    drop(events);
    eventually(|| bulkhead.snapshot().in_flight == 0).await;
}

#[tokio::test]
async fn healthy_response_keeps_its_length_and_frees_its_slot() {
    let (url, bulkhead) = behind_all_four(Router::new().fallback("hello")).await;
    for response in join_all([get(&url), get(&url)]).await {
        assert_eq!(header(&response, "content-length"), Some("5"));
        assert_eq!(response.text().await.unwrap(), "hello");
    }
    assert_eq!(bulkhead.snapshot().in_flight, 0);
}
