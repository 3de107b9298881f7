//! A tonic client and a tonic server, each behind the layers.

use std::{future::pending, time::Duration};

use futures_util::{TryStreamExt, stream};
use testbed::grpc::{Echo, EchoClient, EchoServer, channel, incoming, note};
use tonic::{Status, transport::Server};
use tower::ServiceBuilder;
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, Grpc, RetryLayer, ServerLayer, TimeoutLayer, breaker::Trip,
    context,
};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let echo = Echo::new(async |hit, metadata| {
        let header = |name| metadata.get(name).and_then(|value| value.to_str().ok()).unwrap_or("-");
        let (earlier, timeout) = (header("grpc-previous-rpc-attempts"), header("grpc-timeout"));
        println!("    server: hit {hit}, earlier attempts {earlier}, grpc-timeout {timeout}");
        match hit {
            1 | 2 | 4 | 6 => Err(Status::unavailable("restarting")),
            8 => pending().await,
            _ => Ok(()),
        }
    });
    let server_layers = ServiceBuilder::new()
        .layer(ServerLayer::grpc())
        .layer(BulkheadLayer::grpc(1))
        .layer(TimeoutLayer::grpc(Duration::from_millis(300)));
    let (incoming, url) = incoming().await;
    tokio::spawn(
        Server::builder()
            .layer(server_layers)
            .add_service(EchoServer::new(echo))
            .serve_with_incoming(incoming),
    );

    let grpc = Grpc::new().idempotent(["/testbed.Echo/Unary", "/testbed.Echo/Chat"]);
    let breaker = CircuitBreakerLayer::builder(grpc.clone(), "echo").trip(Trip::consecutive(3));
    let stack = ServiceBuilder::new()
        .layer(RetryLayer::builder(grpc).build()?)
        .layer(breaker.cooldown(Duration::from_secs(30)).build()?)
        .layer(BulkheadLayer::grpc(32))
        .layer(TimeoutLayer::grpc(Duration::from_secs(2)))
        .service(channel(&url));
    let mut client = EchoClient::new(stack);

    println!(
        "An idempotent call is retried, and each attempt says what is left of its 1 s deadline:"
    );
    let reply = context::with_deadline(Duration::from_secs(1), client.unary(note("hello"))).await;
    show(reply.map(|reply| reply.into_inner().text));

    println!("\nA method that has not opted in is sent once:");
    show(client.upload(stream::iter([note("charge")])).await.map(|reply| reply.into_inner().text));

    println!("\nWhile a stream holds the server's one slot, another call is shed:");
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    let mut held =
        client.chat(stream::poll_fn(move |cx| receiver.poll_recv(cx))).await?.into_inner();
    show(client.unary(note("hello")).await.map(|reply| reply.into_inner().text));
    drop(sender);
    held.message().await?;

    println!("\nA two-way stream is replayed:");
    let replies = client.chat(stream::iter([note("one, "), note("two")])).await?.into_inner();
    show(replies.map_ok(|reply| reply.text).try_collect().await);

    println!("\nThe server times out a handler that hangs:");
    show(client.unary(note("hello")).await.map(|reply| reply.into_inner().text));

    println!("\nStreams that fail in their trailers trip the breaker, which then refuses a call:");
    for _ in 0..4 {
        show(
            async {
                client
                    .download(note("one fail"))
                    .await?
                    .into_inner()
                    .map_ok(|word| word.text)
                    .try_collect()
                    .await
            }
            .await,
        );
    }

    println!("\nA handler whose own call met that open breaker tells its callers not to retry:");
    let front = Echo::new(move |_, _| {
        let mut client = client.clone();
        async move {
            client
                .unary(note("hello"))
                .await
                .map(drop)
                .map_err(|_| Status::unavailable("try later"))
        }
    });
    let (incoming, url) = testbed::grpc::incoming().await;
    tokio::spawn(
        Server::builder()
            .layer(ServerLayer::grpc())
            .add_service(EchoServer::new(front))
            .serve_with_incoming(incoming),
    );
    show(
        EchoClient::new(channel(&url))
            .unary(note("hello"))
            .await
            .map(|reply| reply.into_inner().text),
    );
    Ok(())
}

fn show(outcome: Result<String, Status>) {
    match outcome {
        Ok(text) => println!("  Ok: {text}"),
        Err(status) => {
            println!("  {:?}: {}", status.code(), status.message());
            if let Some(pushback) = status.metadata().get("grpc-retry-pushback-ms") {
                println!("    grpc-retry-pushback-ms: {pushback:?}");
            }
        }
    }
}
