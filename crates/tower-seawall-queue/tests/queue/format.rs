//! Every version must open `samples/format-1.db`. A new format gets a new sample beside it.

use std::{fs, io};

use axum::body::{Body, to_bytes};
use http::header::AUTHORIZATION;
use serde::{Deserialize, Serialize};
use testbed::{Script, Step};
use tokio::sync::mpsc;
use tower::service_fn;
use tower_seawall::Http;
use tower_seawall_queue::{
    Queue, QueueLayer,
    http::{Credentials, HttpCodec},
};

use crate::{
    sqlite::tamper,
    support::{Site, fill, hasty, start},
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
    tamper(&site, "UPDATE Jobs SET job = x'0200'").await;

    let worker = start!(hasty(&QueueLayer::on_error(&queue)), Script::new([Step::OK]), u32);
    assert_eq!(
        worker.drain(&queue).await[0].error,
        "cannot decode: the record has format 2, and this version reads format 1"
    );
}
