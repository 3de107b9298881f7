//! Sends 1,000 requests through an outage. Those that fail are stored, and a worker delivers them.
//!
//!     cargo run --example batch

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
};

use anyhow::ensure;
use http::StatusCode;
use indicatif::{ProgressBar, ProgressStyle};
use testbed::{http::Upstream, ms, secs};
use tokio::time::{Instant, interval, sleep};
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_seawall::{CircuitBreakerLayer, Http, TimeoutLayer};
use tower_seawall_queue::{Delivery, Queue, QueueLayer, Worker, http::HttpCodec};

const INVOICES: u64 = 1_000;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let style = ProgressStyle::with_template("{bar:40} {pos}/{len} delivered, {msg}")?;
    let bar = ProgressBar::new(INVOICES).with_style(style);
    let billing = billing(bar.clone()).await;

    // Billing honours `Idempotency-Key`, which makes a POST safe to repeat.
    let http = Http::new().honours_idempotency_key();
    let breaker = CircuitBreakerLayer::builder(http.clone(), "billing").build()?;
    let client = reqwest::Client::builder().no_proxy().build()?;
    let protected = ServiceBuilder::new()
        .layer(breaker.clone())
        .layer(TimeoutLayer::http(secs(2)))
        .service(client.clone());

    let folder = tempfile::tempdir()?;
    let queue = Queue::sqlite("billing", folder.path().join("queue.db")).await?;
    let layer = QueueLayer::new(&queue, HttpCodec::new(http));
    let worker = Worker::builder(&layer).rate(200).ramp(secs(2)).build()?;
    let deferring = layer.layer(protected.clone());

    let submit = async {
        let (mut deferred, mut pace) = (0, interval(ms(4)));
        for invoice in 0..INVOICES {
            pace.tick().await;
            let request = client.post(billing.url("/invoices")).json(&invoice).build()?;
            match deferring.clone().oneshot(request).await? {
                Delivery::Answered(response) => drop(response.error_for_status()?),
                Delivery::Deferred(_) => deferred += 1,
            }
            bar.set_message(format!("{deferred} deferred, breaker {:?}", breaker.state()));
        }
        while let left @ 1.. = queue.stats().await?.depth {
            bar.set_message(format!("{left} in the queue, breaker {:?}", breaker.state()));
            sleep(ms(100)).await;
        }
        anyhow::Ok(deferred)
    };
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let working = tokio::spawn(worker.run(protected, stopped));
    let deferred = submit.await?;
    drop(stop);
    working.await??;
    bar.abandon_with_message("the queue is empty");

    let (delivered, dead) = (bar.position(), queue.stats().await?.dead);
    println!("{delivered} of {INVOICES} delivered, {deferred} by way of the queue, {dead} dead");
    ensure!(delivered == INVOICES, "some invoices did not arrive");
    Ok(())
}

/// A dependency that is down from its first second to its fourth. It moves `bar` for each new key.
async fn billing(bar: ProgressBar) -> Upstream {
    let (start, keys) = (Instant::now(), Arc::new(Mutex::new(HashSet::new())));
    Upstream::start(move |_, request| {
        let is_down = (secs(1)..secs(4)).contains(&start.elapsed());
        if !is_down && keys.lock().unwrap().insert(request.headers()["idempotency-key"].clone()) {
            bar.inc(1);
        }
        async move { if is_down { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::CREATED } }
    })
    .await
}
