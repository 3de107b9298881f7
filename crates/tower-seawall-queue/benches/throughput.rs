//! Stores and drains requests in SQLite, beside apalis alone, and fails if either rate is more than
//! 20% below apalis's.
//!
//!     cargo bench -p tower-seawall-queue --bench throughput
//!
//! Both sides sync every commit, and work on 16 requests at once. They take turns, so that a noisy
//! machine slows both.

use std::{
    io,
    path::Path,
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use apalis::prelude::{BoxDynError, TaskSink, WorkerBuilder, WorkerBuilderExt, WorkerContext};
use apalis_sqlite::{Config, SqliteConnectOptions, SqlitePool, SqlitePoolOptions, SqliteStorage};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use sqlx::query_scalar;
use tokio::{sync::Notify, time::Instant};
use tower::{Layer, ServiceExt, service_fn};
use tower_seawall_queue::{Delivery, Queue, QueueLayer, Worker};

const CONCURRENCY: usize = 16;
/// How many requests one side stores before it is the other's turn.
const TURN: usize = 500;
/// The sizes of the queue, and how many times each is filled and drained. The large one makes
/// 200,000 syncs a round, and cloud disks throttle more than that.
const RUNS: [(usize, usize); 2] = [(1_000, 11), (100_000, 1)];
const TARGET: f64 = 0.8;

#[derive(Clone, Serialize, Deserialize)]
struct Request {
    number: usize,
    text: String,
}

fn requests() -> impl stream::Stream<Item = Request> {
    stream::iter(0..TURN).map(|number| Request { number, text: "x".repeat(200) })
}

struct Seawall(Queue);

impl Seawall {
    async fn store(&self) {
        let down = service_fn(|_| async { Err::<(), _>(io::Error::other("down")) });
        let service = QueueLayer::on_error(&self.0).layer(down);
        let defer = |request| async {
            let delivery = service.clone().oneshot(request).await.unwrap();
            assert!(matches!(delivery, Delivery::Deferred(_)));
        };
        requests().for_each_concurrent(CONCURRENCY, defer).await;
    }

    async fn drain(&self, count: usize) {
        let (sent, all_sent) = (Arc::new(AtomicUsize::new(0)), Arc::new(Notify::new()));
        let notify = all_sent.clone();
        let up = service_fn(move |_: Request| {
            if sent.fetch_add(1, SeqCst) + 1 == count {
                notify.notify_one();
            }
            async { Ok::<_, io::Error>(()) }
        });
        let worker = Worker::builder(&QueueLayer::on_error(&self.0)).concurrency(CONCURRENCY);
        let worker = worker.rate(u32::MAX).ramp(Duration::ZERO).build().unwrap();
        worker.run(up, all_sent.notified()).await.unwrap();
    }

    async fn check_drained(&self) {
        let stats = self.0.stats().await.unwrap();
        assert_eq!((stats.depth, stats.dead), (0, 0));
    }
}

struct Bare(SqlitePool);

impl Bare {
    async fn open(path: &Path) -> Self {
        let options = SqliteConnectOptions::new().filename(path).create_if_missing(true);
        let pool = SqlitePoolOptions::new().max_connections(1).test_before_acquire(false);
        let pool = pool.connect_with(options.pragma("fullfsync", "ON")).await.unwrap();
        SqliteStorage::setup(&pool).await.unwrap();
        // That set-up has turned it off.
        sqlx::query("PRAGMA synchronous = FULL").execute(&pool).await.unwrap();
        // With this index, each acknowledgement scans all that its worker has ever done, and the
        // baseline would be too easy to beat.
        sqlx::query("DROP INDEX LIdx").execute(&pool).await.unwrap();
        let bare = Self(pool);
        bare.check_sync().await;
        bare
    }

    fn storage(&self) -> SqliteStorage<Request> {
        // Marking a claimed task as running is a write that the queue does not make.
        let config = Config::default().batch_size(CONCURRENCY).lock_tasks(false);
        SqliteStorage::new(&self.0).with_config(config)
    }

    async fn store(&self) {
        let push = |request| async { self.storage().push(request).await.unwrap() };
        requests().for_each_concurrent(CONCURRENCY, push).await;
    }

    async fn drain(&self, count: usize) {
        let sent = Arc::new(AtomicUsize::new(0));
        let handle = move |_: Request, worker: WorkerContext| {
            let is_last = sent.fetch_add(1, SeqCst) + 1 == count;
            async move {
                if is_last {
                    worker.stop()?;
                }
                Ok::<_, BoxDynError>(())
            }
        };
        let worker = WorkerBuilder::new("bare").backend(self.storage()).concurrency(CONCURRENCY);
        worker.build(handle).run().await.unwrap();
    }

    async fn check_sync(&self) {
        let level: i64 = query_scalar("PRAGMA synchronous").fetch_one(&self.0).await.unwrap();
        assert_eq!(level, 2, "the baseline must sync as fully as the queue");
    }

    async fn check_drained(&self) {
        let left = query_scalar::<_, i64>("SELECT count(*) FROM Jobs WHERE status <> 'Done'");
        assert_eq!(left.fetch_one(&self.0).await.unwrap(), 0);
        self.check_sync().await;
    }
}

/// The seconds that the queue and apalis take. Which goes first depends on `turn`.
async fn race(turn: usize, ours: impl Future, bare: impl Future) -> [f64; 2] {
    async fn time(work: impl Future) -> f64 {
        let start = Instant::now();
        work.await;
        start.elapsed().as_secs_f64()
    }
    if turn.is_multiple_of(2) {
        [time(ours).await, time(bare).await]
    } else {
        let bare = time(bare).await;
        [time(ours).await, bare]
    }
}

/// Fills and drains both, and returns the times for storing and for draining.
async fn run(count: usize, round: usize) -> [[f64; 2]; 2] {
    // The system's temporary folder may be in memory, where a sync is free.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let ours = Seawall(Queue::sqlite("bench", folder.path().join("ours.db")).await.unwrap());
    let bare = Bare::open(&folder.path().join("bare.db")).await;

    let mut storing = [0.0; 2];
    for turn in 0..count / TURN {
        let times = race(turn, ours.store(), bare.store()).await;
        storing = [storing[0] + times[0], storing[1] + times[1]];
    }
    let draining = race(round, ours.drain(count), bare.drain(count)).await;
    ours.check_drained().await;
    bare.check_drained().await;
    eprintln!("{count}, round {round}: stored in {storing:.2?} s, drained in {draining:.2?} s");
    [storing, draining]
}

/// The least, the median and the greatest.
fn spread(values: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    [0, values.len() / 2, values.len() - 1].map(|place| values[place])
}

#[tokio::main]
async fn main() -> ExitCode {
    // `cargo test --all-targets` runs this too, without optimisation.
    if !std::env::args().any(|argument| argument == "--bench") {
        run(TURN, 0).await;
        return ExitCode::SUCCESS;
    }
    println!("| Requests | Step | Queue, per second | apalis, per second | Ratio (range) |");
    println!("|---|---|---|---|---|");
    let mut is_met = true;
    for (count, rounds) in RUNS {
        let times: Vec<_> = stream::iter(0..rounds).then(|round| run(count, round)).collect().await;
        for (step, name) in ["store", "drain"].into_iter().enumerate() {
            let times = || times.iter().map(|round| round[step]);
            let [ours, bare] =
                [0, 1].map(|side| count as f64 / spread(times().map(|t| t[side]))[1]);
            let [low, ratio, high] = spread(times().map(|[ours, bare]| bare / ours));
            println!(
                "| {count} | {name} | {ours:.0} | {bare:.0} | {ratio:.2} ({low:.2} to {high:.2}) |"
            );
            is_met &= ratio >= TARGET;
        }
    }
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
