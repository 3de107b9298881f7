//! Request bodies that are sent again.

use std::sync::{Arc, Mutex};

use axum::{body::Body, extract::Request, response::IntoResponse};
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{HeaderMap, Method, StatusCode, Version};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use testbed::{http::Upstream, ms};
use tower::{BoxError, Layer, ServiceExt};
use tower_seawall::{
    Http,
    http::{RepeatableBody, RequestBody},
};

use crate::clients::{Layers, text, trickle, with_both_clients};

const KIB: usize = 1024;

/// Reads each body whole and keeps it. Its first two answers are 503.
async fn recorder() -> (Upstream, Arc<Mutex<Vec<(HeaderMap, String)>>>) {
    let received = Arc::new(Mutex::new(Vec::new()));
    let record = received.clone();
    let upstream = Upstream::start(move |hit, request: Request| {
        let record = record.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = text(body).await.unwrap();
            record.lock().unwrap().push((head.headers, body));
            if hit <= 2 { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }
        }
    });
    (upstream.await, received)
}

async fn whole(chunks: usize, size: usize) -> String {
    let bytes: Vec<_> = trickle(chunks, size, ms(0)).try_collect().await.unwrap();
    String::from_utf8(bytes.concat()).unwrap()
}

with_both_clients! {
    async fn stream_up_to_the_cap_is_replayed_and_a_longer_one_goes_once_whole(client) {
        for (chunks, attempts, status) in [(64, 3, 200), (65, 1, 503), (1024, 1, 503)] {
            let (upstream, received) = recorder().await;
            let stack = client.behind(&Layers::new(Http::new().replay_limit(64 * KIB)));
            let body = reqwest::Body::wrap_stream(trickle(chunks, KIB, ms(0)));
            assert_eq!(stack.send(Method::PUT, &upstream.url("/"), body).await.unwrap().status(), status);
            let expected = whole(chunks, KIB).await;
            let intact: Vec<_> = received.lock().unwrap().iter().map(|(_, body)| *body == expected).collect();
            assert_eq!(intact, vec![true; attempts]);
        }
    }

    async fn retry_takes_over_an_upload_that_is_still_under_way(client) {
        let upstream = Upstream::start(|hit, request: Request| async move {
            let mut body = request.into_body();
            if hit > 1 {
                return text(body).await.unwrap().into_response();
            }
            body.frame().await;
            tokio::spawn(body.collect());
            StatusCode::SERVICE_UNAVAILABLE.into_response()
        })
        .await;
        // The stream passes the cap only after the retry has begun.
        let layers = Layers { version: Version::HTTP_2, ..Layers::new(Http::new().replay_limit(30 * KIB)) };
        let body = reqwest::Body::wrap_stream(trickle(40, KIB, ms(20)));
        let response = client.behind(&layers).send(Method::PUT, &upstream.url("/"), body).await.unwrap();
        assert!(text(response.into_body()).await.unwrap() == whole(40, KIB).await);
    }

    async fn every_attempt_has_the_same_headers_and_length(client) {
        let (upstream, received) = recorder().await;
        let request = Request::put(upstream.url("/")).header("x-trace", "7").body("hello".into()).unwrap();
        client.behind(&Layers::default()).call(request).await.unwrap();
        let received = received.lock().unwrap();
        assert_eq!(*received, vec![received[0].clone(); 3]);
        assert_eq!((&received[0].0["content-length"], &received[0].0["x-trace"]), (&5.into(), &7.into()));
    }
}

#[tokio::test]
async fn body_in_memory_is_retried_whatever_its_size() {
    let (upstream, received) = recorder().await;
    let stack = crate::clients::Client::Reqwest.behind(&Layers::default());
    stack.send(Method::PUT, &upstream.url("/"), "x".repeat(1024 * KIB)).await.unwrap();
    assert_eq!(received.lock().unwrap().len(), 3);
}

async fn assert_replayed<B>(body: B)
where
    B: RepeatableBody + http_body::Body<Data: Send, Error: Into<BoxError>> + Send + Unpin + 'static,
{
    let (upstream, received) = recorder().await;
    let client = Layers::default().retry.layer(Client::builder(TokioExecutor::new()).build_http());
    client.oneshot(Request::put(upstream.url("/")).body(body).unwrap()).await.unwrap();
    let bodies: Vec<_> = received.lock().unwrap().iter().map(|(_, body)| body.clone()).collect();
    assert_eq!(bodies, ["hello"; 3]);
}

#[tokio::test]
async fn common_body_types_are_taken_as_they_are_and_any_other_in_the_wrapper() {
    let full = || Full::<Bytes>::from("hello");
    assert_replayed(full()).await;
    assert_replayed(String::from("hello")).await;
    assert_replayed(Body::from("hello")).await;
    assert_replayed(full().map_err(BoxError::from).boxed()).await;
    assert_replayed(full().map_err(BoxError::from).boxed_unsync()).await;
    assert_replayed(RequestBody::new(Limited::new(full(), 9))).await;
}

#[tokio::test]
async fn trailers_are_replayed() {
    let trailers = HeaderMap::from_iter([("checksum".parse().unwrap(), 7.into())]);
    let mut first = RequestBody::new(
        Full::<Bytes>::from("hello").with_trailers(std::future::ready(Some(Ok(trailers.clone())))),
    );
    let spare = first.keep(KIB).unwrap();
    first.collect().await.unwrap();
    let second = RequestBody::repeat(&spare).unwrap().collect().await.unwrap();
    assert_eq!(second.trailers(), Some(&trailers));
    assert_eq!(second.to_bytes(), "hello");
}
