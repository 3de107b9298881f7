//! Looking into a queue, and changing what it holds.

use futures_util::future::join_all;
use testbed::{Script, Step, eventually, ms, secs};
use tower_seawall_queue::{Change, Filter, Queue, QueueError, QueueLayer, State};

use crate::{
    database::Database,
    support::{Recorder, Site, client, deferred, fill, hasty, send, start},
};

#[tokio::test]
async fn pages_cover_every_match_once() {
    let site = Site::new();
    let queue = site.open().await;
    let mut ids = join_all((0..30).map(|_| fill(&queue, 10))).await.concat();
    ids.sort();

    let (mut listed, filter) = (Vec::new(), Filter::waiting());
    while let page @ [_, ..] = &*queue.list(&filter, listed.last().copied(), 140).await.unwrap() {
        assert!(page.len() <= 140);
        listed.extend(page.iter().map(|entry| entry.id));
    }
    assert_eq!(listed, ids);
    for none in [Filter::dead(), Filter::all().older_than(secs(3600)), Filter::all().status(200)] {
        assert!(queue.list(&none, None, 9).await.unwrap().is_empty());
    }
    assert_eq!(queue.change(Change::Discard, &filter).await.unwrap().changed.len(), 300);
    assert_eq!(queue.stats().await.unwrap().depth, 0);
}

#[tokio::test]
async fn a_change_is_made_to_what_matches_and_a_dry_run_to_nothing() {
    let site = Site::new();
    let (queue, server) = (site.open().await, Recorder::start(&[503, 503, 503, 404, 500]).await);
    let (layer, mut ids) = (QueueLayer::http(&queue), Vec::new());
    for path in ["/ada", "/bob", "/100%25"] {
        ids.push(deferred(send(&layer, server.put(path)).await));
    }
    start!(hasty(&layer).concurrency(1), client(), reqwest::Request).drain(&queue).await;

    let broken = Filter::dead().status(500);
    assert_eq!(queue.dry_run(Change::Discard, &broken).await.unwrap().changed, ids[1..]);
    assert_eq!(queue.stats().await.unwrap().dead, 3);
    assert_eq!(
        queue.change(Change::Discard, &broken.contains("%")).await.unwrap().changed,
        [ids[2]]
    );
    let missing = Filter::dead().contains("Not Found");
    assert_eq!(queue.change(Change::Retry, &missing).await.unwrap().changed, [ids[0]]);
    let stats = queue.stats().await.unwrap();
    assert_eq!((stats.depth, stats.dead), (1, 1));
}

#[tokio::test]
async fn discarding_a_waiting_request_frees_the_next_with_its_key() {
    let site = Site::new();
    let (queue, server) = (site.open().await, Recorder::start(&[503]).await);
    let layer = QueueLayer::http(&queue);
    let first = deferred(send(&layer, server.put("/ada")).await);
    let second = deferred(send(&layer, server.put("/ada")).await);

    queue.change(Change::Discard, &Filter::all().id(first)).await.unwrap();
    assert_eq!(queue.get(second).await.unwrap().unwrap().state, State::Waiting);
}

#[tokio::test]
async fn a_request_that_is_being_sent_is_left_alone() {
    let site = Site::new();
    let (queue, script) = (site.open().await, Script::new([Step::HANG]));
    let ids = fill(&queue, 1).await;
    let worker = start!(hasty(&QueueLayer::on_error(&queue)).grace(ms(0)), script, u32);
    eventually(|| script.calls() == 1).await;

    for change in [Change::Discard, Change::ForceRetry] {
        assert_eq!(queue.change(change, &Filter::all()).await.unwrap().skipped, ids);
    }
    assert_eq!(queue.stats().await.unwrap().sending, 1);
    worker.stop().await;
}

#[tokio::test]
async fn a_mistyped_name_lists_the_queues_and_creates_nothing() {
    let database = Database::new().await;
    let tables =
        database.pick("SELECT name FROM sqlite_schema", "SELECT nspname::text FROM pg_namespace");
    let before = database.run(tables).await;
    let find = || async { database.open(Queue::builder("cmr").existing()).await.unwrap_err() };
    assert!(find().await.to_string().ends_with("has no queues"));
    assert_eq!(database.run(tables).await, before);

    for name in ["crm", "billing"] {
        database.open(Queue::builder(name)).await.unwrap();
    }
    for _ in 0..2 {
        let QueueError::NotFound { queues, .. } = find().await else { panic!("another error") };
        assert_eq!(queues, ["billing", "crm"]);
    }
}
