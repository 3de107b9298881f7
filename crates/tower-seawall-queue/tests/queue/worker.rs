//! What a worker does with the stored requests.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::join_all;
use http::StatusCode;
use testbed::{Script, Step, eventually, http::Upstream, ms, secs};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};
use tower::{Layer, ServiceExt, service_fn};
use tower_seawall::{
    CircuitBreakerLayer, Error, Http, OnError, context,
    retry::{Backoff, Jitter},
};
use tower_seawall_queue::{
    Change, Filter, QueueLayer, SerdeCodec,
    http::{HttpCodec, StoredRequest},
};

use crate::support::{Recorder, Running, Site, call, client, deferred, fill, hasty, start, until};

#[tokio::test]
async fn an_open_breaker_pauses_the_worker_and_costs_no_attempt() {
    let site = Site::new();
    let queue = site.open().await;
    fill(&queue, 30).await;
    let script = Script::new([Step::FAIL]);
    let breaker = CircuitBreakerLayer::builder(OnError::new(), "crm").cooldown(secs(1));
    let protected = breaker.build().unwrap().layer(script.clone());
    while !protected.clone().oneshot(0).await.unwrap_err().is_rejection() {
        sleep(ms(10)).await;
    }
    script.set([Step::OK]);
    let (before, rejections) = (script.calls(), Arc::new(Mutex::new(Vec::new())));
    let seen = rejections.clone();
    let watched = ServiceExt::<u32>::map_err(protected, move |error: Error| {
        seen.lock().unwrap().push(error.retry_after());
        error
    });

    let worker = hasty(&QueueLayer::on_error(&queue)).max_attempts(1).concurrency(1);
    assert!(start!(worker, watched, u32).drain(&queue).await.is_empty());
    assert_eq!(script.calls() - before, 30);
    assert_eq!(rejections.lock().unwrap().len(), 1, "it waits out the first rejection");
}

#[tokio::test]
async fn a_backlog_drains_no_faster_than_the_rate() {
    let site = Site::new();
    let queue = site.open().await;
    fill(&queue, 60).await;
    let script = Script::new([Step::OK]);
    start!(hasty(&QueueLayer::on_error(&queue)).rate(50), script, u32).drain(&queue).await;

    assert_eq!(script.calls(), 60);
    for (earlier, time) in script.call_times().into_iter().enumerate() {
        assert!(time >= ms(20) * earlier as u32, "call {earlier} came at {time:?}");
    }
}

#[tokio::test]
async fn a_retry_waits_for_the_backoff_and_for_the_hint() {
    let site = Site::new();
    let queue = site.open().await;
    let times = Arc::new(Mutex::new(Vec::new()));
    let seen = times.clone();
    let upstream = Upstream::start(move |hit, _| {
        seen.lock().unwrap().push(Instant::now());
        let (status, hint) = [(429, "1"), (429, "2"), (503, "0"), (200, "0")][hit - 1];
        async move { (StatusCode::from_u16(status).unwrap(), [("retry-after", hint)]) }
    })
    .await;
    let layer = QueueLayer::http(&queue);
    deferred(call(&layer, &client(), client().get(upstream.url("/")).build().unwrap()).await);
    let worker = hasty(&layer).backoff(Backoff::constant(ms(700)).jitter(Jitter::None));
    start!(worker, client(), reqwest::Request).drain(&queue).await;

    let waits: Vec<_> = times.lock().unwrap().windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(waits[0] >= secs(1) && waits[1] >= secs(2) && waits[2] >= ms(700), "{waits:?}");
}

#[tokio::test]
async fn a_request_out_of_attempts_is_a_dead_letter_until_it_is_queued_again() {
    let site = Site::new();
    let queue = site.open().await;
    let (id, layer) = (fill(&queue, 1).await[0], QueueLayer::on_error(&queue));
    assert!(!queue.requeue(id).await.unwrap() && !queue.discard(id).await.unwrap());

    let script = Script::new([Step::FAIL; 5].into_iter().chain([Step::OK]));
    let dead = start!(hasty(&layer).max_attempts(3), script, u32).drain(&queue).await;
    assert_eq!((dead[0].id, dead[0].attempts, dead[0].request::<u32>().unwrap()), (id, 3, 0));
    assert_eq!(dead[0].error, "the service failed: call 3 failed");

    assert!(queue.requeue(id).await.unwrap());
    assert!(start!(hasty(&layer).max_attempts(3), script, u32).drain(&queue).await.is_empty());
    assert_eq!(script.calls(), 6);
}

#[tokio::test]
async fn dead_letters_come_in_pages_and_can_be_discarded() {
    let site = Site::new();
    let queue = site.open().await;
    let mut ids = fill(&queue, 5).await;
    ids.sort();
    let permanent = QueueLayer::new(&queue, SerdeCodec::new(OnError::new().when(|_| false)));
    start!(hasty(&permanent), Script::new([Step::FAIL]), u32).drain(&queue).await;

    assert!(queue.discard(ids[2]).await.unwrap());
    let page = queue.dead_letters(Some(ids[0]), 2).await.unwrap();
    let page: Vec<_> = page.iter().map(|letter| (letter.id, letter.attempts)).collect();
    assert_eq!(page, [(ids[1], 1), (ids[3], 1)]);
    assert_eq!(queue.stats().await.unwrap().dead, 4);
}

#[tokio::test]
async fn a_refusal_is_a_dead_letter_unless_its_status_is_accepted() {
    let site = Site::new();
    let (queue, server) = (site.open().await, Recorder::start(&[503, 404]).await);
    let layer = QueueLayer::http(&queue);
    let id = deferred(call(&layer, &client(), server.put("/ada").build().unwrap()).await);

    let dead = start!(hasty(&layer), client(), reqwest::Request).drain(&queue).await;
    assert_eq!(dead[0].error, "the response was 404 Not Found");
    assert_eq!(dead[0].request::<StoredRequest>().unwrap().url, server.upstream.url("/ada"));

    queue.requeue(id).await.unwrap();
    let lenient =
        QueueLayer::new(&queue, HttpCodec::new(Http::new()).accept([StatusCode::NOT_FOUND]));
    assert!(start!(hasty(&lenient), client(), reqwest::Request).drain(&queue).await.is_empty());
}

#[tokio::test]
async fn a_request_that_cannot_be_decoded_is_a_dead_letter_and_blocks_no_other() {
    let site = Site::new();
    let queue = site.open().await;
    let (layer, script) = (QueueLayer::on_error(&queue), Script::new([Step::FAIL, Step::OK]));
    let id = deferred(call(&layer, &script, "not a number".to_owned()).await);
    fill(&queue, 3).await;

    let dead = start!(hasty(&layer), script, u32).drain(&queue).await;
    assert_eq!((dead.len(), dead[0].id, script.calls()), (1, id, 4));
    assert!(dead[0].error.starts_with("cannot decode: invalid type"), "{}", dead[0].error);
}

#[tokio::test]
async fn a_panic_or_a_hang_does_not_stop_the_worker() {
    let site = Site::new();
    let queue = site.open().await;
    fill(&queue, 2).await;
    let script = Script::new([Step::PANIC, Step::HANG, Step::OK]);
    let worker = hasty(&QueueLayer::on_error(&queue)).concurrency(1).timeout(ms(100));

    let dead = start!(worker, script, u32).drain(&queue).await;
    assert_eq!((dead.len(), &*dead[0].error, script.calls()), (1, "the attempt panicked", 3));
}

#[tokio::test]
async fn a_worker_inherits_no_deadline() {
    let site = Site::new();
    let queue = site.open().await;
    context::with_deadline(secs(60), fill(&queue, 1)).await;
    let service = service_fn(|_: u32| async {
        context::deadline().map_or(Ok(()), |_| Err(io::Error::other("it has a deadline")))
    });
    let worker = hasty(&QueueLayer::on_error(&queue)).max_attempts(1).build().unwrap();
    let running = Running::new(|stop| context::with_deadline(secs(60), worker.run(service, stop)));
    assert!(running.drain(&queue).await.is_empty());
}

#[tokio::test]
async fn a_shutdown_finishes_what_is_under_way_and_starts_no_more() {
    let site = Site::new();
    let queue = site.open().await;
    fill(&queue, 10).await;
    let (gate, started) = (Arc::new(Semaphore::new(0)), Arc::new(Mutex::new(0)));
    let service = service_fn({
        let (gate, started) = (gate.clone(), started.clone());
        move |_: u32| {
            *started.lock().unwrap() += 1;
            let gate = gate.clone();
            async move { gate.acquire().await.map(drop) }
        }
    });
    let worker = hasty(&QueueLayer::on_error(&queue)).concurrency(4).build().unwrap();
    let shutdown = async {
        eventually(|| *started.lock().unwrap() == 4).await;
        gate.add_permits(10);
    };
    worker.run(service, shutdown).await.unwrap();
    assert_eq!(*started.lock().unwrap(), 4);
    assert_eq!(queue.stats().await.unwrap().depth, 6);
}

#[tokio::test]
async fn the_stop_future_may_use_the_queue() {
    let site = Site::new();
    let queue = site.open().await;
    let ids = join_all((0..25).map(|_| fill(&queue, 20))).await;
    let script = Script::new([Step::OK]);
    let is_empty = async {
        while queue.stats().await.unwrap().depth > 0 {
            // A write, which takes the connection that the worker needs.
            queue.change(Change::Retry, &Filter::waiting().id(ids[0][0])).await.unwrap();
        }
    };
    let worker = hasty(&QueueLayer::on_error(&queue)).build().unwrap();
    worker.run::<u32, _>(script.clone(), is_empty).await.unwrap();
    assert_eq!(script.calls(), 500);
}

#[tokio::test]
async fn what_outlasts_the_grace_goes_back_at_once_with_its_attempts() {
    let site = Site::new();
    let queue = site.open().await;
    fill(&queue, 1).await;
    let (layer, script) = (QueueLayer::on_error(&queue), Script::new([Step::HANG, Step::FAIL]));
    let worker = || hasty(&layer).grace(Duration::ZERO).lease(secs(3600)).max_attempts(1);
    let first = start!(worker(), script, u32);
    eventually(|| script.calls() == 1).await;
    first.stop().await;

    assert_eq!(start!(worker(), script, u32).drain(&queue).await[0].attempts, 1);
}

#[tokio::test]
async fn an_attempt_that_outlasts_the_lease_is_not_taken_over() {
    let site = Site::new();
    let queue = site.open().await;
    fill(&queue, 1).await;
    let script = Script::new([Step::OK.after(secs(6))]);
    let worker = || hasty(&QueueLayer::on_error(&queue)).lease(secs(3)).concurrency(1);
    let _workers = [start!(worker(), script, u32), start!(worker(), script, u32)];

    until(&queue, |stats| stats.depth == 0).await;
    assert_eq!(script.calls(), 1);
}

#[tokio::test]
async fn a_request_that_keeps_killing_its_worker_ends_as_a_dead_letter() {
    let site = Site::new();
    let queue = site.open().await;
    fill(&queue, 1).await;
    let script = Script::new([Step::HANG]);
    let worker = || hasty(&QueueLayer::on_error(&queue)).lease(secs(1)).max_attempts(1);
    for calls in 1..=2 {
        let run = worker().build().unwrap().run::<u32, _>(script.clone(), sleep(secs(60)));
        tokio::select! {
            ended = run => panic!("the worker ended with {ended:?}"),
            () = eventually(|| script.calls() == calls) => {}
        }
    }
    let dead = start!(worker(), script, u32).drain(&queue).await;
    assert!(dead[0].error.starts_with("its worker stopped"), "{}", dead[0].error);
}
