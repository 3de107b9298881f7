//! Five real servers in a row, HTTP and gRPC in turn, each with three attempts.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::Router;
use futures_util::{FutureExt, future::BoxFuture};
use http::StatusCode;
use testbed::{
    eventually,
    grpc::{Echo, EchoClient, EchoServer, channel, incoming, note},
    http::{Upstream, serve},
    secs,
};
use tokio::time::Instant;
use tonic::{Status, transport::Server};
use tower::{Layer, ServiceExt};
use tower_seawall::{
    Grpc, RetryLayer, ServerLayer, TimeoutLayer, context, protocol::Protocol, retry::Backoff,
};

use crate::{DEADLINE_HEADER, client, get, request_for, with_deadline_header};

/// A call to the next hop, which says whether it worked.
type Call = Arc<dyn Fn() -> BoxFuture<'static, bool> + Send + Sync>;

/// Without the budget, which alone would stop the storm short of 243.
fn retry<P: Protocol>(protocol: P) -> RetryLayer<P> {
    RetryLayer::builder(protocol)
        .backoff(Backoff::constant(Duration::ZERO))
        .budget(None)
        .build()
        .unwrap()
}

fn call_http(url: String) -> Call {
    let stack = (retry(with_deadline_header()), TimeoutLayer::http(secs(60))).layer(client());
    Arc::new(move || {
        stack
            .clone()
            .oneshot(request_for(&url))
            .map(|sent| sent.is_ok_and(|sent| sent.status() == 200))
            .boxed()
    })
}

fn call_grpc(url: String) -> Call {
    let layers =
        (retry(Grpc::new().idempotent(["/testbed.Echo/Unary"])), TimeoutLayer::grpc(secs(60)));
    let client = EchoClient::new(layers.layer(channel(&url)));
    Arc::new(move || {
        let mut client = client.clone();
        async move { client.unary(note("a")).await.is_ok() }.boxed()
    })
}

/// Each handler builds its own failure, so only the context can carry the signal.
async fn http_hop(next: Call, signal: bool) -> String {
    let handler =
        async move || if next().await { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    serve(
        Router::new()
            .fallback(handler)
            .layer(ServerLayer::new(with_deadline_header()).signal_give_up(signal)),
    )
    .await
}

async fn grpc_hop(next: Call, signal: bool) -> String {
    let echo = Echo::new(move |_, _| {
        next().map(|worked| worked.then_some(()).ok_or_else(|| Status::unavailable("")))
    });
    let (incoming, url) = incoming().await;
    let server = Server::builder()
        .layer(ServerLayer::grpc().signal_give_up(signal))
        .add_service(EchoServer::new(echo));
    tokio::spawn(server.serve_with_incoming(incoming));
    url
}

/// Returns the front's URL. `wrap` is applied to each hop's work.
async fn chain(dependency: String, signal: bool, wrap: impl Fn(Call) -> Call) -> String {
    let mut url = http_hop(wrap(call_http(dependency)), signal).await;
    for _ in 0..2 {
        url = grpc_hop(wrap(call_http(url)), signal).await;
        url = http_hop(wrap(call_grpc(url)), signal).await;
    }
    url
}

#[tokio::test]
async fn dead_dependency_gets_3_hits_and_243_with_the_signal_off() {
    for (signal, hits) in [(true, 3), (false, 243)] {
        let dependency = Upstream::statuses(&[503]).await;
        assert_eq!(get(&chain(dependency.url("/"), signal, |call| call).await).await.status(), 503);
        assert_eq!(dependency.hits(), hits);
    }
}

#[tokio::test]
async fn deadline_at_the_front_stops_the_work_at_every_hop() {
    let dependency = Upstream::start(|_, _| std::future::pending::<()>()).await;
    let (time_left, at_work) = (Arc::new(Mutex::new(Vec::new())), Arc::new(()));
    let watch = |next: Call| -> Call {
        let (time_left, at_work) = (time_left.clone(), Arc::downgrade(&at_work));
        Arc::new(move || {
            time_left.lock().unwrap().push(context::deadline().unwrap() - Instant::now());
            // In a task of its own, so that only the deadline can stop it, and not a closed connection.
            let (next, at_work) = (next.clone(), at_work.upgrade());
            let work =
                context::CallContext::current().scope(async move { (next().await, at_work).0 });
            tokio::spawn(work).map(Result::unwrap).boxed()
        })
    };
    let front = chain(dependency.url("/"), true, watch).await;

    let response = client().get(front).header(DEADLINE_HEADER, "300").send().await.unwrap();
    assert!([503, 504].contains(&response.status().as_u16()));
    eventually(|| Arc::strong_count(&at_work) == 1).await;
    let time_left = time_left.lock().unwrap();
    assert_eq!((time_left.len(), dependency.hits()), (5, 1));
    assert!(time_left.iter().all(|left| left.as_millis() <= 300), "{time_left:?}");
}
