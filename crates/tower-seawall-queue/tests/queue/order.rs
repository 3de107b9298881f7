//! The caller's last write stands.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex},
};

use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use testbed::{Script, Step, eventually, ms, secs};
use tokio::time::sleep;
use tower::service_fn;
use tower_seawall::{OnError, retry::Backoff};
use tower_seawall_queue::{
    Change, Delivery, Filter, Queue, QueueError, QueueLayer, SerdeCodec, State,
};

use crate::support::{
    Recorder, Site, call, client, deferred, hasty, messages, reason, send, start, until,
};

/// A key, and the number of the write.
type Write = (u8, u32);
type Keyed = SerdeCodec<OnError, tower_seawall::Standard, fn(&Write) -> Option<String>>;

fn keyed(queue: &Queue) -> QueueLayer<Keyed> {
    let key: fn(&Write) -> Option<String> = |write| Some(write.0.to_string());
    QueueLayer::new(queue, SerdeCodec::new(OnError::new()).order_by(key))
}

#[tokio::test]
async fn later_writes_to_a_resource_wait_and_other_requests_do_not() {
    let site = Site::new();
    let (queue, server) = (site.open().await, Recorder::start(&[503, 200]).await);
    let (layer, other) = (QueueLayer::http(&queue), QueueLayer::http(&site.open().await));
    let url = |path| server.upstream.url(path);

    deferred(send(&layer, server.put("/ada").body("old")).await);
    deferred(send(&other, server.put("/ada/?notify=no").body("new")).await);
    deferred(send(&layer, client().patch(url("/%61da")).body("patch")).await);
    deferred(send(&other, client().delete(url("/ada")).body("delete")).await);
    for free in [server.put("/bob"), client().get(url("/ada")), server.post("/ada")] {
        assert!(matches!(send(&layer, free.body("free")).await, Ok(Delivery::Answered(_))));
    }

    assert!(start!(hasty(&layer), client(), reqwest::Request).drain(&queue).await.is_empty());
    assert_eq!(server.bodies(), ["old", "free", "free", "free", "old", "new", "patch", "delete"]);
    assert!(matches!(send(&layer, server.put("/ada")).await, Ok(Delivery::Answered(_))));
}

#[tokio::test]
async fn a_write_that_cannot_be_stored_behind_another_is_not_sent() {
    let site = Site::new();
    let (queue, server) =
        (site.open_with(|it| it.capacity(1)).await, Recorder::start(&[503]).await);
    let layer = QueueLayer::http(&queue);
    deferred(send(&layer, server.put("/ada")).await);

    let error = send(&layer, server.put("/ada")).await.unwrap_err();
    assert!(matches!(reason(&error), QueueError::Full));
    assert!(messages(&error).contains("the call was not sent"), "{error}");
    assert_eq!(server.upstream.hits(), 1);
}

#[tokio::test]
async fn a_call_does_not_pass_an_earlier_one_that_is_still_failing() {
    let site = Site::new();
    let layer = keyed(&site.open().await);
    let script = Script::new([Step::FAIL.after(ms(100)), Step::OK]);
    for outcome in join_all((0..3).map(|number| call(&layer, &script, (0, number)))).await {
        deferred(outcome);
    }
    assert_eq!(script.calls(), 1);
}

#[tokio::test]
async fn a_key_that_waits_for_its_backoff_holds_up_no_other() {
    let site = Site::new();
    let queue = site.open().await;
    let (layer, down) = (keyed(&queue), Script::new([Step::FAIL]));
    for write in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        deferred(call(&layer, &down, write).await);
    }
    let service = service_fn(|(key, _): Write| async move {
        if key == 0 { Err(io::Error::other("down")) } else { Ok(()) }
    });
    let backoff = Backoff::constant(secs(3600)).jitter(tower_seawall::retry::Jitter::None);
    let worker = start!(hasty(&layer).backoff(backoff), service, Write);
    until(&queue, |stats| stats.depth == 2 && stats.sending == 0).await;
    worker.stop().await;

    for entry in queue.list(&Filter::all(), None, 9).await.unwrap() {
        let expected = [(State::Waiting, 1), (State::Blocked, 0)];
        let (_, number): Write = entry.request().unwrap();
        assert_eq!((entry.state, entry.attempts), expected[number as usize]);
    }
}

#[tokio::test]
async fn dead_letters_go_again_in_order_but_never_over_a_later_write() {
    let site = Site::new();
    let queue = site.open().await;
    let server = Recorder::start(&[503, 400, 400, 400, 400, 200, 400, 200]).await;
    let layer = QueueLayer::http(&queue);
    let drain = || start!(hasty(&layer), client(), reqwest::Request).drain(&queue);
    let mut ids = Vec::new();
    for body in ["1", "2", "3"] {
        ids.push(deferred(send(&layer, server.put("/ada").body(body)).await));
    }
    assert_eq!(drain().await.len(), 3);

    assert_eq!(queue.change(Change::Retry, &Filter::dead()).await.unwrap().changed, ids);
    drain().await;
    assert_eq!(server.bodies()[4..], ["1", "2", "3"]);
    assert!(!queue.requeue(ids[0]).await.unwrap(), "a worker has delivered the second");

    assert!(matches!(send(&layer, server.put("/ada").body("4")).await, Ok(Delivery::Answered(_))));
    let retried = queue.change(Change::Retry, &Filter::dead()).await.unwrap();
    assert_eq!((retried.changed, retried.skipped), (vec![], vec![ids[0], ids[2]]));

    queue.change(Change::ForceRetry, &Filter::dead().id(ids[2])).await.unwrap();
    drain().await;
    assert_eq!(server.bodies()[7..], ["4", "3"]);
}

#[tokio::test]
async fn a_dead_letter_is_not_retried_while_a_later_write_is_being_sent() {
    let site = Site::new();
    let queue = site.open().await;
    let (layer, script) = (keyed(&queue), Script::new([Step::FAIL, Step::FAIL, Step::HANG]));
    let first = deferred(call(&layer, &script, (0, 0)).await);
    deferred(call(&layer, &script, (0, 1)).await);
    let worker = start!(hasty(&layer).max_attempts(1).grace(ms(0)), script, Write);
    eventually(|| script.calls() == 3).await;
    assert!(!queue.requeue(first).await.unwrap());

    worker.stop().await;
    assert!(queue.requeue(first).await.unwrap());
    assert_eq!(queue.get(first).await.unwrap().unwrap().state, State::Waiting);
}

#[tokio::test]
async fn each_key_keeps_its_order_through_random_failures_with_many_workers() {
    const KEYS: u8 = 6;
    const WRITES: u32 = 40;
    let site = Site::new();
    let queues = [site.open().await, site.open().await];
    let layers = queues.each_ref().map(keyed);
    let applied = Arc::<Mutex<HashMap<u8, Vec<u32>>>>::default();
    let random = Arc::new(Mutex::new(StdRng::seed_from_u64(1)));
    let draw = move |below: u64| random.lock().unwrap().random_range(0..below);
    let service = service_fn({
        let (applied, draw) = (applied.clone(), draw.clone());
        move |(key, number): Write| {
            let (applied, delay, luck) = (applied.clone(), draw(3), draw(10));
            async move {
                sleep(ms(delay)).await;
                // Some failures come before the effect, and some after it.
                if luck > 1 {
                    applied.lock().unwrap().entry(key).or_default().push(number);
                }
                if luck > 2 { Ok(()) } else { Err(io::Error::other("down")) }
            }
        }
    });
    let workers = layers.each_ref().map(|layer| start!(hasty(layer), service, Write));

    let (layers, service, draw) = (&layers, &service, &draw);
    let write_all = |key| async move {
        for number in 0..WRITES {
            let _ = call(&layers[draw(2) as usize], service, (key, number)).await.unwrap();
            sleep(ms(draw(8))).await;
        }
    };
    join_all((0..KEYS).map(write_all)).await;
    for worker in workers {
        assert!(worker.drain(&queues[0]).await.is_empty());
    }
    for key in 0..KEYS {
        let mut numbers = applied.lock().unwrap().remove(&key).unwrap();
        numbers.dedup();
        assert_eq!(numbers, Vec::from_iter(0..WRITES), "key {key}");
    }
}
