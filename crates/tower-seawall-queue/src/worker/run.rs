//! A worker's loop, from its start to its shutdown.

use std::{collections::HashSet, pin::pin, time::Duration};

use tokio::{
    sync::watch,
    task::{JoinError, JoinSet},
    time::{Instant, sleep_until, timeout_at},
};

use super::{Plan, pace::Pace};
use crate::{
    Id, Queue, QueueError,
    store::{Claim, Disposition, Settlement},
};

/// The wait after finding nothing due, or a store that fails.
const POLL: Duration = Duration::from_millis(250);
const LINGER: Duration = Duration::from_millis(1);
const STATS_INTERVAL: Duration = Duration::from_secs(5);
/// How often a store that stays down is logged again.
const REMINDER_INTERVAL: Duration = Duration::from_secs(30);
const RENEWALS_PER_LEASE: u32 = 4;

/// An attempt that has ended.
pub(super) struct Finished {
    pub(super) id: Id,
    pub(super) settlement: Settlement,
    /// How long the worker should start nothing.
    pub(super) pause: Option<Duration>,
    /// Its `outcome` in the metrics.
    pub(super) label: &'static str,
    pub(super) error: String,
}

/// The times at which attempts have to stop.
#[derive(Clone)]
pub(super) struct Signals {
    /// The end of the grace, once a shutdown has begun.
    stop_at: watch::Receiver<Option<Instant>>,
    lease_end: watch::Receiver<Instant>,
}

impl Signals {
    /// Ends with the grace or, for an ordered request, with the lease. After that another worker may
    /// send the request and those behind it, and a late attempt from here would undo them.
    pub(super) async fn interrupted(mut self, is_ordered: bool) {
        let grace = async {
            let stop_at = self.stop_at.wait_for(Option::is_some).await.ok().and_then(|time| *time);
            sleep_until(stop_at.unwrap_or_else(Instant::now)).await;
        };
        let lease = async {
            let end = || *self.lease_end.borrow();
            while end() > Instant::now() {
                sleep_until(end()).await;
            }
        };
        tokio::select! {
            () = grace => {}
            () = lease, if is_ordered => {}
        }
    }
}

/// It claims only what it can start at once, so a paused or slow worker keeps no request from others.
pub(super) struct Run {
    queue: Queue,
    plan: Plan,
    /// Names this worker in the rows that it claims.
    identity: i64,
    pace: Pace,
    running: JoinSet<Finished>,
    /// Finished, and not yet recorded in the store.
    done: Vec<Finished>,
    /// The places of `running` and `done`.
    held: HashSet<i64>,
    claim_at: Instant,
    renew_at: Instant,
    stats_at: Instant,
    stop_at: watch::Sender<Option<Instant>>,
    lease_end: watch::Sender<Instant>,
    /// While the store is down, when that was last logged.
    down_at: Option<Instant>,
}

impl Run {
    pub(super) fn new(queue: Queue, plan: Plan) -> Self {
        let now = Instant::now();
        queue.set_stalled(None);
        Self {
            queue,
            identity: rand::random(),
            pace: Pace::new(plan.rate, plan.ramp, now),
            plan,
            running: JoinSet::new(),
            done: Vec::new(),
            held: HashSet::new(),
            claim_at: now,
            renew_at: now,
            stats_at: now,
            stop_at: watch::Sender::new(None),
            lease_end: watch::Sender::new(now),
            down_at: None,
        }
    }

    pub(super) async fn until<F>(
        self,
        shutdown: impl Future,
        attempt: impl FnMut(Claim, Signals) -> F,
    ) -> Result<(), QueueError>
    where
        F: Future<Output = Finished> + Send + 'static,
    {
        let (stop_at, grace) = (self.stop_at.clone(), self.plan.grace);
        let mut work = pin!(self.work(attempt));
        // Both are always polled, since `shutdown` may hold something that the work waits for, such
        // as one of the queue's connections.
        tokio::select! {
            biased;
            _ = shutdown => stop_at.send_replace(Some(Instant::now() + grace)),
            ended = &mut work => return ended,
        };
        work.await
    }

    async fn work<F>(
        mut self,
        mut attempt: impl FnMut(Claim, Signals) -> F,
    ) -> Result<(), QueueError>
    where
        F: Future<Output = Finished> + Send + 'static,
    {
        let mut signals =
            Signals { stop_at: self.stop_at.subscribe(), lease_end: self.lease_end.subscribe() };
        while !self.is_over() {
            let next_turn = self.next_turn();
            tokio::select! {
                biased;
                _ = signals.stop_at.changed() => {}
                Some(finished) = self.running.join_next() => self.collect(finished),
                () = wait_until(next_turn) => {}
            }
            self.linger().await;
            if self.is_over() || self.down_at.is_some() && Instant::now() < self.renew_at {
                continue;
            }
            let claims = self.turn().await;
            for claim in self.survive(claims).await {
                // One that is held already came back after its lease ran out.
                if !self.is_stopping() && self.held.insert(claim.seq) {
                    self.running.spawn(attempt(claim, signals.clone()));
                }
            }
        }
        self.exchange(0).await?;
        self.held.clear();
        self.renew().await
    }

    fn is_stopping(&self) -> bool {
        self.stop_at.borrow().is_some()
    }

    fn is_over(&self) -> bool {
        self.is_stopping() && self.running.is_empty()
    }

    fn free_slots(&self) -> usize {
        if self.is_stopping() { 0 } else { self.plan.concurrency - self.running.len() }
    }

    /// When there is something to do, if no attempt finishes first.
    fn next_turn(&self) -> Instant {
        let mut next = self.renew_at;
        if self.down_at.is_none() {
            next = next.min(self.stats_at);
            if self.free_slots() > 0 {
                next = next.min(self.claim_at.max(self.pace.next()));
            }
        }
        next
    }

    /// Once one attempt has ended, gives the others a moment to, so that they share its commit.
    async fn linger(&mut self) {
        let until = Instant::now() + LINGER;
        while !self.done.is_empty()
            && let Ok(Some(finished)) = timeout_at(until, self.running.join_next()).await
        {
            self.collect(finished);
        }
    }

    fn collect(&mut self, finished: Result<Finished, JoinError>) {
        // An attempt catches its own panics, so this one was cancelled by the end of the runtime.
        let Ok(finished) = finished else { return };
        if let Some(pause) = finished.pause {
            self.pace.pause(Instant::now() + pause);
        }
        // Its end may have unblocked the next request with its key.
        self.claim_at = Instant::now();
        self.done.push(finished);
    }

    /// Does what is due in the store, and returns the requests to start.
    async fn turn(&mut self) -> Result<Vec<Claim>, QueueError> {
        let now = Instant::now();
        if now >= self.renew_at {
            self.renew().await?;
            self.renew_at = now + self.plan.lease / RENEWALS_PER_LEASE;
            self.lease_end.send_replace(now + self.plan.lease);
        }
        if now >= self.stats_at {
            self.stats_at = now + STATS_INTERVAL;
            self.queue.stats().await?;
        }
        let allowed = if now >= self.claim_at { self.pace.allowance(now) } else { 0 };
        let wanted = allowed.min(self.free_slots());
        let claims = self.exchange(wanted).await?;
        self.pace.spend(claims.len());
        if claims.len() < wanted {
            self.claim_at = now + POLL;
        }
        Ok(claims)
    }

    async fn renew(&self) -> Result<(), QueueError> {
        let held: Vec<_> = self.held.iter().copied().collect();
        self.queue.ask(|store| store.renew(self.identity, self.plan.lease, &held)).await
    }

    async fn exchange(&mut self, wanted: usize) -> Result<Vec<Claim>, QueueError> {
        if wanted == 0 && self.done.is_empty() {
            return Ok(Vec::new());
        }
        let (identity, lease) = (self.identity, self.plan.lease);
        let done: Vec<_> = self.done.iter().map(|finished| &finished.settlement).collect();
        let claims = self.queue.ask(|store| store.exchange(identity, lease, &done, wanted)).await?;
        for Finished { id, settlement, label, error, .. } in self.done.drain(..) {
            self.held.remove(&settlement.seq);
            self.queue.count(label);
            if settlement.disposition == Disposition::Dead {
                let (queue, attempts) = (self.queue.name(), settlement.attempts);
                tracing::warn!(queue, %id, attempts, error, "a request is a dead letter");
            }
        }
        Ok(claims)
    }

    /// Keeps what is done through a failure of the store, and starts the next turn with a renewal.
    async fn survive(&mut self, claims: Result<Vec<Claim>, QueueError>) -> Vec<Claim> {
        let error = match claims {
            Ok(claims) => {
                if self.down_at.take().is_some() {
                    tracing::info!(queue = self.queue.name(), "the queue's store is back");
                    self.queue.set_stalled(None);
                }
                return claims;
            }
            Err(error) => error,
        };
        if self.down_at.is_none_or(|logged| logged.elapsed() >= REMINDER_INTERVAL) {
            let queue = self.queue.name();
            tracing::error!(queue, %error, "the worker delivers nothing until its store works");
            self.down_at = Some(Instant::now());
        }
        self.queue.set_stalled(Some(error.to_string()));
        // On a full disk, this may free the log's space to be used again.
        let _ = timeout_at(Instant::now() + POLL, self.queue.0.store.checkpoint(false)).await;
        self.renew_at = Instant::now() + POLL;
        Vec::new()
    }
}

/// A timer would round a time that has already come up to the next millisecond.
async fn wait_until(time: Instant) {
    if time > Instant::now() {
        sleep_until(time).await;
    }
}
