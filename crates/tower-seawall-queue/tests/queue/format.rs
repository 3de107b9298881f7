//! Every version must open the files in `samples`. A new format gets a new sample beside them.

use std::{fs, io};

use axum::body::{Body, to_bytes};
use http::header::AUTHORIZATION;
use serde::{Deserialize, Serialize};
use testbed::{Script, Step};
use tokio::sync::mpsc;
use tower::service_fn;
use tower_seawall::Http;
use tower_seawall_queue::{
    Filter, Key, Queue, QueueLayer, State,
    http::{Credentials, HttpCodec, StoredRequest},
};

use crate::{
    sqlite::tamper,
    support::{Site, call, deferred, fill, hasty, start},
};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    item: String,
    count: u32,
}

async fn sample(site: &Site, name: &str) -> Queue {
    fs::write(site.file(), include_bytes!("../samples/format-1.db")).unwrap();
    Queue::sqlite(name, site.file()).await.unwrap()
}

#[tokio::test]
async fn the_samples_serde_request_and_dead_letter_are_read() {
    let site = Site::new();
    let queue = sample(&site, "orders").await;
    let (seen, mut orders) = mpsc::unbounded_channel();
    let service = service_fn(move |order: Order| std::future::ready(seen.send(order)));
    let dead = start!(hasty(&QueueLayer::on_error(&queue)), service, Order).drain(&queue).await;

    assert_eq!(orders.try_recv().unwrap(), Order { item: "rope".into(), count: 2 });
    assert_eq!(dead[0].request::<Order>().unwrap(), Order { item: "anchor".into(), count: 1 });
    assert_eq!((dead[0].attempts, &*dead[0].error), (1, "the service failed: call 2 failed"));
}

#[tokio::test]
async fn the_samples_http_request_is_sent() {
    let site = Site::new();
    let queue = sample(&site, "http").await;
    let codec = HttpCodec::new(Http::new()).credentials(
        |_| None,
        |caller| async move {
            Ok(Credentials::new().header(AUTHORIZATION, caller.parse()?).query("key", caller))
        },
    );
    let (seen, mut requests) = mpsc::unbounded_channel();
    let service = service_fn(move |request: http::Request<Body>| {
        seen.send(request).unwrap();
        async { Ok::<_, io::Error>(http::Response::new(Body::empty())) }
    });
    start!(hasty(&QueueLayer::new(&queue, codec)), service, _).drain(&queue).await;

    let (head, body) = requests.try_recv().unwrap().into_parts();
    assert_eq!(head.method, "PUT");
    assert_eq!(head.uri, "https://crm.example/contacts/7?notify=no&key=ada");
    assert_eq!(head.headers[AUTHORIZATION], "ada");
    assert_eq!(head.headers["idempotency-key"], "\"sample\"");
    assert_eq!(to_bytes(body, 100).await.unwrap(), r#"{"name":"Ada"}"#);
}

#[tokio::test]
async fn a_record_of_a_later_format_is_kept_as_a_dead_letter() {
    let site = Site::new();
    let queue = site.sqlite().await;
    fill(&queue, 1).await;
    tamper(&site, "UPDATE seawall_queue_requests SET record = x'0300'").await;

    let worker = start!(hasty(&QueueLayer::on_error(&queue)), Script::new([Step::OK]), u32);
    assert_eq!(
        worker.drain(&queue).await[0].error,
        "cannot decode: the record has format 3, and this version reads formats 1 and 2"
    );
}

#[tokio::test]
async fn the_second_samples_encrypted_requests_keep_their_order_and_their_failure() {
    let site = Site::new();
    fs::write(site.file(), include_bytes!("../samples/format-2.db")).unwrap();
    let queue = Queue::builder("http").key(Key::new([7; 32])).sqlite(site.file()).await.unwrap();

    let entries = queue.list(&Filter::all(), None, 9).await.unwrap();
    let states: Vec<_> = entries.iter().map(|entry| entry.state).collect();
    assert_eq!(states, [State::Overtaken, State::Waiting, State::Blocked]);
    let response = entries[0].response.as_ref().unwrap();
    assert_eq!((response.status, response.request_id.as_deref()), (422, Some("req-1")));
    assert_eq!(entries[2].request::<StoredRequest>().unwrap().body, "third");

    // A new write to the same resource must still find them.
    let layer = QueueLayer::http(&queue);
    let (seen, mut bodies) = mpsc::unbounded_channel();
    let service = service_fn(move |request: http::Request<Body>| {
        seen.send(request.into_body()).unwrap();
        async { Ok::<_, io::Error>(http::Response::new(Body::empty())) }
    });
    let fourth = http::Request::put("https://crm.example/contacts/7").body("fourth".into());
    deferred(call(&layer, &service, fourth.unwrap()).await);
    start!(hasty(&layer), service, _).drain(&queue).await;
    for body in ["second", "third", "fourth"] {
        assert_eq!(to_bytes(bodies.try_recv().unwrap(), 100).await.unwrap(), body);
    }
}

#[tokio::test]
async fn tables_of_a_later_format_are_refused() {
    let site = Site::new();
    site.sqlite().await;
    tamper(&site, "UPDATE seawall_queue_catalog SET format = 3").await;
    let error = Queue::sqlite(&*site.name, site.file()).await.unwrap_err();
    assert!(error.to_string().contains("has format 3"), "{error}");
}
