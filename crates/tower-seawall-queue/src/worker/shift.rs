//! A worker's loop, from its start to its shutdown.

use std::{pin::pin, sync::Arc, time::Duration};

use apalis_core::worker::context::WorkerContext;
use futures_util::FutureExt;
use tokio::{
    task::{JoinError, JoinSet},
    time::{Instant, sleep_until, timeout_at},
};

use super::{Plan, pace::Pace};
use crate::{
    Id, Queue, QueueError,
    store::{Claim, Fate, Settlement},
};

/// The wait after finding nothing due, or a store that fails.
const POLL: Duration = Duration::from_millis(250);
const LINGER: Duration = Duration::from_millis(1);
const STATS_INTERVAL: Duration = Duration::from_secs(5);
const RENEWALS_PER_LEASE: u32 = 4;

/// It claims only what it can start at once, so a paused or slow worker keeps no request from others.
pub(super) struct Shift {
    queue: Queue,
    plan: Arc<Plan>,
    identity: WorkerContext,
    pace: Pace,
    running: JoinSet<Settlement>,
    /// Finished, and not yet recorded in the store.
    done: Vec<Settlement>,
    /// The ids of `running` and `done`.
    held: Vec<Id>,
    claim_at: Instant,
    renew_at: Instant,
    stats_at: Instant,
    /// The end of the grace, once a shutdown has begun.
    stop_at: Option<Instant>,
    store_is_down: bool,
}

impl Shift {
    pub(super) fn new(queue: Queue, plan: Arc<Plan>) -> Self {
        let now = Instant::now();
        Self {
            queue,
            identity: WorkerContext::new(&format!("seawall-{}", Id::generate())),
            pace: Pace::new(plan.rate, plan.ramp, now),
            plan,
            running: JoinSet::new(),
            done: Vec::new(),
            held: Vec::new(),
            claim_at: now,
            renew_at: now,
            stats_at: now,
            stop_at: None,
            store_is_down: false,
        }
    }

    pub(super) async fn work<F>(
        mut self,
        mut attempt: impl FnMut(Claim) -> F,
        shutdown: impl Future,
    ) -> Result<(), QueueError>
    where
        F: Future<Output = Settlement> + Send + 'static,
    {
        let mut shutdown = pin!(shutdown.map(drop).fuse());
        while !self.is_over() {
            let next_turn = self.next_turn();
            tokio::select! {
                biased;
                () = &mut shutdown => self.stop_at = Some(Instant::now() + self.plan.grace),
                Some(finished) = self.running.join_next() => self.collect(finished),
                () = wait_until(next_turn) => {}
            }
            self.linger().await;
            if self.is_over() || self.store_is_down && Instant::now() < self.renew_at {
                continue;
            }
            let claims = self.turn().await;
            for claim in self.survive(claims) {
                self.held.push(claim.id);
                self.running.spawn(attempt(claim));
            }
        }
        self.finish().await
    }

    fn is_over(&self) -> bool {
        self.stop_at.is_some_and(|stop_at| self.running.is_empty() || Instant::now() >= stop_at)
    }

    fn free_slots(&self) -> usize {
        if self.stop_at.is_some() { 0 } else { self.plan.concurrency - self.running.len() }
    }

    /// When there is something to do, if no attempt finishes first.
    fn next_turn(&self) -> Instant {
        let mut next = self.stop_at.map_or(self.renew_at, |stop_at| stop_at.min(self.renew_at));
        if !self.store_is_down {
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

    fn collect(&mut self, finished: Result<Settlement, JoinError>) {
        // An attempt catches its own panics, so this one was cancelled by the end of the shift.
        let Ok(settled) = finished else { return };
        if let Fate::Rejected { pause } = settled.fate {
            self.pace.pause(Instant::now() + pause);
        }
        self.done.push(settled);
    }

    /// Does what is due in the store, and returns the requests to start.
    async fn turn(&mut self) -> Result<Vec<Claim>, QueueError> {
        let now = Instant::now();
        if now >= self.renew_at {
            self.renew().await?;
            self.renew_at = now + self.plan.lease / RENEWALS_PER_LEASE;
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
        self.queue.ask(|store| store.renew(&self.identity, self.plan.lease, &self.held)).await
    }

    async fn exchange(&mut self, wanted: usize) -> Result<Vec<Claim>, QueueError> {
        if wanted == 0 && self.done.is_empty() {
            return Ok(Vec::new());
        }
        let (identity, done) = (&self.identity, &self.done);
        let claims = self.queue.ask(|store| store.exchange(identity, done, wanted)).await?;
        for settled in self.done.drain(..) {
            if let Some(place) = self.held.iter().position(|&id| id == settled.id) {
                self.held.swap_remove(place);
            }
            report(&self.queue, &settled);
        }
        Ok(claims)
    }

    /// Keeps what is done through a failure of the store, and starts the next turn with a renewal.
    fn survive(&mut self, claims: Result<Vec<Claim>, QueueError>) -> Vec<Claim> {
        let queue = self.queue.name();
        match (&claims, self.store_is_down) {
            (Err(error), false) => tracing::warn!(queue, %error, "the worker waits for its store"),
            (Ok(_), true) => tracing::info!(queue, "the queue's store is back"),
            _ => {}
        }
        self.store_is_down = claims.is_err();
        claims.unwrap_or_else(|_| {
            self.renew_at = Instant::now() + POLL;
            Vec::new()
        })
    }

    /// Records what is done, and gives back the rest.
    async fn finish(mut self) -> Result<(), QueueError> {
        self.running.abort_all();
        while let Some(finished) = self.running.join_next().await {
            self.collect(finished);
        }
        self.exchange(0).await?;
        self.held.clear();
        self.renew().await
    }
}

/// A timer would round a time that has already come up to the next millisecond.
async fn wait_until(time: Instant) {
    if time > Instant::now() {
        sleep_until(time).await;
    }
}

fn report(queue: &Queue, Settlement { id, attempts, fate }: &Settlement) {
    queue.count(match fate {
        Fate::Delivered => "delivered",
        Fate::Rejected { .. } => "rejected",
        Fate::Retry { .. } => "retried",
        Fate::Dead { error } => {
            tracing::warn!(queue = queue.name(), %id, attempts, error, "a request is a dead letter");
            "dead"
        }
    });
}
