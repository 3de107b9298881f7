//! A rolling restart of three real servers loses no call.

#[path = "../outages/server.rs"]
mod server;

use std::{cell::Cell, fmt::Debug};

use axum::{body::Body, extract::Request};
use futures_util::future::{join, join_all};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use testbed::{
    grpc::{EchoClient, channel, note},
    ms,
};
use tokio::time::sleep;
use tower::{Layer, ServiceExt};
use tower_seawall::{Grpc, Policy, Replicas, balance::Connect};

use self::server::Server;

fn fleet() -> ([Server; 3], Policy) {
    let servers = [(); 3].map(|()| Server::new());
    let replicas = Replicas::list(servers.iter().map(|server| server.port.url()));
    (servers, Policy::new("orders").replicas(replicas))
}

/// Restarts each server in turn while eight callers `call`, and gives their errors.
async fn roll<T, E: Debug>(
    servers: &[Server; 3],
    call: impl AsyncFn(u32) -> Result<T, E>,
) -> Vec<E> {
    let (running, is_over, number) =
        (servers.each_ref().map(Server::start), Cell::new(false), Cell::new(0));
    let restarts = async {
        let mut restarted = Vec::new();
        for (server, running) in servers.iter().zip(running) {
            sleep(ms(150)).await;
            running.stop().await;
            sleep(ms(250)).await;
            restarted.push(server.start());
        }
        is_over.set(true);
        restarted
    };
    let caller = async |_| {
        let mut errors = Vec::new();
        while !is_over.get() {
            errors.extend(call(number.replace(number.get() + 1)).await.err());
        }
        errors
    };
    let (_running, errors) = join(restarts, join_all((0..8).map(caller))).await;
    errors.into_iter().flatten().collect()
}

async fn roll_http(method: &str) -> ([Server; 3], Vec<tower_seawall::Error>) {
    let (servers, policy) = fleet();
    let client = policy.http().unwrap().layer(Client::builder(TokioExecutor::new()).build_http());
    let errors = roll(&servers, async |number| {
        let request = Request::builder().method(method).uri(format!("/orders/{number}"));
        let response = client.clone().oneshot(request.body(Body::empty()).unwrap()).await;
        response.inspect(|response| assert_eq!(response.status(), 200))
    })
    .await;
    (servers, errors)
}

async fn roll_grpc(grpc: Grpc) -> ([Server; 3], Vec<tonic::Status>) {
    let (servers, policy) = fleet();
    let channels = policy.client(grpc).unwrap().layer(Connect::new(|it| Ok(channel(it.name()))));
    let errors = roll(&servers, async |number| {
        let mut request = tonic::Request::new(note("order"));
        request.metadata_mut().insert("number", number.into());
        EchoClient::new(channels.clone()).unary(request).await
    })
    .await;
    (servers, errors)
}

#[tokio::test]
async fn http_reads() {
    let (_, errors) = roll_http("GET").await;
    assert!(errors.is_empty(), "{errors:?}");
}

#[tokio::test]
async fn http_writes() {
    let (servers, errors) = roll_http("POST").await;
    assert!(errors.is_empty(), "{errors:?}");
    servers.iter().for_each(Server::assert_no_call_ran_twice);
}

#[tokio::test]
async fn grpc_reads() {
    let (_, errors) = roll_grpc(Grpc::new().idempotent_if(|_| true)).await;
    assert!(errors.is_empty(), "{errors:?}");
}

#[tokio::test]
async fn grpc_writes() {
    let (servers, errors) = roll_grpc(Grpc::new()).await;
    assert!(errors.is_empty(), "{errors:?}");
    servers.iter().for_each(Server::assert_no_call_ran_twice);
}
