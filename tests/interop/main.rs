//! Our gRPC client and server against Python's `grpcio`.
//!
//! Install `requirements.txt`, and run `cargo test --test interop`. `PYTHON` names the interpreter.

use std::{future::pending, process::Stdio};

use testbed::{
    grpc::{Echo, EchoClient, EchoServer, channel, incoming, note},
    http::Upstream,
    ms, secs,
};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::Instant,
};
use tonic::{Status, transport::Server};
use tower::{Layer, ServiceExt};
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, Grpc, RetryLayer, ServerLayer, TimeoutLayer, breaker::Trip,
    context,
};

fn python(arguments: &[&str]) -> Command {
    let mut command = Command::new(std::env::var_os("PYTHON").unwrap_or("python3".into()));
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/peer.py")).args(arguments);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::inherit())
        .kill_on_drop(true);
    command
}

#[tokio::test]
async fn our_client_retries_its_server() {
    let mut server = python(&["serve"]).spawn().unwrap();
    let url = BufReader::new(server.stdout.take().unwrap())
        .lines()
        .next_line()
        .await
        .unwrap()
        .expect("is grpcio installed?");
    let breaker = CircuitBreakerLayer::grpc("python");
    let retry = RetryLayer::builder(Grpc::new().idempotent_if(|_| true)).build().unwrap();
    let mut client = EchoClient::new((retry, &breaker).layer(channel(&url)));

    assert_eq!(client.unary(note("flaky")).await.unwrap().into_inner(), note("hit 3"));
    let notes = futures_util::stream::iter([note("up"), note("load")]);
    assert_eq!(client.upload(notes).await.unwrap().into_inner(), note("hit 3"));
    assert_eq!(client.unary(note("pushback")).await.unwrap_err().message(), "hit 1");
    assert_eq!(breaker.snapshot().failures, 5);

    let left = context::with_deadline(secs(60), client.unary(note("deadline")))
        .await
        .unwrap()
        .into_inner();
    assert!((50..=61).contains(&left.text.parse::<u32>().unwrap()), "{left:?}");
}

struct OurServer {
    url: String,
    breaker: CircuitBreakerLayer<Grpc>,
}

impl OurServer {
    async fn start(server: ServerLayer<Grpc>, echo: &Echo, trip: Trip, timeout_ms: u64) -> Self {
        let breaker = CircuitBreakerLayer::builder(Grpc::new(), "echo")
            .trip(trip)
            .cooldown(secs(1))
            .build()
            .unwrap();
        let layers =
            (server, breaker.clone(), BulkheadLayer::grpc(1), TimeoutLayer::grpc(ms(timeout_ms)));
        let (incoming, url) = incoming().await;
        tokio::spawn(
            Server::builder()
                .layer(layers)
                .add_service(EchoServer::new(echo.clone()))
                .serve_with_incoming(incoming),
        );
        Self { url, breaker }
    }

    /// The code that a Python client ends with.
    async fn called_from_python(&self) -> String {
        let output =
            python(&["call", &self.url]).spawn().unwrap().wait_with_output().await.unwrap();
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }
}

#[tokio::test]
async fn its_client_stops_when_we_say_do_not_retry() {
    for (signal, calls) in [(true, 1), (false, 4)] {
        let url = Upstream::statuses(&[503]).await.url("/");
        let dependency =
            RetryLayer::http().layer(reqwest::Client::builder().no_proxy().build().unwrap());
        let echo = Echo::new(move |_, _| {
            let call = dependency
                .clone()
                .oneshot(reqwest::Request::new(http::Method::GET, url.parse().unwrap()));
            async { Err(Status::unavailable(call.await?.status().to_string())) }
        });
        let server = OurServer::start(
            ServerLayer::grpc().signal_give_up(signal),
            &echo,
            Trip::default(),
            9000,
        )
        .await;
        assert_eq!(
            (server.called_from_python().await.as_str(), echo.hits()),
            ("UNAVAILABLE", calls)
        );
    }
}

#[tokio::test]
async fn its_client_waits_out_our_pushback() {
    let echo = Echo::failing(1, Status::unavailable(""));
    let server = OurServer::start(
        ServerLayer::grpc().signal_give_up(false),
        &echo,
        Trip::consecutive(1),
        9000,
    )
    .await;
    // Its own backoff is 10 ms, so without the pushback all four attempts would meet the open breaker.
    assert_eq!(server.called_from_python().await, "OK");
    assert!(Instant::now() >= server.breaker.snapshot().tripped_at.unwrap() + secs(1));
}

#[tokio::test]
async fn its_client_reads_our_codes() {
    let echo = Echo::new(|hit, _| async move { if hit == 1 { pending().await } else { Ok(()) } });
    let server = OurServer::start(ServerLayer::grpc(), &echo, Trip::default(), 200).await;
    assert_eq!(server.called_from_python().await, "DEADLINE_EXCEEDED");

    let _stream = EchoClient::new(channel(&server.url)).download(note("hang")).await.unwrap();
    assert_eq!(server.called_from_python().await, "RESOURCE_EXHAUSTED");

    server.breaker.force_open();
    assert_eq!(server.called_from_python().await, "UNAVAILABLE");
    assert_eq!(server.breaker.snapshot().rejections, 1);
}
