//! The experiment in "Exponential Backoff and Jitter", by Marc Brooker on the AWS Architecture Blog.
//! The expected figures come from its simulator, aws-samples/aws-arch-backoff-simulator.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use rand::{SeedableRng, rngs::Xoshiro256PlusPlus};
use rand_distr::{Distribution, Normal};
use rayon::prelude::*;
use tokio::{
    runtime,
    task::JoinSet,
    time::{Instant, sleep},
};
use tower_seawall::{
    OnError, Protect, RetryLayer,
    retry::{Backoff, Jitter},
};

/// Long enough that the timer's rounding to milliseconds does not show.
const UNIT: Duration = Duration::from_secs(1);

struct Row {
    version: u32,
    writes: u32,
    random: Xoshiro256PlusPlus,
}

async fn travel(row: &Mutex<Row>, legs: usize) {
    let leg = Normal::<f64>::new(10.0, 2.0).unwrap().map(f64::abs);
    let units = leg.sample_iter(&mut row.lock().unwrap().random).take(legs).sum();
    sleep(UNIT.mul_f64(units)).await;
}

async fn read_then_write(row: Arc<Mutex<Row>>) -> Result<(), &'static str> {
    travel(&row, 1).await;
    let read = row.lock().unwrap().version;
    travel(&row, 2).await;
    let written = {
        let mut row = row.lock().unwrap();
        let unchanged = row.version == read;
        row.writes += 1;
        row.version += u32::from(unchanged);
        unchanged
    };
    travel(&row, 1).await;
    if written { Ok(()) } else { Err("the row has changed") }
}

/// The number of writes, and the time of the last reply.
async fn contend(clients: u32, backoff: &Backoff, seed: u64) -> [f64; 2] {
    let random = Xoshiro256PlusPlus::seed_from_u64(!seed);
    let row = Arc::new(Mutex::new(Row { version: 0, writes: 0, random }));
    let retry = RetryLayer::builder(OnError::new()).max_attempts(u32::MAX).budget(None);
    let retry = retry.backoff(backoff.clone()).seed(seed).build().unwrap();
    let (start, mut calls) = (Instant::now(), JoinSet::new());
    for _ in 0..clients {
        let (retry, row) = (retry.clone(), row.clone());
        calls.spawn(async move { retry.run(|| read_then_write(row.clone())).await.unwrap() });
    }
    calls.join_all().await;
    let row = row.lock().unwrap();
    assert_eq!(row.version, clients);
    [row.writes.into(), start.elapsed().div_duration_f64(UNIT)]
}

fn assert_reproduces(clients: u32, runs: u32, table: [[f64; 2]; 5]) {
    let from =
        |base: u32, jitter| Backoff::exponential(UNIT * base).max(UNIT * 2000).jitter(jitter);
    let backoffs = [
        ("none", Backoff::constant(Duration::ZERO)),
        ("exponential", from(10, Jitter::None)),
        ("equal", from(10, Jitter::Equal)),
        ("full", from(10, Jitter::Full)),
        ("decorrelated", from(5, Jitter::Decorrelated)),
    ];
    for ((name, backoff), published) in backoffs.iter().zip(table) {
        let run = |seed: u32| {
            let runtime =
                runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
            runtime.unwrap().block_on(contend(clients, backoff, seed.into()))
        };
        let all: Vec<_> = (0..runs).into_par_iter().map(run).collect();
        for (index, (what, tolerance)) in [("calls", 0.03), ("time", 0.12)].into_iter().enumerate()
        {
            let mean = all.iter().map(|run| run[index]).sum::<f64>() / f64::from(runs);
            let error = mean / published[index] - 1.0;
            println!("{clients} clients, {name}, {what}: {mean:.1} ({:+.1}%)", error * 100.0);
            assert!(error.abs() <= tolerance, "{name}, {what}: {mean}, not {}", published[index]);
        }
    }
}

#[test]
fn retry_layer_reproduces_the_published_table_for_10_clients() {
    let table = [[50.7, 379.0], [50.9, 3504.0], [42.5, 726.0], [39.1, 468.0], [37.7, 439.0]];
    assert_reproduces(10, 400, table);
}

#[test]
fn retry_layer_reproduces_the_published_table_for_100_clients() {
    let table =
        [[2423.0, 2027.0], [1854.0, 63292.0], [812.0, 6597.0], [796.0, 4914.0], [1002.0, 4574.0]];
    assert_reproduces(100, 100, table);
}
