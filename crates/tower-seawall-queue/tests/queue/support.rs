//! A throwaway queue, a worker in the background, and a server that remembers what it got.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::body::{Bytes, to_bytes};
use http::StatusCode;
use tempfile::TempDir;
use testbed::{http::Upstream, ms, secs};
use tokio::{sync::oneshot, task::JoinHandle};
use tower::{Layer, Service, ServiceExt};
use tower_seawall::{Error, retry::Backoff};
use tower_seawall_queue::{
    Delivery, Entry, Id, NotQueued, Queue, QueueBuilder, QueueError, QueueLayer, Stats, Worker,
    WorkerBuilder, http::HttpCodec,
};

#[cfg(feature = "postgres")]
pub(crate) const POSTGRES_URL: &str = "SEAWALL_POSTGRES_URL";

/// Where one test keeps its queue.
pub(crate) struct Site {
    pub(crate) name: String,
    folder: TempDir,
}

impl Site {
    pub(crate) fn new() -> Self {
        // The quotes would break any query that the name was pasted into.
        let name = format!("it's \"{}\"; --", rand::random::<u64>());
        Self { name, folder: tempfile::tempdir().unwrap() }
    }

    pub(crate) fn file(&self) -> PathBuf {
        self.folder.path().join("queue.db")
    }

    pub(crate) async fn open(&self) -> Queue {
        self.open_with(|builder| builder).await
    }

    pub(crate) async fn open_with(&self, set: impl FnOnce(QueueBuilder) -> QueueBuilder) -> Queue {
        self.try_open(set).await.unwrap()
    }

    pub(crate) async fn try_open(
        &self,
        set: impl FnOnce(QueueBuilder) -> QueueBuilder,
    ) -> Result<Queue, QueueError> {
        let builder = set(Queue::builder(&*self.name));
        #[cfg(feature = "postgres")]
        if let Ok(url) = std::env::var(POSTGRES_URL) {
            return builder.postgres(&url).await;
        }
        builder.sqlite(self.file()).await
    }

    pub(crate) async fn sqlite(&self) -> Queue {
        Queue::sqlite(&*self.name, self.file()).await.unwrap()
    }

    /// Whether `text` is anywhere in the SQLite file or its journal.
    pub(crate) fn has_on_disk(&self, text: &str) -> bool {
        fs::read_dir(self.folder.path()).unwrap().any(|entry| {
            let bytes = fs::read(entry.unwrap().path()).unwrap();
            bytes.windows(text.len()).any(|window| window == text.as_bytes())
        })
    }
}

/// Makes one call through `layer` to `service`.
pub(crate) async fn call<L, S, Req>(
    layer: &L,
    service: &S,
    request: Req,
) -> Result<<L::Service as Service<Req>>::Response, Error>
where
    L: Layer<S, Service: Service<Req, Error = Error>>,
    S: Clone,
{
    layer.layer(service.clone()).oneshot(request).await
}

#[track_caller]
pub(crate) fn deferred<Res>(outcome: Result<Delivery<Res>, Error>) -> Id {
    match outcome.unwrap() {
        Delivery::Deferred(id) => id,
        Delivery::Answered(_) => panic!("the call was answered, and not deferred"),
    }
}

#[track_caller]
pub(crate) fn reason(error: &Error) -> &QueueError {
    error.downcast_ref::<NotQueued>().expect("the queue was asked").reason()
}

/// The messages of `error` and all its sources.
pub(crate) fn messages(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Queues the numbers below `count`.
pub(crate) async fn fill(queue: &Queue, count: u32) -> Vec<Id> {
    let (layer, down) = (QueueLayer::on_error(queue), testbed::Script::new([testbed::Step::FAIL]));
    let mut ids = Vec::new();
    for number in 0..count {
        ids.push(deferred(call(&layer, &down, number).await));
    }
    ids
}

/// A worker that waits for nothing.
pub(crate) fn hasty<C>(layer: &QueueLayer<C>) -> WorkerBuilder<C> {
    Worker::builder(layer).backoff(Backoff::constant(Duration::ZERO)).rate(10_000).ramp(ms(0))
}

/// A worker in the background. Dropping it also shuts it down.
pub(crate) struct Running(oneshot::Sender<()>, JoinHandle<Result<(), QueueError>>);

impl Running {
    pub(crate) fn new<F>(run: impl FnOnce(oneshot::Receiver<()>) -> F) -> Self
    where
        F: Future<Output = Result<(), QueueError>> + Send + 'static,
    {
        let (stop, stopped) = oneshot::channel();
        Self(stop, tokio::spawn(run(stopped)))
    }

    pub(crate) async fn stop(self) {
        self.0.send(()).unwrap();
        self.1.await.unwrap().unwrap();
    }

    /// Stops it once nothing is left to send, and returns the dead letters.
    pub(crate) async fn drain(self, queue: &Queue) -> Vec<Entry> {
        until(queue, |stats| stats.depth == 0).await;
        self.stop().await;
        queue.dead_letters(None, 100).await.unwrap()
    }
}

/// Starts the worker that `$builder` makes, on requests of type `$request`.
macro_rules! start {
    ($builder:expr, $service:expr, $request:ty) => {{
        let (worker, service) = ($builder.build().unwrap(), $service.clone());
        $crate::support::Running::new(|stopped| worker.run::<$request, _>(service, stopped))
    }};
}
pub(crate) use start;

pub(crate) async fn until(queue: &Queue, condition: impl Fn(Stats) -> bool) {
    let wait = async {
        while !condition(queue.stats().await.unwrap()) {
            tokio::time::sleep(ms(10)).await;
        }
    };
    let waited = tokio::time::timeout(secs(60), wait).await;
    assert!(waited.is_ok(), "the queue stayed at {:?}", queue.stats().await);
}

pub(crate) fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

/// Makes one call with reqwest.
pub(crate) async fn send(
    layer: &QueueLayer<HttpCodec>,
    request: reqwest::RequestBuilder,
) -> Result<Delivery<reqwest::Response>, Error> {
    call(layer, &client(), request.build().unwrap()).await
}

/// Answers with its statuses in turn, and repeats the last.
pub(crate) struct Recorder {
    pub(crate) upstream: Upstream,
    requests: Arc<Mutex<Vec<http::Request<Bytes>>>>,
}

impl Recorder {
    pub(crate) async fn start(statuses: &'static [u16]) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = requests.clone();
        let upstream = Upstream::start(move |hit, request| {
            let seen = seen.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = to_bytes(body, usize::MAX).await.unwrap();
                seen.lock().unwrap().push(http::Request::from_parts(head, body));
                StatusCode::from_u16(statuses[hit.min(statuses.len()) - 1]).unwrap()
            }
        })
        .await;
        Self { upstream, requests }
    }

    pub(crate) fn put(&self, path: &str) -> reqwest::RequestBuilder {
        client().put(self.upstream.url(path))
    }

    pub(crate) fn post(&self, path: &str) -> reqwest::RequestBuilder {
        client().post(self.upstream.url(path))
    }

    pub(crate) fn bodies(&self) -> Vec<Bytes> {
        self.requests().into_iter().map(http::Request::into_body).collect()
    }

    pub(crate) fn requests(&self) -> Vec<http::Request<Bytes>> {
        self.requests.lock().unwrap().clone()
    }
}
