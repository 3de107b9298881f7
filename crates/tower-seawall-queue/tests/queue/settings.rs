//! A wrong setting is named.

use std::time::Duration;

use testbed::{ms, secs};
use tower_seawall::retry::Backoff;
use tower_seawall_queue::{Queue, QueueError, QueueLayer, Worker};

use crate::support::Site;

#[tokio::test]
async fn a_queue_with_a_wrong_setting_creates_no_file() {
    let site = Site::new();
    for (field, builder) in [
        ("queue.name", Queue::builder("")),
        ("queue.name", Queue::builder("a\0b")),
        ("queue.capacity", Queue::builder("crm").capacity(0)),
        ("queue.max_size", Queue::builder("crm").max_size(usize::MAX)),
        ("queue.timeout", Queue::builder("crm").timeout(Duration::ZERO)),
    ] {
        let error = builder.sqlite(site.file()).await.unwrap_err();
        assert!(matches!(&error, QueueError::Setting(wrong) if wrong.field() == field), "{error}");
    }
    assert!(!site.file().exists());
}

#[tokio::test]
async fn a_worker_names_its_wrong_setting() {
    let site = Site::new();
    let layer = QueueLayer::on_error(&site.sqlite().await);
    let worker = || Worker::builder(&layer);
    for (field, builder) in [
        ("worker.max_attempts", worker().max_attempts(0)),
        ("worker.concurrency", worker().concurrency(0)),
        ("worker.rate", worker().rate(0)),
        ("worker.max_response", worker().max_response(0)),
        ("worker.ramp", worker().ramp(Duration::MAX)),
        ("worker.timeout", worker().timeout(Duration::ZERO)),
        ("worker.lease", worker().lease(ms(999))),
        ("worker.grace", worker().grace(Duration::MAX)),
        ("retry.backoff.factor", worker().backoff(Backoff::exponential(secs(1)).factor(0.5))),
    ] {
        assert_eq!(builder.build().unwrap_err().field(), field);
    }
}
