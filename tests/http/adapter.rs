//! The layers behind reqwest-middleware.

use axum::{Json, extract::Request, response::IntoResponse};
use http::StatusCode;
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware, Error};
use serde_json::{Value, json};
use testbed::http::{Upstream, closed_port};
use tower::{Layer, ServiceExt};
use tower_seawall::{
    ErrorKind, KnownClientLayer,
    http::{Idempotent, ReqwestMiddleware},
};

use crate::clients::{Layers, text};

fn client(layers: &Layers) -> ClientWithMiddleware {
    let four = (&layers.retry, &layers.breaker, &layers.bulkhead, &layers.timeout);
    ClientBuilder::new(reqwest::Client::builder().no_proxy().build().unwrap())
        .with(ReqwestMiddleware::new(four))
        .build()
}

#[tokio::test]
async fn builder_style_calls_are_retried_under_spawn() {
    let upstream = Upstream::start(|hit, request: Request| async move {
        let sent: Value = serde_json::from_str(&text(request.into_body()).await.unwrap()).unwrap();
        if hit < 3 {
            StatusCode::SERVICE_UNAVAILABLE.into_response()
        } else {
            Json(sent).into_response()
        }
    })
    .await;
    let call = client(&Layers::default()).get(upstream.url("/")).json(&json!({"id": 7})).send();
    assert_eq!(
        tokio::spawn(call).await.unwrap().unwrap().json::<Value>().await.unwrap(),
        json!({"id": 7})
    );
}

#[tokio::test]
async fn post_is_retried_only_with_the_extension() {
    let (upstream, client) = (Upstream::statuses(&[503]).await, client(&Layers::default()));
    client.post(upstream.url("/")).send().await.unwrap();
    assert_eq!(upstream.hits(), 1);
    client.post(upstream.url("/")).with_extension(Idempotent(true)).send().await.unwrap();
    assert_eq!(upstream.hits(), 4);
}

#[tokio::test]
async fn reqwests_errors_and_ours_stay_recognisable() {
    let (layers, url) = (Layers::default(), closed_port());
    assert!(client(&layers).get(&url).send().await.unwrap_err().is_connect());

    layers.breaker.force_open();
    let Err(Error::Middleware(error)) = client(&layers).get(&url).send().await else {
        panic!("not refused")
    };
    assert_eq!(
        error.downcast_ref::<tower_seawall::Error>().unwrap().kind(),
        ErrorKind::CircuitOpen
    );

    let request = reqwest::Request::new(http::Method::GET, url.parse().unwrap());
    let outer = Layers::default().retry.layer(client(&layers));
    assert_eq!(outer.oneshot(request).await.unwrap_err().kind(), ErrorKind::CircuitOpen);
}

#[tokio::test]
async fn post_to_a_closed_port_is_retried_once_the_rest_of_the_chain_is_declared_a_client() {
    let layers = Layers::new(tower_seawall::Http::new().redirects_off());
    client(&layers).post(closed_port()).send().await.unwrap_err();
    assert_eq!(layers.failures(), 1);

    let declared = ReqwestMiddleware::new((&layers.retry, &layers.breaker, KnownClientLayer));
    let client = ClientBuilder::new(reqwest::Client::builder().no_proxy().build().unwrap());
    client.with(declared).build().post(closed_port()).send().await.unwrap_err();
    assert_eq!(layers.failures(), 1 + 3);
}
