//! A worker's settings.

use std::time::Duration;

use tower_seawall::{BoxError, InvalidSetting, retry::Backoff};

use super::{NoHandler, OnResponse, Worker};
use crate::{Id, QueueLayer, outcome::MAX_WAIT};

const MAX_ATTEMPTS: u32 = 1_000_000;
const MAX_CONCURRENCY: usize = 10_000;

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub(super) max_attempts: u32,
    pub(super) backoff: Backoff,
    pub(super) concurrency: usize,
    pub(super) rate: u32,
    pub(super) ramp: Duration,
    pub(super) timeout: Duration,
    pub(super) lease: Duration,
    pub(super) grace: Duration,
    pub(super) max_response: usize,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            max_attempts: 25,
            backoff: Backoff::exponential(Duration::from_secs(1)).max(Duration::from_secs(3600)),
            concurrency: 16,
            rate: 100,
            ramp: Duration::from_secs(5),
            timeout: Duration::from_secs(15 * 60),
            lease: Duration::from_secs(30),
            grace: Duration::from_secs(20),
            max_response: 16 << 20,
        }
    }
}

/// The settings of a [`Worker`].
#[derive(Debug)]
#[must_use]
pub struct WorkerBuilder<C, H = NoHandler> {
    pub(super) layer: QueueLayer<C>,
    pub(super) handler: H,
    pub(super) plan: Plan,
}

impl<C, H> WorkerBuilder<C, H> {
    /// Gives `handler` the id and the whole response of each request that succeeds. For HTTP that is
    /// an `http::Response<Bytes>`.
    ///
    /// The request is deleted only once the handler succeeds. If it fails, or the body breaks off,
    /// an idempotent request is sent again, and any other becomes a dead letter.
    ///
    /// ```
    /// use tower_seawall_queue::{Queue, QueueLayer, Worker};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), tower_seawall::BoxError> {
    /// # let folder = tempfile::tempdir()?;
    /// # let queue = Queue::sqlite("summaries", folder.path().join("queue.db")).await?;
    /// let worker = Worker::builder(&QueueLayer::on_error(&queue))
    ///     .on_response(|id, summary: String| tokio::fs::write(format!("{id}.txt"), summary))
    ///     .build()?;
    /// # Ok(()) }
    /// ```
    pub fn on_response<F, Res, Fut, E>(self, handler: F) -> WorkerBuilder<C, OnResponse<F>>
    where
        F: Fn(Id, Res) -> Fut,
        Fut: Future<Output = Result<(), E>>,
        E: Into<BoxError>,
    {
        WorkerBuilder { layer: self.layer, handler: OnResponse(handler), plan: self.plan }
    }

    /// The largest HTTP body that is read for the [handler](Self::on_response), 16 MiB by default.
    /// A larger one makes a dead letter.
    pub fn max_response(mut self, bytes: usize) -> Self {
        self.plan.max_response = bytes;
        self
    }

    /// The most attempts that workers make before a request is a dead letter, 25 by default.
    pub fn max_attempts(mut self, attempts: u32) -> Self {
        self.plan.max_attempts = attempts;
        self
    }

    /// The waits between attempts: by default from 1 s, doubling up to 1 h, with full jitter. A
    /// dependency's hint is a floor, and no wait is longer than a day.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.plan.backoff = backoff;
        self
    }

    /// The most attempts under way at once, 16 by default.
    pub fn concurrency(mut self, attempts: usize) -> Self {
        self.plan.concurrency = attempts;
        self
    }

    /// The most attempts that this worker starts each second, 100 by default.
    pub fn rate(mut self, per_second: u32) -> Self {
        self.plan.rate = per_second;
        self
    }

    /// How long it takes to work up to the rate, after the start or a pause: 5 s by default.
    pub fn ramp(mut self, time: Duration) -> Self {
        self.plan.ramp = time;
        self
    }

    /// The longest that one attempt may take, 15 min by default. It is a last resort, for a service
    /// that has no timeout of its own.
    pub fn timeout(mut self, time: Duration) -> Self {
        self.plan.timeout = time;
        self
    }

    /// How long a worker may be silent before others take over its requests, 30 s by default.
    pub fn lease(mut self, time: Duration) -> Self {
        self.plan.lease = time;
        self
    }

    /// How long a shutdown waits for attempts under way, 20 s by default. The rest are dropped, and
    /// their requests go back to the queue or, if not idempotent, become dead letters.
    pub fn grace(mut self, time: Duration) -> Self {
        self.plan.grace = time;
        self
    }

    /// Makes the worker, or names the setting that is wrong.
    pub fn build(self) -> Result<Worker<C, H>, InvalidSetting> {
        let Self { layer, handler, plan } = self;
        require_count("worker.max_attempts", plan.max_attempts as usize, MAX_ATTEMPTS as usize)?;
        require_count("worker.concurrency", plan.concurrency, MAX_CONCURRENCY)?;
        require_count("worker.rate", plan.rate as usize, u32::MAX as usize)?;
        require_count("worker.max_response", plan.max_response, isize::MAX as usize)?;
        require_time("worker.ramp", plan.ramp, Duration::ZERO)?;
        require_time("worker.timeout", plan.timeout, Duration::from_millis(1))?;
        require_time("worker.lease", plan.lease, Duration::from_secs(1))?;
        require_time("worker.grace", plan.grace, Duration::ZERO)?;
        plan.backoff.check()?;
        Ok(Worker { layer, handler, plan })
    }
}

fn require_count(field: &'static str, value: usize, most: usize) -> Result<(), InvalidSetting> {
    let refuse = || InvalidSetting::new(field, value, format_args!("1 to {most}"));
    (1..=most).contains(&value).then_some(()).ok_or_else(refuse)
}

fn require_time(
    field: &'static str,
    value: Duration,
    least: Duration,
) -> Result<(), InvalidSetting> {
    let refuse = || InvalidSetting::new(field, value, format_args!("{least:?} to a day"));
    (least..=MAX_WAIT).contains(&value).then_some(()).ok_or_else(refuse)
}
