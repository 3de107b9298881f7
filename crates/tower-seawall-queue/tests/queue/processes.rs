//! Child processes to kill, and the dependency that they deliver to.

use std::{
    collections::{HashMap, HashSet},
    env,
    io::Write,
    os::unix::process::ExitStatusExt,
    process::Stdio,
    sync::{Arc, Mutex},
};

use http::StatusCode;
use testbed::{http::Upstream, ms, secs};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    process::Command,
    task::JoinHandle,
};
use tower::ServiceExt;
use tower_seawall_queue::{Delivery, Id, Queue, QueueLayer};

use crate::support::{Running, client, hasty, send, start};

pub(crate) const CONCURRENCY: usize = 8;
const RESOURCES: u64 = 40;
const ORDERS: &str = "SEAWALL_CHILD";
const SIGKILL: i32 = 9;

/// Refuses every first attempt and a tenth of the workers', and counts the rest.
pub(crate) struct Dependency {
    pub(crate) url: String,
    /// For each key, the workers that delivered it.
    deliveries: Arc<Mutex<HashMap<String, Vec<String>>>>,
    /// For each resource, the numbers of the writes that took effect, in the order that they did.
    writes: Arc<Mutex<HashMap<String, Vec<u64>>>>,
}

impl Dependency {
    pub(crate) async fn start() -> Self {
        let deliveries = Arc::<Mutex<HashMap<_, Vec<_>>>>::default();
        let writes = Arc::<Mutex<HashMap<_, Vec<_>>>>::default();
        let (seen, written) = (deliveries.clone(), writes.clone());
        let upstream = Upstream::start(move |hit, request| {
            let header = |name| Some(request.headers().get(name)?.to_str().unwrap().to_owned());
            let delivery = header("idempotency-key").zip(header("x-worker"));
            let delivery = delivery.filter(|_| hit % 10 != 0);
            if delivery.is_some() {
                let (resource, number) = (request.uri().path(), header("x-number").unwrap());
                let mut written = written.lock().unwrap();
                written.entry(resource.to_owned()).or_default().push(number.parse().unwrap());
            }
            let seen = seen.clone();
            async move {
                let Some((key, worker)) = delivery else { return StatusCode::SERVICE_UNAVAILABLE };
                seen.lock().unwrap().entry(key).or_default().push(worker);
                // So that kills often fall between the effect and its answer.
                tokio::time::sleep(ms(20)).await;
                StatusCode::OK
            }
        })
        .await;
        Self { url: upstream.url("/"), deliveries, writes }
    }

    pub(crate) fn delivered_by(&self, worker: &str) -> usize {
        self.deliveries.lock().unwrap().values().flatten().filter(|by| *by == worker).count()
    }

    /// Checks that all of `deferred` arrived, each resource's in order, and counts the duplicates.
    pub(crate) fn duplicates_of(&self, deferred: &HashSet<Id>) -> usize {
        let writes = self.writes.lock().unwrap();
        assert!(writes.values().any(|numbers| numbers.first() != numbers.last()));
        for (resource, numbers) in &*writes {
            assert!(numbers.is_sorted(), "{resource} was written in the order {numbers:?}");
        }
        let deliveries = self.deliveries.lock().unwrap();
        let is_lost = |id: &&Id| !deliveries.contains_key(&format!("\"{id}\""));
        let lost: Vec<_> = deferred.iter().filter(is_lost).collect();
        assert!(lost.is_empty(), "lost {lost:?}");
        let duplicates = deliveries.values().map(|workers| workers.len() - 1).sum();
        println!("{} deferred, none lost or out of order, {duplicates} duplicates", deferred.len());
        duplicates
    }
}

/// Makes write `number`, which the dependency refuses. `None` means that it could not be stored.
pub(crate) async fn submit(queue: &Queue, url: &str, number: u64) -> Option<Id> {
    let request = client().put(format!("{url}{}", number % RESOURCES)).header("x-number", number);
    match send(&QueueLayer::http(queue), request).await {
        Ok(Delivery::Deferred(id)) => Some(id),
        Ok(Delivery::Answered(response)) => panic!("answered with {}", response.status()),
        Err(_) => None,
    }
}

/// A worker that signs its attempts with `name`.
pub(crate) fn work(queue: &Queue, name: &str) -> Running {
    let name = http::HeaderValue::try_from(name).unwrap();
    let signing = client().map_request(move |mut request: reqwest::Request| {
        request.headers_mut().insert("x-worker", name.clone());
        request
    });
    let worker = hasty(&QueueLayer::http(queue)).concurrency(CONCURRENCY).lease(secs(3));
    start!(worker, signing, reqwest::Request)
}

/// This test program again, running one test in the role of the child.
pub(crate) struct Child {
    process: tokio::process::Child,
    reports: Arc<Mutex<Vec<Id>>>,
    reader: JoinHandle<()>,
}

impl Child {
    /// Runs the current test, in which [`Child::orders`] then gives `orders`.
    pub(crate) fn spawn(orders: [&str; 3]) -> Self {
        Self::spawn_after(":", orders)
    }

    /// The same, in a shell that first runs `set_up`.
    pub(crate) fn spawn_after(set_up: &str, orders: [&str; 3]) -> Self {
        let mut process = Command::new("sh")
            .args(["-c", &format!("{set_up}; exec \"$@\""), "sh"])
            .arg(env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap()])
            .args(["--include-ignored", "--nocapture"])
            .env(ORDERS, serde_json::to_string(&orders).unwrap())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let reports = Arc::<Mutex<Vec<Id>>>::default();
        let seen = reports.clone();
        let reader = tokio::spawn(async move {
            while let Some(line) = lines.next_line().await.unwrap() {
                let id = line.strip_prefix("deferred ").map(|id| id.parse::<Id>().unwrap());
                seen.lock().unwrap().extend(id);
            }
        });
        Self { process, reports, reader }
    }

    /// What the parent gave, if this process is a child. A child ends when its parent does.
    pub(crate) fn orders() -> Option<[String; 3]> {
        let orders = serde_json::from_str(&env::var(ORDERS).ok()?).unwrap();
        tokio::spawn(async {
            let _ = tokio::io::stdin().read_u8().await;
            std::process::exit(1);
        });
        Some(orders)
    }

    /// Tells the parent, in one write.
    pub(crate) fn report(id: Id) {
        std::io::stdout().write_all(format!("\ndeferred {id}\n").as_bytes()).unwrap();
    }

    pub(crate) fn has_reported(&self) -> bool {
        !self.reports.lock().unwrap().is_empty()
    }

    /// Sends SIGKILL, and returns all that the child reported as deferred.
    pub(crate) async fn kill(mut self) -> Vec<Id> {
        self.process.start_kill().unwrap();
        let status = self.process.wait().await.unwrap();
        assert_eq!(status.signal(), Some(SIGKILL), "the child ended by itself");
        self.reader.await.unwrap();
        self.reports.lock().unwrap().clone()
    }
}
