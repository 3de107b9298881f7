//! A queue with a key.

use axum::body::Bytes;
use http::StatusCode;
use testbed::{Logs, Script, Step, eventually, http::Upstream};
use tower_seawall_queue::{Filter, Key, Queue, QueueError, QueueLayer};

use crate::support::{Recorder, Site, call, client, deferred, fill, hasty, send, start};

fn key(byte: u8) -> Key {
    Key::new([byte; 32])
}

#[tokio::test]
async fn credentials_are_stored_and_sent_as_they_were_but_never_shown() {
    let site = Site::new();
    let queue = site.open_with(|queue| queue.key(key(1))).await;
    let (layer, server) = (QueueLayer::http(&queue), Recorder::start(&[503, 200]).await);
    let request = server.put("/ada?sig=hunter2&a=1").header("cookie", "hunter2");
    let id = deferred(send(&layer, request.body(r#"{"pwd": "hunter2"}"#)).await);

    let shown = queue.get(id).await.unwrap().unwrap().request_json().unwrap().to_string();
    assert!(shown.contains("/ada?a=1") && !shown.contains("hunter2"), "{shown}");
    start!(hasty(&layer), client(), reqwest::Request).drain(&queue).await;
    let [first, second]: [http::Request<Bytes>; 2] = server.requests().try_into().unwrap();
    assert_eq!((first.uri(), first.headers()), (second.uri(), second.headers()));
    assert_eq!(first.body(), second.body());
}

#[tokio::test]
async fn neither_a_request_nor_its_failure_is_on_disk_in_the_clear() {
    let site = Site::new();
    let queue = Queue::builder("crm").key(key(1)).sqlite(site.file()).await.unwrap();
    let upstream = Upstream::start(|_, _| async { (StatusCode::BAD_GATEWAY, "Lovelace") }).await;
    let layer = QueueLayer::http(&queue);
    deferred(send(&layer, client().put(upstream.url("/Lovelace")).body("Lovelace")).await);

    let worker = start!(hasty(&layer).max_attempts(1), client(), reqwest::Request);
    assert_eq!(worker.drain(&queue).await[0].response.as_ref().unwrap().body, "Lovelace");
    assert!(
        site.has_on_disk("crm") && !site.has_on_disk("Lovelace") && !site.has_on_disk("Gateway")
    );
}

#[tokio::test]
async fn a_missing_or_wrong_key_is_named_and_harms_nothing() {
    let site = Site::new();
    fill(&site.open_with(|queue| queue.key(key(1))).await, 2).await;

    let missing = site.try_open(|queue| queue.capacity(1)).await.unwrap_err();
    let wrong = site.try_open(|queue| queue.key(key(2))).await.unwrap_err();
    let counted = site.open_with(|queue| queue.existing()).await;
    let unread = counted.list(&Filter::all(), None, 9).await.unwrap_err();
    for (error, cause) in [(missing, "no key"), (wrong, "other keys"), (unread, "no key")] {
        assert!(matches!(&error, QueueError::Key(text) if text.contains(cause)), "{error}");
    }
    assert_eq!(counted.stats().await.unwrap().capacity, 100_000);

    let (queue, up) = (site.open_with(|queue| queue.key(key(1))).await, Script::new([Step::OK]));
    assert!(start!(hasty(&QueueLayer::on_error(&queue)), up, u32).drain(&queue).await.is_empty());
    assert_eq!(up.calls(), 2);
}

#[tokio::test]
async fn a_worker_that_lacks_a_newer_key_leaves_the_request_as_it_is() {
    let (site, logs) = (Site::new(), Logs::capture(tracing::Level::ERROR));
    let older = site.open_with(|queue| queue.key(key(1))).await;
    let newer = site.open_with(|queue| queue.key(key(2)).old_key(key(1))).await;
    let id = fill(&newer, 1).await[0];

    let layer = QueueLayer::on_error(&older);
    let worker = start!(hasty(&layer).max_attempts(1), Script::new([Step::OK]), u32);
    eventually(|| logs.text().contains("only other keys")).await;
    worker.stop().await;
    let entry = newer.get(id).await.unwrap().unwrap();
    assert_eq!((entry.state.is_dead(), entry.attempts, entry.request().unwrap()), (false, 0, 0));
}

#[tokio::test]
async fn after_a_rotation_only_the_new_key_is_needed() {
    let (site, down) = (Site::new(), Script::new([Step::FAIL]));
    let plain = site.open().await;
    deferred(call(&QueueLayer::on_error(&plain), &down, "Lovelace".to_owned()).await);
    let first = site.open_with(|queue| queue.key(key(1))).await;
    deferred(call(&QueueLayer::on_error(&first), &down, "Lovelace".to_owned()).await);
    start!(hasty(&QueueLayer::on_error(&first)).max_attempts(1), down, String).drain(&first).await;

    let both = site.open_with(|queue| queue.key(key(2)).old_key(key(1))).await;
    assert!(site.try_open(|queue| queue.key(key(2))).await.is_err());
    assert_eq!(both.reencrypt().await.unwrap(), 2);

    let second = site.open_with(|queue| queue.key(key(2))).await;
    let filter = Filter::dead().contains("Lovelace");
    let letters = second.list(&filter, None, 9).await.unwrap();
    assert_eq!(letters.iter().filter(|letter| letter.error.ends_with("failed")).count(), 2);
    assert!(site.try_open(|queue| queue.key(key(1))).await.is_err());
    assert!(!site.has_on_disk("Lovelace"));
}
