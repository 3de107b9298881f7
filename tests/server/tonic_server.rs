use std::future::pending;

use testbed::{
    grpc::{Echo, EchoClient, EchoServer, channel, incoming, note},
    http::closed_port,
    ms, secs,
};
use tonic::{Code, Status, transport::Server};
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, Grpc, RetryLayer, ServerLayer, TimeoutLayer, breaker::Trip,
};

use crate::{client, request_for};

/// Serves `echo` behind `server`, a breaker that trips at once, one slot and a 200 ms timeout.
pub async fn serve(server: ServerLayer<Grpc>, echo: &Echo) -> String {
    let breaker = CircuitBreakerLayer::builder(Grpc::new(), "echo")
        .trip(Trip::consecutive(1))
        .cooldown(secs(30));
    let layers = ServiceBuilder::new()
        .layer(server)
        .layer(breaker.build().unwrap())
        .layer(BulkheadLayer::grpc(1))
        .layer(TimeoutLayer::grpc(ms(200)));
    let (incoming, url) = incoming().await;
    tokio::spawn(
        Server::builder()
            .layer(layers)
            .add_service(EchoServer::new(echo.clone()))
            .serve_with_incoming(incoming),
    );
    url
}

fn pushback(status: &Status) -> Option<i32> {
    Some(status.metadata().get("grpc-retry-pushback-ms")?.to_str().unwrap().parse().unwrap())
}

#[tokio::test]
async fn full_bulkhead_is_resource_exhausted() {
    let url = serve(ServerLayer::grpc(), &Echo::new(|_, _| async { Ok(()) })).await;
    let mut client = EchoClient::new(channel(&url));
    assert_eq!(client.unary(note("a")).await.unwrap().into_inner(), note("a"));
    let _stream = client.download(note("hang")).await.unwrap();
    assert_eq!(client.unary(note("a")).await.unwrap_err().code(), Code::ResourceExhausted);
}

#[tokio::test]
async fn timeout_is_deadline_exceeded_and_an_open_breaker_unavailable() {
    for (signal, expected) in [(true, -1..=-1), (false, 20_000..=30_000)] {
        let url =
            serve(ServerLayer::grpc().signal_give_up(signal), &Echo::new(|_, _| pending())).await;
        let mut client = EchoClient::new(channel(&url));
        let late = client.unary(note("a")).await.unwrap_err();
        assert_eq!((late.code(), pushback(&late)), (Code::DeadlineExceeded, None));
        let open = client.unary(note("a")).await.unwrap_err();
        assert!(
            open.code() == Code::Unavailable && expected.contains(&pushback(&open).unwrap()),
            "{open:?}"
        );
    }
}

#[tokio::test]
async fn handlers_question_mark_gives_a_status_that_reveals_nothing() {
    let (crm, upstream) = (RetryLayer::http().layer(client()), closed_port());
    let echo = Echo::new(move |_, _| {
        let call = crm.clone().oneshot(request_for(&upstream));
        async {
            call.await?;
            Ok(())
        }
    });
    let status = EchoClient::new(channel(&serve(ServerLayer::grpc(), &echo).await))
        .unary(note("a"))
        .await
        .unwrap_err();
    assert_eq!(
        (status.code(), status.message(), pushback(&status)),
        (Code::Unavailable, "a call to another service failed", Some(-1))
    );
}
