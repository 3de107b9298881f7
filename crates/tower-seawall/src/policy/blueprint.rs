//! A policy's settings once they are checked and every default is filled in.

use std::{sync::Arc, time::Duration};

use super::{
    Counts, Policy,
    monitor::{Listeners, Watch},
    settings::{DEFAULT_ATTEMPT, Limit},
};
use crate::{
    BulkheadLayer, CircuitBreakerLayer, OnError, RetryLayer,
    breaker::{CircuitBreakerBuilder, Trip},
    bulkhead::BulkheadBuilder,
    event::Reporter,
    hedge::{Delay, HedgeLayer},
    plumbing::keyed::KeyLimits,
    rate_limit::{Bucket, Rate},
    retry::{DEFAULT_MAX_HINT, RetryBuilder},
    setting::{Checked, printable, require, require_time},
    timeout::Idle,
};

/// Which end of a call a policy is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Client,
    Server,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct TimeLimit {
    pub(super) limit: Duration,
    /// A default gives way to uploads and to calls that cannot be repeated. A set limit is exact.
    pub(super) is_default: bool,
}

impl TimeLimit {
    /// A default grows to `least`, and a limit that was set stays.
    #[inline]
    pub(super) fn at_least(self, least: Duration) -> Self {
        Self { limit: if self.is_default { self.limit.max(least) } else { self.limit }, ..self }
    }
}

#[derive(Debug)]
pub(super) struct Blueprint {
    pub(super) side: Side,
    pub(super) attempt: Option<TimeLimit>,
    pub(super) total: Option<TimeLimit>,
    pub(super) idle: Idle,
    pub(super) deadline: Option<Duration>,
    pub(super) counts: Counts,
    pub(super) keys: Option<KeyLimits>,
    /// A pattern that is off is still there, set so that it never acts. The stack then has one type,
    /// and a reload can turn the pattern on.
    pub(super) retry: RetryBuilder<OnError>,
    pub(super) breaker: CircuitBreakerBuilder<OnError>,
    pub(super) bulkhead: BulkheadBuilder<OnError>,
    pub(super) hedge: Option<Delay>,
    pub(super) rate_limit: Option<Rate>,
    pub(super) has_breaker: bool,
    pub(super) has_bulkhead: bool,
    pub(super) listeners: Listeners,
}

/// The layers that hold one key's state.
#[derive(Clone, Debug)]
pub(super) struct Instance {
    pub(super) retry: RetryLayer,
    pub(super) breaker: CircuitBreakerLayer,
    pub(super) bulkhead: BulkheadLayer,
    pub(super) hedge: Option<HedgeLayer>,
    pub(super) bucket: Option<Arc<Bucket>>,
    pub(super) blueprint: Arc<Blueprint>,
    watch: Arc<Watch>,
}

impl Blueprint {
    pub(super) fn new(policy: &Policy, side: Side) -> Checked<Self> {
        let is_client = side == Side::Client;
        let (has_breaker, has_bulkhead) =
            (policy.breaker.on.unwrap_or(is_client), policy.bulkhead.on != Some(false));
        let mut retry = policy.retry.builder.clone();
        let mut breaker = policy.breaker.builder.clone();
        let mut bulkhead = policy.bulkhead.builder.clone();
        let hedge = policy.hedge.filter(|_| is_client || !policy.hedge_is_for_clients);
        let name = &*policy.name;
        require(printable(name) == name, "name", name, "a name with no control characters")?;
        retry.clone().build()?;
        breaker.clone().build()?;
        bulkhead.clone().build()?;

        if !policy.retry.on.unwrap_or(is_client) {
            retry = retry.max_attempts(1);
            if hedge.is_none() {
                retry = retry.budget(None);
            }
        }
        if !has_breaker {
            breaker = breaker.trip(Trip::any([]));
        }
        if !has_bulkhead {
            (bulkhead.settings.limit, bulkhead.settings.adaptive) = (usize::MAX, None);
        }
        breaker.name = policy.name.clone();
        // Named here, so that every key shares the one copy.
        let reporters = [&mut retry.reporter, &mut breaker.reporter, &mut bulkhead.reporter];
        let listeners = reporters.map(|reporter| {
            reporter.set_name(name);
            reporter.take_listeners()
        });
        // Or clients that stop reading could hold every one of a server's default slots.
        bulkhead.settings.ends_at_head =
            !has_bulkhead || (!is_client && policy.bulkhead.on.is_none());

        let attempt = time_limit("timeout.attempt", policy.attempt, policy.default_attempt)?;
        let set_attempt = attempt
            .filter(|attempt| !attempt.is_default)
            .map_or(Duration::ZERO, |attempt| attempt.limit);
        let mut blueprint = Self {
            side,
            attempt,
            total: time_limit("timeout.total", policy.total, policy.default_total)?,
            idle: match time_limit("timeout.body_idle", policy.body_idle, Duration::MAX)? {
                Some(TimeLimit { is_default: true, .. }) => Idle::DEFAULT,
                limit => Idle::set(limit.map(|limit| limit.limit)),
            },
            deadline: policy.deadline,
            counts: policy.counts,
            keys: policy.keys,
            retry,
            breaker,
            bulkhead,
            hedge,
            rate_limit: policy.rate_limit,
            has_breaker,
            has_bulkhead,
            listeners,
        };
        blueprint.stretch_defaults(set_attempt);
        blueprint.check(policy, set_attempt).map(|()| blueprint)
    }

    /// Makes the default time limits long enough for all that the user has set.
    fn stretch_defaults(&mut self, set_attempt: Duration) {
        let plan = &self.retry.plan;
        let set_total = self.total.filter(|total| !total.is_default).map(|total| total.limit);
        let set_outer = set_total.into_iter().chain(self.deadline).min().unwrap_or_default();
        let waits = [
            self.max_wait(),
            self.rate_limit.map(|rate| rate.max_wait),
            self.hedge.and_then(Delay::fixed_time),
            Some(plan.backoff.longest_total(plan.max_attempts - 1)),
            Some(plan.max_hint).filter(|hint| *hint != DEFAULT_MAX_HINT),
        ];
        let last_attempt = if set_attempt.is_zero() { DEFAULT_ATTEMPT } else { set_attempt };
        let after_waits = waits.into_iter().flatten().fold(last_attempt, Duration::saturating_add);
        let least = set_attempt.saturating_mul(plan.max_attempts).max(after_waits).max(set_outer);
        self.attempt = self.attempt.map(|attempt| attempt.at_least(set_outer / plan.max_attempts));
        self.total = self.total.map(|total| total.at_least(least));
    }

    /// How long a call may wait for a slot, if that is set.
    fn max_wait(&self) -> Option<Duration> {
        Some(self.bulkhead.settings.max_wait)
            .filter(|wait| self.has_bulkhead && *wait != Duration::MAX)
    }

    pub(super) fn is_server(&self) -> bool {
        self.side == Side::Server
    }

    /// Refuses what no single layer can: the policy's own settings, and contradictions.
    fn check(&self, policy: &Policy, attempt: Duration) -> Checked {
        self.keys.map_or(Ok(()), KeyLimits::check)?;
        self.hedge.map_or(Ok(()), Delay::check)?;
        self.rate_limit.map_or(Ok(()), Rate::check)?;
        for status in &policy.tuning.unprocessed {
            require(
                (400..600).contains(status),
                "retry.unprocessed",
                status,
                "statuses from 400 to 599, such as 429",
            )?;
        }
        let (queue, max_wait) = (self.bulkhead.settings, self.max_wait());
        if let Some(wait) = max_wait {
            require(
                queue.room > 0,
                "bulkhead.max_wait",
                wait,
                "bulkhead.queue too, or nothing ever waits",
            )?;
        }
        let total = self.total.map(|total| total.limit);
        for (field, limit) in [("timeout.total", total), ("timeout.deadline", self.deadline)] {
            let Some(limit) = limit else { continue };
            require_time(field, limit)?;
            let advice = format_args!("at most {field}, which is {limit:?}");
            require(attempt <= limit, "timeout.attempt", attempt, advice)?;
            for (field, wait) in [
                ("bulkhead.max_wait", max_wait),
                ("rate_limit.max_wait", self.rate_limit.map(|rate| rate.max_wait)),
                ("hedge.after", self.hedge.and_then(Delay::fixed_time)),
            ] {
                wait.map_or(Ok(()), |wait| require(wait <= limit, field, wait, advice))?;
            }
        }
        let wait_is_bounded = max_wait.or(total).or(self.deadline).is_some();
        let advice = "bulkhead.max_wait or timeout.total too, or a call could wait for ever";
        require(
            !self.has_bulkhead || queue.room == 0 || wait_is_bounded,
            "bulkhead.queue",
            queue.room,
            advice,
        )
    }

    pub(super) fn instantiate(self: &Arc<Self>, watch: Arc<Watch>) -> Instance {
        let (mut breaker, mut bulkhead) = (self.breaker.clone(), self.bulkhead.clone());
        watch.observe(&mut breaker.reporter);
        watch.observe(&mut bulkhead.reporter);
        let retry = self.retry_for(&watch).build().expect(CHECKED);
        Instance {
            breaker: breaker.build().expect(CHECKED),
            bulkhead: bulkhead.build().expect(CHECKED),
            hedge: self.hedge_for(&retry, &watch),
            bucket: self.rate_limit.map(|rate| bucket(rate, &watch)),
            retry,
            blueprint: self.clone(),
            watch,
        }
    }

    /// These settings with the state of `old`.
    pub(super) fn take_over(self: &Arc<Self>, old: &Instance) -> Instance {
        old.breaker.reconfigure(&self.breaker);
        old.bulkhead.reconfigure(&self.bulkhead);
        let watch = &old.watch;
        let retry = self.retry_for(watch).rebuild(&old.retry).expect(CHECKED);
        let hedge =
            self.hedge_for(&retry, watch).inspect(|hedge| hedge.learn_from(old.hedge.as_ref()));
        let bucket = self.rate_limit.map(|rate| match &old.bucket {
            Some(bucket) => bucket.with_rate(rate),
            None => bucket(rate, watch),
        });
        Instance { retry, hedge, bucket, blueprint: self.clone(), ..old.clone() }
    }

    fn hedge_for(&self, retry: &RetryLayer, watch: &Arc<Watch>) -> Option<HedgeLayer> {
        let mut hedge =
            HedgeLayer::builder(OnError::new(), self.hedge?).budget(retry.budget().cloned());
        watch.observe(&mut hedge.reporter);
        Some(hedge.build().expect(CHECKED))
    }

    fn retry_for(&self, watch: &Arc<Watch>) -> RetryBuilder<OnError> {
        let mut retry = self.retry.clone();
        watch.observe(&mut retry.reporter);
        retry
    }

    /// The limit on each attempt. The default gives way to the total if the call goes only once.
    #[inline(always)]
    pub(super) fn attempt_for(&self, is_idempotent: impl FnOnce() -> bool) -> Option<TimeLimit> {
        let goes_once = || self.retry.plan.max_attempts == 1 || !is_idempotent();
        self.attempt.filter(|attempt| !(attempt.is_default && self.total.is_some() && goes_once()))
    }

    pub(super) fn name(&self) -> &Arc<str> {
        &self.breaker.name
    }
}

fn bucket(rate: Rate, watch: &Arc<Watch>) -> Arc<Bucket> {
    let mut reporter = Reporter::default();
    watch.observe(&mut reporter);
    Bucket::new(rate, reporter)
}

const CHECKED: &str = "a blueprint's settings have been checked";

fn time_limit(field: &'static str, limit: Limit, default: Duration) -> Checked<Option<TimeLimit>> {
    Ok(match limit {
        Limit::Default => Some(TimeLimit { limit: default, is_default: true }),
        Limit::Set(limit) => {
            require_time(field, limit).map(|()| Some(TimeLimit { limit, is_default: false }))?
        }
        Limit::Off => None,
    })
}
