//! The ladder around reqwest, hyper, axum and tonic, each on a spawned task.

use axum::{Router, body::Body, extract::Request, routing::get};
use bytes::Bytes;
use http::{Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use testbed::{
    grpc::{Echo, EchoClient, channel, note},
    http::{Upstream, closed_port, serve},
    ms, secs,
};
use tonic::{Code, Status};
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, FallbackLayer, Grpc, Http, RetryLayer, ServerLayer,
    TimeoutLayer,
    fallback::{Degraded, Stale},
    http::ReqwestMiddleware,
};

use crate::{call, client, rung};

async fn echo() -> Upstream {
    Upstream::start(|_, request: Request| async {
        request.into_body().collect().await.unwrap().to_bytes()
    })
    .await
}

fn send_to(upstream: &Upstream) -> impl Fn(reqwest::Request) -> reqwest::Request + Clone + use<> {
    let url = reqwest::Url::parse(&upstream.url("/")).unwrap();
    move |mut request| {
        *request.url_mut() = url.clone();
        request
    }
}

#[tokio::test]
async fn a_503_a_500_and_a_429_start_the_ladder_and_a_404_does_not() {
    let upstream = Upstream::statuses(&[503, 500, 429, 404, 200]).await;
    let fallback = FallbackLayer::builder(Http::new())
        .value("default", |why| Response::new(format!("after {}", why.status().unwrap())));
    let stack = ServiceBuilder::new()
        .layer(fallback.build().unwrap())
        .layer(TimeoutLayer::http(secs(10)))
        .service(client());

    for expected in ["after 503", "after 500", "after 429", "hit 4", "hit 5"] {
        let request = client().get(upstream.url("/")).build().unwrap();
        let response = tokio::spawn(stack.clone().oneshot(request)).await.unwrap().unwrap();
        assert_eq!(rung(response.extensions()), expected.starts_with("after").then_some("default"));
        assert_eq!(response.text().await.unwrap(), expected);
    }
}

#[tokio::test]
async fn if_every_rung_fails_the_primarys_response_arrives_whole() {
    let (primary, replica) = (Upstream::statuses(&[503]).await, Upstream::statuses(&[502]).await);
    let fallback = FallbackLayer::builder(Http::new())
        .service("replica", client().map_request(send_to(&replica)));
    let stack = fallback.build().unwrap().layer(RetryLayer::http().layer(client()));

    let response = call(&stack, client().get(primary.url("/")).build().unwrap()).await.unwrap();
    assert_eq!((response.status().as_u16(), rung(response.extensions())), (503, None));
    assert_eq!((response.text().await.unwrap().as_str(), replica.hits()), ("hit 3", 1));
}

#[tokio::test]
async fn a_post_through_reqwest_goes_to_the_replica_only_if_it_was_never_sent() {
    let (primary, replica) = (Upstream::statuses(&[503]).await, echo().await);
    let breaker = CircuitBreakerLayer::http("crm");
    let fallback = FallbackLayer::builder(Http::new())
        .service("replica", client().map_request(send_to(&replica)));
    let stack = fallback.build().unwrap().layer(breaker.layer(client()));
    let post = || client().post(primary.url("/")).body("order").build().unwrap();

    assert_eq!(call(&stack, post()).await.unwrap().status(), 503);
    assert_eq!(replica.hits(), 0);
    breaker.force_open();
    assert_eq!(call(&stack, post()).await.unwrap().text().await.unwrap(), "order");
}

#[tokio::test]
async fn a_streamed_body_reaches_each_rung_whole_unless_it_is_past_the_limit() {
    let drain = |_, request: Request| async {
        request.into_body().collect().await.unwrap();
        StatusCode::SERVICE_UNAVAILABLE
    };
    let (down, replica) = (Upstream::start(drain).await, echo().await);
    let fallback = FallbackLayer::builder(Http::new().replay_limit(8))
        .service("same", client())
        .service("replica", client().map_request(send_to(&replica)));
    let stack = fallback.build().unwrap().layer(RetryLayer::http().layer(client()));
    let put = |chunks: usize| {
        let stream = futures_util::stream::iter((0..chunks).map(|_| Ok::<_, String>("abc")));
        client().put(down.url("/")).body(reqwest::Body::wrap_stream(stream)).build().unwrap()
    };

    assert_eq!(call(&stack, put(2)).await.unwrap().text().await.unwrap(), "abcabc");
    assert_eq!(call(&stack, put(9)).await.unwrap().status(), 503);
    assert_eq!(replica.hits(), 1);
}

#[tokio::test]
async fn hyper_takes_rungs_with_other_body_types_and_passes_on_a_refused_post() {
    let hyper = Client::builder(TokioExecutor::new()).build_http();
    let replica = echo().await.url("/");
    let replica = ServiceBuilder::new()
        .layer(BulkheadLayer::http(4))
        .map_request(move |mut request: http::Request<Full<Bytes>>| {
            *request.uri_mut() = replica.parse().unwrap();
            request
        })
        .service(hyper.clone());
    let fallback = FallbackLayer::builder(Http::new())
        .stale("stale", Stale::public())
        .function("disk", |_, _| async { Err::<Response<Body>, _>("miss".into()) })
        .when(|why| why.may_have_run())
        .service("replica", replica)
        .value("default", |_| Response::new(String::new()));
    let stack = ServiceBuilder::new()
        .layer(fallback.build().unwrap())
        .layer(CircuitBreakerLayer::http("crm"))
        .layer(TimeoutLayer::http(secs(10)))
        .service(hyper);

    let task = tokio::spawn(async move {
        let request = http::Request::post(closed_port()).body(Full::from("order")).unwrap();
        let response = stack.oneshot(request).await.unwrap();
        assert_eq!(rung(response.extensions()), Some("replica"));
        response.into_body().collect().await.unwrap().to_bytes()
    });
    assert_eq!(task.await.unwrap(), "order");
}

#[tokio::test]
async fn an_axum_route_serves_its_last_good_page_on_any_connection() {
    let breaker = CircuitBreakerLayer::http("pages");
    let fallback = FallbackLayer::builder(Http::new())
        .stale("stale", Stale::public())
        .value("sorry", |_| (Response::builder().status(503)).body(Body::from("sorry")).unwrap());
    let layers = ServiceBuilder::new()
        .layer(ServerLayer::http())
        .layer(fallback.build().unwrap())
        .layer(breaker.clone());
    let url = serve(Router::new().route("/{page}", get(|| async { "tides" })).layer(layers)).await;
    let fetch = |page, host| client().get(format!("{url}/{page}")).header("host", host).send();

    assert_eq!(fetch("a", "one.test").await.unwrap().text().await.unwrap(), "tides");
    breaker.force_open();
    let stale = fetch("a", "one.test").await.unwrap();
    assert!(stale.headers().contains_key("age"));
    assert_eq!(stale.text().await.unwrap(), "tides");

    for (page, host) in [("b", "one.test"), ("a", "two.test")] {
        let sorry = fetch(page, host).await.unwrap();
        assert_eq!(sorry.status(), 503);
        assert_eq!(sorry.text().await.unwrap(), "sorry");
    }
}

#[tokio::test]
async fn nested_routers_that_share_a_layer_keep_their_own_pages() {
    let breaker = CircuitBreakerLayer::http("pages");
    let fallback = FallbackLayer::builder(Http::new()).stale("stale", Stale::public());
    let layers = (ServerLayer::http(), fallback.build().unwrap(), breaker.clone());
    let nested = |page: &'static str| {
        Router::new().route("/today", get(move || async move { page })).layer(layers.clone())
    };
    let url =
        serve(Router::new().nest("/tides", nested("tides")).nest("/winds", nested("winds"))).await;

    for _fresh_then_stale in 0..2 {
        for page in ["tides", "winds"] {
            let response = client().get(format!("{url}/{page}/today")).send().await.unwrap();
            assert_eq!(response.text().await.unwrap(), page);
        }
        breaker.force_open();
    }
}

#[tokio::test]
async fn reqwest_middleware_takes_a_ladder() {
    let upstream = Upstream::statuses(&[200, 503]).await;
    let fallback = FallbackLayer::builder(Http::new()).stale("stale", Stale::public());
    let client = reqwest_middleware::ClientBuilder::new(client())
        .with(ReqwestMiddleware::new(fallback.build().unwrap()))
        .build();
    for expected in [None, Some("stale")] {
        let response = client.get(upstream.url("/")).send().await.unwrap();
        assert_eq!(rung(response.extensions()), expected);
        assert_eq!(response.text().await.unwrap(), "hit 1");
    }
}

#[tokio::test]
async fn tonic_sends_only_an_idempotent_method_to_the_replica_with_the_time_that_is_left() {
    let primary = Echo::new(|_, _| async {
        tokio::time::sleep(ms(20)).await;
        Err(Status::unavailable("down"))
    });
    let replica = Echo::failing(0, Status::ok(""));
    let fallback = FallbackLayer::builder(Grpc::new().idempotent(["/testbed.Echo/Unary"]))
        .service("replica", TimeoutLayer::grpc(secs(10)).layer(channel(&replica.serve().await)));
    let stack = ServiceBuilder::new()
        .layer(fallback.build().unwrap())
        .layer(CircuitBreakerLayer::grpc("echo"))
        .layer(BulkheadLayer::grpc(4))
        .service(channel(&primary.serve().await));

    let task = tokio::spawn(async move {
        let (mut client, mut request) = (EchoClient::new(stack), tonic::Request::new(note("hi")));
        request.set_timeout(secs(30));
        (client.unary(request).await, client.download(note("hi")).await.map(drop))
    });
    let (unary, download) = task.await.unwrap();
    let (_, message, extensions) = unary.unwrap().into_parts();
    let degraded = extensions.get::<Degraded>().unwrap();
    assert_eq!(
        (message, degraded.rung(), degraded.cause().status()),
        (note("hi"), "replica", Some(14))
    );
    assert_eq!((download.unwrap_err().code(), replica.hits()), (Code::Unavailable, 1));

    let advertised = replica.seen("grpc-timeout").remove(0).unwrap();
    assert!(advertised.strip_suffix('u').unwrap().parse::<u64>().unwrap() <= 29_980_000);
}
