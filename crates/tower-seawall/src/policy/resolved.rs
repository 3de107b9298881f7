//! A policy's settings once they are checked and every default is filled in.

use std::{sync::Arc, time::Duration};

use super::{
    Counts, Policy,
    monitor::{KeyObserver, Listeners, Monitor},
    settings::{DEFAULT_ATTEMPT, Limit},
};
use crate::{
    BulkheadLayer, CircuitBreakerLayer, OnError,
    breaker::{CircuitBreakerBuilder, Trip},
    bulkhead::BulkheadBuilder,
    driver::{Core, Delay, Hedging},
    keyed::KeyLimits,
    plumbing::Shared,
    rate_limit::{Quota, Rate},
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
pub(super) struct Resolved {
    pub(super) side: Side,
    pub(super) attempt: Option<TimeLimit>,
    pub(super) total: Option<TimeLimit>,
    pub(super) idle: Idle,
    pub(super) deadline: Option<Duration>,
    pub(super) counts: Counts,
    pub(super) keys: Option<KeyLimits>,
    /// A pattern that is off is still there, set so that it never acts. A reload can then
    /// turn the pattern on.
    pub(super) retry: RetryBuilder<OnError>,
    pub(super) breaker: CircuitBreakerBuilder<OnError>,
    pub(super) bulkhead: BulkheadBuilder<OnError>,
    pub(super) hedge: Option<Delay>,
    pub(super) rate_limit: Option<Rate>,
    pub(super) has_breaker: bool,
    pub(super) has_bulkhead: bool,
    pub(super) listeners: Listeners,
}

/// One key's state.
#[derive(Debug)]
pub(super) struct KeyState {
    pub(super) core: Core,
    pub(super) breaker: CircuitBreakerLayer,
    pub(super) counts: Counts,
    pub(super) bulkhead: BulkheadLayer,
    pub(super) quota: Option<Arc<Quota>>,
    pub(super) monitor: Arc<Monitor>,
    pub(super) resolved: Arc<Resolved>,
    observer: Arc<KeyObserver>,
}

impl Resolved {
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
        let mut resolved = Self {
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
        resolved.stretch_defaults(set_attempt);
        resolved.check(policy, set_attempt).map(|()| resolved)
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

    /// A new key's state.
    pub(super) fn instantiate(self: &Arc<Self>, observer: Arc<KeyObserver>) -> Shared<KeyState> {
        let (mut breaker, mut bulkhead) = (self.breaker.clone(), self.bulkhead.clone());
        observer.observe(&mut breaker.reporter);
        observer.observe(&mut bulkhead.reporter);
        self.assemble(
            breaker.build().expect(CHECKED),
            bulkhead.build().expect(CHECKED),
            observer,
            None,
        )
    }

    /// These settings with the state of `old`.
    pub(super) fn take_over(self: &Arc<Self>, old: &KeyState) -> Shared<KeyState> {
        old.breaker.reconfigure(&self.breaker);
        old.bulkhead.reconfigure(&self.bulkhead);
        self.assemble(old.breaker.clone(), old.bulkhead.clone(), old.observer.clone(), Some(old))
    }

    fn assemble(
        self: &Arc<Self>,
        breaker: CircuitBreakerLayer,
        bulkhead: BulkheadLayer,
        observer: Arc<KeyObserver>,
        old: Option<&KeyState>,
    ) -> Shared<KeyState> {
        let mut core =
            self.retry.core(old.and_then(|old| old.core.budget.as_ref())).expect(CHECKED);
        observer.observe(&mut core.reporter);
        core.hedging = self
            .hedge
            .map(|delay| Hedging::new(delay, old.and_then(|old| old.core.hedging.as_deref())));
        let quota = self.rate_limit.map(|rate| {
            let kept = old.and_then(|old| old.quota.clone()).inspect(|quota| quota.set_rate(rate));
            kept.unwrap_or_else(|| Quota::new(rate, core.reporter.clone()))
        });
        let (counts, monitor, resolved) = (self.counts, observer.monitor.clone(), self.clone());
        Shared::new(KeyState {
            core,
            breaker,
            counts,
            bulkhead,
            quota,
            monitor,
            resolved,
            observer,
        })
    }

    /// The limit on each attempt. The default gives way to the total if the call goes only once.
    #[inline(always)]
    pub(super) fn attempt_for(&self, is_idempotent: impl FnOnce() -> bool) -> Option<TimeLimit> {
        let goes_once = || self.retry.plan.max_attempts == 1 || !is_idempotent();
        self.attempt.filter(|attempt| !(attempt.is_default && self.total.is_some() && goes_once()))
    }

    #[cfg(feature = "config")]
    pub(super) fn name(&self) -> &Arc<str> {
        &self.breaker.name
    }
}

const CHECKED: &str = "resolved settings have been checked";

fn time_limit(field: &'static str, limit: Limit, default: Duration) -> Checked<Option<TimeLimit>> {
    Ok(match limit {
        Limit::Default => Some(TimeLimit { limit: default, is_default: true }),
        Limit::Set(limit) => {
            require_time(field, limit).map(|()| Some(TimeLimit { limit, is_default: false }))?
        }
        Limit::Off => None,
    })
}
