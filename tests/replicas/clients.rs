//! Real clients and servers, with no TLS.

use std::{convert::Infallible, net::IpAddr};

use axum::{body::Body, extract::Request};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use reqwest::{Method, redirect};
use testbed::{
    grpc::{Echo, EchoClient, channel, note},
    http::{Upstream, closed_port},
};
use tower::{Layer, ServiceExt};
use tower_seawall::{
    BalanceLayer, BulkheadLayer, Http, Policy, Protect, Replicas, RetryLayer, balance::Connect,
    http::ReqwestMiddleware,
};

/// Answers with the URL as it sees it, and the body.
async fn mirror() -> Upstream {
    Upstream::start(async |_, request: Request| {
        let url =
            format!("http://{}{}", request.headers()["host"].to_str().unwrap(), request.uri());
        [url.as_bytes(), b" ", &axum::body::to_bytes(request.into_body(), 99).await.unwrap()]
            .concat()
    })
    .await
}

/// `stock.test` is 127.0.0.1, at the port of `url`.
pub fn by_name(url: &str) -> Replicas {
    Replicas::dns(url.replace("127.0.0.1", "stock.test"))
        .resolver(async |_| Ok::<_, Infallible>(vec![IpAddr::from([127, 0, 0, 1])]))
}

fn reqwest() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy()
}

fn post() -> reqwest::Request {
    let mut request = reqwest::Request::new(Method::POST, "http://stock.test/a?b".parse().unwrap());
    *request.body_mut() = Some("order".into());
    request
}

fn half_dead(live: &str) -> Policy {
    Policy::new("stock").replicas(Replicas::list([closed_port(), live.to_owned()])).seed(1)
}

#[tokio::test]
async fn reqwests_write_moves_on_from_a_refused_connection_only_with_redirects_off() {
    for (http, redirects, expected_losses) in [
        (Http::new().redirects_off(), redirect::Policy::none(), 0..1),
        (Http::new(), redirect::Policy::default(), 1..5),
    ] {
        let live = mirror().await;
        let policy = half_dead(&live.url("")).client(http).unwrap();
        let (client, mut lost) = (policy.layer(reqwest().redirect(redirects).build().unwrap()), 0);
        for _ in 0..20 {
            match client.clone().oneshot(post()).await {
                Ok(response) => assert_eq!(response.text().await.unwrap(), live.url("/a?b order")),
                Err(_) => lost += 1,
            }
        }
        assert!(expected_losses.contains(&lost) && live.hits() == 20 - lost, "{lost}");
        assert!(policy.snapshot()[0].replicas.iter().any(|replica| replica.failures > 0));
    }
}

#[tokio::test]
async fn reqwest_middleware_is_balanced() {
    let live = mirror().await;
    let client = reqwest_middleware::ClientBuilder::new(reqwest().build().unwrap())
        .with(ReqwestMiddleware::new(half_dead(&live.url("")).http().unwrap()))
        .build();
    for _ in 0..10 {
        let response = client.get("http://stock.test/a").send().await.unwrap();
        assert_eq!(response.text().await.unwrap(), live.url("/a "));
    }
}

#[tokio::test]
async fn hypers_write_needs_only_a_path_and_moves_on_from_a_refused_connection() {
    let live = mirror().await;
    let balance =
        BalanceLayer::http("stock", Replicas::list([closed_port(), live.url("")])).unwrap();
    let client = Client::builder(TokioExecutor::new()).build_http();
    let client = (RetryLayer::http(), balance).layer(client);
    for _ in 0..20 {
        let request = Request::post("/a").body(Body::from("order")).unwrap();
        let body = Body::new(client.clone().oneshot(request).await.unwrap().into_body());
        assert_eq!(axum::body::to_bytes(body, 99).await.unwrap(), live.url("/a order"));
    }
    assert_eq!(live.hits(), 20);
}

#[tokio::test]
async fn tonics_write_moves_on_from_a_refused_connection() {
    let echo = Echo::new(|_, _| async { Ok(()) });
    let channels = Connect::new(|replica| Ok(channel(replica.name())));
    let mut client =
        EchoClient::new(half_dead(&echo.serve().await).grpc().unwrap().layer(channels));
    for _ in 0..20 {
        client.unary(note("order")).await.unwrap();
    }
    assert_eq!(echo.hits(), 20);
    assert!(echo.seen("grpc-previous-rpc-attempts").contains(&Some("1".into())));
}

#[tokio::test]
async fn name_stays_in_host_with_a_shared_client_and_with_one_for_each_replica() {
    let live = mirror().await;
    let policy = Policy::new("stock").replicas(by_name(&live.url(""))).http().unwrap();
    let own = || Connect::new(|replica| Ok(reqwest().dns_resolver(replica.resolver()).build()?));
    for response in [
        policy.layer(reqwest().build().unwrap()).oneshot(post()).await,
        policy.layer(own()).oneshot(post()).await,
        policy.layer(own()).oneshot(post()).await,
    ] {
        let expected = live.url("/a?b order").replace("127.0.0.1", "stock.test");
        assert_eq!(response.unwrap().text().await.unwrap(), expected);
    }
}

#[tokio::test]
async fn systems_resolver_finds_localhost() {
    let live = mirror().await;
    let name = live.url("").replace("http://127.0.0.1", "localhost");
    let policy =
        Policy::new("stock").replicas(Replicas::dns(&name)).client(Http::new().redirects_off());
    let response = policy.unwrap().layer(reqwest().build().unwrap()).oneshot(post()).await;
    assert_eq!(response.unwrap().text().await.unwrap(), format!("http://{name}/a?b order"));
}

#[tokio::test]
async fn attempt_that_waits_in_an_inner_queue_still_reaches_its_replica() {
    let live = mirror().await;
    let queue = BulkheadLayer::builder(Http::new(), 1).queue(9, testbed::secs(60)).build().unwrap();
    let own = Connect::new(|replica| Ok(reqwest().dns_resolver(replica.resolver()).build()?));
    let client = (BalanceLayer::http("stock", by_name(&live.url(""))).unwrap(), queue).layer(own);
    let call = async || client.clone().oneshot(post()).await.unwrap().text().await.unwrap();
    tokio::join!(call(), call(), call());
    assert_eq!(live.hits(), 3);
}

#[tokio::test]
async fn call_that_could_not_reach_its_replica_safely_is_refused_with_the_reason() {
    let (live, needs_connect) = (mirror().await, "put `balance::Connect` directly inside");
    let (plain, secure) = (live.url(""), live.url("").replace("http", "https"));
    let policy = |replicas| Policy::new("stock").replicas(replicas);
    let send = async |replicas, url: &str| {
        let client = policy(replicas).http().unwrap().layer(reqwest().build().unwrap());
        client.oneshot(reqwest::Request::new(Method::GET, url.parse().unwrap())).await.unwrap_err()
    };
    assert!(send(by_name(&secure), &secure).await.to_string().contains(needs_connect));
    assert!(send(Replicas::list([&plain]), &secure).await.to_string().contains("is for https"));

    let one_channel = policy(Replicas::list([&plain])).grpc().unwrap().layer(channel(&plain));
    let status = EchoClient::new(one_channel).unary(note("")).await.unwrap_err();
    assert!(status.message().contains(needs_connect), "{status}");

    let closure = policy(Replicas::list([&plain])).on_error().unwrap();
    let error = closure.run(|| async { std::io::Result::Ok(()) }).await.unwrap_err();
    assert!(error.to_string().contains(needs_connect));

    let no_replicas =
        Policy::new("stock").http().unwrap().layer(Connect::new(|_| Ok(reqwest().build()?)));
    assert!(
        no_replicas
            .oneshot(post())
            .await
            .unwrap_err()
            .to_string()
            .contains("no replica was chosen")
    );
    assert_eq!(live.hits(), 0);
}
