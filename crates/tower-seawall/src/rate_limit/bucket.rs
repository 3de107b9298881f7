//! One quota's tokens, and the line for them.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use futures_core::future::BoxFuture;
use governor::{
    Quota, RateLimiter,
    clock::Clock,
    middleware::StateInformationMiddleware,
    state::{InMemoryState, NotKeyed},
};
use tokio::time::{Instant, sleep, timeout};

use super::Rate;
use crate::{
    Error, ErrorKind,
    event::Reporter,
    plumbing::{
        FOREVER,
        atomic::{AtomicU64, Ordering::Relaxed},
        opaque_debug,
    },
};

/// tokio's clock, as the time since a bucket was made.
#[derive(Clone, Copy)]
struct Age(Instant);

impl Clock for Age {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

/// A moment on an [`Age`] that only moves later.
#[derive(Default)]
struct Until(AtomicU64);

impl Until {
    fn extend(&self, now: Duration, wait: Duration) {
        self.0.fetch_max((now + wait.min(FOREVER)).as_nanos() as u64, Relaxed);
    }

    fn left(&self, now: Duration) -> Duration {
        Duration::from_nanos(self.0.load(Relaxed)).saturating_sub(now)
    }
}

pub(crate) struct Bucket {
    rate: Rate,
    limiter: RateLimiter<NotKeyed, InMemoryState, Age, StateInformationMiddleware>,
    clock: Age,
    refilling: Until,
    paused: Until,
    /// Only the call at the head of the line asks for tokens, so a costly one is never starved.
    line: tokio::sync::Mutex<()>,
    /// The tokens that the line is waiting for. Each call counts as at least one, which bounds it.
    owed: AtomicU64,
    reporter: Reporter,
}

opaque_debug!(Bucket);

pub(super) enum Admission {
    Now,
    After(BoxFuture<'static, Result<(), Error>>),
    Refused(Error),
}

impl Bucket {
    /// `rate` must have been checked.
    pub(crate) fn new(rate: Rate, reporter: Reporter) -> Arc<Self> {
        let quota = Quota::with_period(rate.interval()).zip(NonZeroU32::new(rate.burst));
        let (quota, burst) = quota.expect("the rate has been checked");
        let clock = Age(Instant::now());
        Arc::new(Self {
            rate,
            limiter: RateLimiter::new(quota.allow_burst(burst), InMemoryState::default(), clock),
            clock,
            refilling: Until::default(),
            paused: Until::default(),
            line: tokio::sync::Mutex::default(),
            owed: AtomicU64::new(0),
            reporter,
        })
    }

    /// This bucket if its rate is the same, or else a new one that is as far from full.
    #[cfg(feature = "policy")]
    pub(crate) fn with_rate(self: &Arc<Self>, rate: Rate) -> Arc<Self> {
        if rate == self.rate {
            return self.clone();
        }
        let (new, now) = (Self::new(rate, self.reporter.clone()), self.clock.now());
        let spent = self.refilling.left(now).div_duration_f64(self.rate.interval()).ceil() as u32;
        // A full bucket always has what it can hold.
        let _ = new.take(spent.min(rate.burst));
        new.pause(self.paused.left(now));
        new
    }

    /// Whether it differs from a new one.
    pub(crate) fn is_in_use(&self) -> bool {
        let now = self.clock.now();
        !self.refilling.left(now).max(self.paused.left(now)).is_zero()
            || self.owed.load(Relaxed) > 0
    }

    pub(super) fn pauses(&self) -> bool {
        !self.rate.longest_pause.is_zero()
    }

    pub(super) fn pause(&self, hint: Duration) {
        self.paused.extend(self.clock.now(), hint.min(self.rate.longest_pause));
    }

    pub(super) fn admit(
        self: &Arc<Self>,
        cost: u32,
        time_left: impl FnOnce() -> Duration,
    ) -> Admission {
        if cost > self.rate.burst {
            return Admission::Refused(self.reject(None));
        }
        let wait = match self.owed.load(Relaxed) {
            0 => match self.take(cost) {
                Ok(()) => return Admission::Now,
                Err(wait) => wait,
            },
            _ => self.wait_behind_the_line(cost),
        };
        let patience = self.rate.max_wait.min(time_left());
        if wait > patience {
            return Admission::Refused(self.reject(Some(wait)));
        }
        Admission::After(Box::pin(Debt::new(self.clone(), cost).settle(patience)))
    }

    /// Takes `cost` tokens, which is at most the burst, or says how long until there are that many.
    fn take(&self, cost: u32) -> Result<(), Duration> {
        let now = self.clock.now();
        let paused = self.paused.left(now);
        if !paused.is_zero() {
            return Err(paused);
        }
        let Some(cost) = NonZeroU32::new(cost) else { return Ok(()) };
        let taken = self.limiter.check_n(cost).expect("the cost is at most the burst");
        let left =
            taken.map_err(|too_soon| too_soon.wait_time_from(now))?.remaining_burst_capacity();
        self.refilling.extend(now, self.rate.interval() * self.rate.burst.saturating_sub(left));
        Ok(())
    }

    fn wait_behind_the_line(&self, cost: u32) -> Duration {
        let now = self.clock.now();
        let needed = self.owed.load(Relaxed) + u64::from(cost);
        let time_for = |tokens: u64| {
            self.rate.interval().saturating_mul(tokens.try_into().unwrap_or(u32::MAX))
        };
        let burst = u64::from(self.rate.burst);
        let for_tokens = self
            .refilling
            .left(now)
            .saturating_add(time_for(needed))
            .saturating_sub(time_for(burst));
        for_tokens.max(self.paused.left(now).saturating_add(time_for(needed.saturating_sub(burst))))
    }

    fn reject(&self, wait: Option<Duration>) -> Error {
        self.reporter.reject(Error::rejection(ErrorKind::RateLimited, wait))
    }
}

/// A waiting call's part of what the line is owed.
struct Debt {
    bucket: Arc<Bucket>,
    cost: u32,
}

impl Debt {
    fn new(bucket: Arc<Bucket>, cost: u32) -> Self {
        bucket.owed.fetch_add(cost.max(1).into(), Relaxed);
        Self { bucket, cost }
    }

    async fn settle(self, patience: Duration) -> Result<(), Error> {
        let in_turn = async {
            let _turn = self.bucket.line.lock().await;
            while let Err(wait) = self.bucket.take(self.cost) {
                sleep(wait).await;
            }
        };
        // The wait was foreseen to fit, but a pause may have begun since.
        timeout(patience, in_turn)
            .await
            .map_err(|_| self.bucket.reject(Some(self.bucket.wait_behind_the_line(0))))
    }
}

impl Drop for Debt {
    fn drop(&mut self) {
        self.bucket.owed.fetch_sub(self.cost.max(1).into(), Relaxed);
    }
}
