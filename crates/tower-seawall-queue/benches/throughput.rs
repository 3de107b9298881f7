//! Fills and drains a SQLite queue at two sizes, and fails if the time for each request grows by
//! more than half.
//!
//!     cargo bench -p tower-seawall-queue --bench throughput
//!
//! Every commit is synced, and 16 requests of 200 bytes are under way at once.

use std::{
    io,
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::{sync::Notify, time::Instant};
use tower::{Layer, ServiceExt, service_fn};
use tower_seawall_queue::{Delivery, Queue, QueueLayer, Worker};

const CONCURRENCY: usize = 16;
const SIZES: [u32; 2] = [100_000, 1_000_000];
const MAX_GROWTH: f64 = 1.5;

#[derive(Serialize, Deserialize)]
struct Request {
    number: u32,
    text: String,
}

async fn store(layer: &QueueLayer, count: u32) {
    let service = layer.layer(service_fn(|_| async { Err::<(), _>(io::Error::other("down")) }));
    let service = &service;
    let defer = |number| async move {
        let delivery = service.clone().oneshot(Request { number, text: "x".repeat(200) }).await;
        assert!(matches!(delivery.unwrap(), Delivery::Deferred(_)));
    };
    stream::iter(0..count).for_each_concurrent(CONCURRENCY, defer).await;
}

async fn drain(layer: &QueueLayer, count: u32) {
    let (sent, all_sent) = (Arc::new(AtomicU32::new(0)), Arc::new(Notify::new()));
    let notify = all_sent.clone();
    let up = service_fn(move |_: Request| {
        if sent.fetch_add(1, SeqCst) + 1 == count {
            notify.notify_one();
        }
        async { Ok::<_, io::Error>(()) }
    });
    let worker =
        Worker::builder(layer).concurrency(CONCURRENCY).rate(u32::MAX).ramp(Duration::ZERO);
    worker.build().unwrap().run(up, all_sent.notified()).await.unwrap();
}

/// The requests stored and drained in a second.
async fn rates(count: u32) -> [f64; 2] {
    // The system's temporary folder may be in memory, where a sync is free.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let queue = Queue::builder("bench").capacity(count).sqlite(folder.path().join("queue.db"));
    let queue = queue.await.unwrap();
    let layer = QueueLayer::on_error(&queue);

    let start = Instant::now();
    store(&layer, count).await;
    let stored = Instant::now();
    drain(&layer, count).await;
    let times = [stored - start, stored.elapsed()];

    let stats = queue.stats().await.unwrap();
    assert_eq!((stats.depth, stats.dead), (0, 0));
    times.map(|time| f64::from(count) / time.as_secs_f64())
}

#[tokio::main]
async fn main() -> ExitCode {
    // `cargo test --all-targets` runs this too, without optimisation.
    if !std::env::args().any(|argument| argument == "--bench") {
        rates(500).await;
        return ExitCode::SUCCESS;
    }
    println!("| Requests | Stored a second | Drained a second |\n|---|---|---|");
    let mut rows = Vec::new();
    for count in SIZES {
        let [stored, drained] = rates(count).await;
        println!("| {count} | {stored:.0} | {drained:.0} |");
        rows.push([stored, drained]);
    }
    let is_linear = (0..2).all(|step| rows[0][step] / rows[1][step] <= MAX_GROWTH);
    if is_linear { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
