//! Credentials that stop working cost no request.

use std::sync::{
    Arc,
    atomic::{AtomicU16, Ordering::SeqCst},
};

use http::{StatusCode, header::AUTHORIZATION};
use testbed::{eventually, http::Upstream, secs};
use tokio::time::Instant;
use tower_seawall::Http;
use tower_seawall_queue::{
    Key, QueueLayer,
    http::{Credentials, HttpCodec},
};

use crate::support::{Recorder, Site, client, deferred, hasty, send, start, until};

/// Answers with whatever status is set, but accepts Bob's token unless that is 503.
async fn settable() -> (Upstream, Arc<AtomicU16>) {
    let status = Arc::new(AtomicU16::new(503));
    let set = status.clone();
    let upstream = Upstream::start(move |_, request| {
        let is_bob = request.headers().get(AUTHORIZATION).is_some_and(|token| token == "bob");
        let status = Some(set.load(SeqCst)).filter(|status| *status == 503 || !is_bob);
        async move { StatusCode::from_u16(status.unwrap_or(200)).unwrap() }
    });
    (upstream.await, status)
}

#[tokio::test]
async fn an_expired_token_pauses_the_worker_and_the_backlog_survives() {
    let expire = async |refusal, max_attempts, dead| {
        let site = Site::new();
        let (queue, (upstream, status)) = (site.open().await, settable().await);
        let layer = QueueLayer::http(&queue);
        for _ in 0..20 {
            deferred(send(&layer, client().get(upstream.url("/"))).await);
        }
        status.store(refusal, SeqCst);
        let (began, worker) = (Instant::now(), hasty(&layer).max_attempts(max_attempts));
        let worker = start!(worker.concurrency(1), client(), reqwest::Request);
        eventually(|| upstream.hits() >= 20 + dead + 2).await;
        assert!(began.elapsed() >= secs(1), "it did not pause");

        status.store(200, SeqCst);
        assert_eq!(worker.drain(&queue).await.len(), dead);
    };
    // A 403 may be about its own request, so the first few are dead letters.
    tokio::join!(expire(401, 1, 0), expire(403, 25, 3));
}

#[tokio::test]
async fn one_callers_revoked_token_holds_up_no_other_caller() {
    let site = Site::new();
    let (queue, (upstream, status)) = (site.open().await, settable().await);
    let codec = HttpCodec::new(Http::new()).credentials(
        |request| Some(request.path()[1..].to_owned()),
        |caller| async move { Ok(Credentials::new().header(AUTHORIZATION, caller.parse()?)) },
    );
    let layer = QueueLayer::new(&queue, codec);
    for path in ["/ada"; 30].into_iter().chain(["/bob"; 5]) {
        deferred(send(&layer, client().get(upstream.url(path)).bearer_auth("t")).await);
    }
    status.store(401, SeqCst);

    let worker = start!(hasty(&layer).max_attempts(1).concurrency(1), client(), reqwest::Request);
    until(&queue, |stats| stats.depth <= 30).await;
    worker.stop().await;
    let stats = queue.stats().await.unwrap();
    assert_eq!((stats.depth, stats.dead), (30, 0));
    assert!(upstream.hits() < 35 + 5 + 10, "Ada's token was tried for each request");
}

#[tokio::test]
async fn a_stored_token_cannot_be_renewed_so_its_request_ends_as_a_dead_letter() {
    let site = Site::new();
    let queue = site.open_with(|queue| queue.key(Key::new([1; 32]))).await;
    let (layer, server) = (QueueLayer::http(&queue), Recorder::start(&[503, 401]).await);
    deferred(send(&layer, server.put("/").bearer_auth("expired")).await);
    let worker = start!(hasty(&layer).max_attempts(2), client(), reqwest::Request);
    assert_eq!(worker.drain(&queue).await[0].attempts, 2);
}
