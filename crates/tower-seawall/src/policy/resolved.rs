//! A policy's settings once they are checked and every default is filled in.

use std::{ops::Deref, sync::Arc, time::Duration};

use super::{
    Counts, Policy,
    monitor::{KeyObserver, Listeners, Monitor},
    settings::{DEFAULT_ATTEMPT, MODEL_SILENCE, TimeLimit},
    time_limits::Limits,
};
use crate::{
    BulkheadLayer, CircuitBreakerLayer, OnError,
    breaker::{CircuitBreakerBuilder, Trip},
    clock::Span,
    driver::{Core, Delay, Hedging},
    keyed::KeyLimits,
    rate_limit::{Quota, Rate, Unit},
    retry::DEFAULT_MAX_HINT,
    setting::{Checked, printable, require, require_time},
    timeout::Idle,
};

const MOST_RATES: usize = 8;
/// A model's calls come in batches, which would rather wait than fail.
const MODELS_QUEUE: usize = 100_000;

/// Which end of a call a policy is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "config", derive(serde::Deserialize))]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "Direction"))]
pub(super) enum Side {
    #[cfg_attr(feature = "config", serde(rename = "outbound"))]
    Client,
    #[cfg_attr(feature = "config", serde(rename = "inbound"))]
    Server,
}

#[derive(Debug)]
pub(super) struct Resolved {
    /// A pattern that is off is still there, set so that it never acts. A reload can then
    /// turn the pattern on.
    policy: Policy,
    side: Side,
    pub(super) idle: Idle,
    pub(super) limits: Limits,
    pub(super) has_breaker: bool,
    pub(super) has_bulkhead: bool,
    pub(super) listeners: Listeners,
}

impl Deref for Resolved {
    type Target = Policy;

    #[inline]
    fn deref(&self) -> &Policy {
        &self.policy
    }
}

/// One key's state.
#[derive(Debug)]
pub(super) struct KeyState {
    pub(super) core: Core,
    pub(super) breaker: CircuitBreakerLayer,
    pub(super) counts: Counts,
    #[cfg(feature = "balance")]
    pub(super) balance: Option<crate::balance::BalanceGate>,
    pub(super) bulkhead: BulkheadLayer,
    pub(super) quota: Option<Arc<Quota>>,
    pub(super) monitor: Arc<Monitor>,
    pub(super) resolved: Arc<Resolved>,
    pub(super) observer: Arc<KeyObserver>,
}

impl KeyState {
    /// Whether it has replicas, a rate limit, or a breaker that counts whole calls.
    #[inline]
    pub(super) fn has_rare_gates(&self) -> bool {
        let has_replicas = cfg_select! {
            feature = "balance" => self.balance.is_some(),
            _ => false,
        };
        has_replicas | self.quota.is_some() | (self.counts == Counts::Calls)
    }
}

impl Resolved {
    pub(super) fn new(mut policy: Policy, side: Side) -> Checked<Self> {
        policy.check_each()?;
        #[cfg(feature = "balance")]
        policy.balance.resolve(side)?;
        let is_client = side == Side::Client;
        let has_breaker = policy.breaker_on.unwrap_or(is_client);
        policy.sheds &= !is_client;
        let has_bulkhead = policy.bulkhead_on.unwrap_or(true);
        policy.hedge = policy.hedge.filter(|_| is_client || !policy.hedge_is_for_clients);
        if !policy.retry_on.unwrap_or(is_client) {
            policy.retry = policy.retry.max_attempts(1);
            if policy.hedge.is_none() {
                policy.retry = policy.retry.budget(None);
            }
        }
        // Each replica may have a quota of its own.
        let has_replicas = cfg_select! {
            feature = "balance" => policy.balance.replicas.is_some(),
            _ => false,
        };
        policy.tuning.paced =
            is_client && policy.pace.unwrap_or(policy.tuning.llm && !has_replicas);
        policy.retry.plan.is_paced = policy.tuning.paced;
        if policy.between_tokens.is_some_and(|limit| limit.is_default) {
            policy.between_tokens = policy
                .body_idle
                .and_then(|idle| if idle.is_default { policy.between_tokens } else { Some(idle) });
        }
        if !has_breaker {
            policy.breaker = policy.breaker.trip(Trip::any([]));
        }
        policy.force = policy.force.filter(|_| is_client || !policy.force_is_for_clients);
        if let Some(force) = policy.force {
            policy.breaker = policy.breaker.forced(Some(force.state())).dry_run(false);
        }
        let calls_end = policy.total.is_some() || policy.deadline.is_some();
        if policy.tuning.llm && is_client && policy.bulkhead_on.is_none() && calls_end {
            policy.bulkhead.settings.room = MODELS_QUEUE;
        }
        let Policy { name, retry, breaker, bulkhead, bulkhead_on, .. } = &mut policy;
        if !has_bulkhead {
            (bulkhead.settings.limit, bulkhead.settings.adaptive) = (usize::MAX, None);
        }
        // Or clients that stop reading could hold every one of a server's default slots.
        bulkhead.settings.ends_at_head = !bulkhead_on.unwrap_or(is_client);
        breaker.name = name.clone();
        // Named here, so that every key shares the one copy.
        let reporters = [&mut retry.reporter, &mut breaker.reporter, &mut bulkhead.reporter];
        let listeners = reporters.map(|reporter| {
            reporter.set_name(name);
            reporter.take_listeners()
        });
        policy.bulkhead.settings.body_idle = match policy.body_idle {
            Some(TimeLimit { is_default: true, .. }) => Span::seconds(60),
            limit => limit.map(|limit| limit.limit).into(),
        };
        let idle = match policy.body_idle {
            Some(TimeLimit { is_default: true, .. }) => {
                Idle::DEFAULT.for_request(policy.tuning.llm.then_some(MODEL_SILENCE))
            }
            limit => Idle::set(limit.map(|limit| limit.limit)),
        };
        let mut resolved = Self {
            policy,
            side,
            idle,
            limits: Limits::default(),
            has_breaker,
            has_bulkhead,
            listeners,
        };
        resolved.stretch_defaults();
        resolved.limits = Limits::of(&resolved);
        resolved.check().map(|()| resolved)
    }

    /// Makes the default time limits long enough for all that the user has set.
    fn stretch_defaults(&mut self) {
        let (plan, set_attempt) = (&self.retry.plan, self.attempt.and_then(TimeLimit::if_set));
        let set_total = self.total.and_then(TimeLimit::if_set);
        let set_outer = set_total.into_iter().chain(self.deadline).min().unwrap_or_default();
        let waits = [
            self.max_wait(),
            self.rate_wait(),
            self.first_token,
            self.hedge.and_then(Delay::fixed_time),
            Some(plan.backoff.longest_total(plan.max_attempts - 1)),
            Some(plan.max_hint).filter(|hint| *hint != DEFAULT_MAX_HINT),
        ];
        let last_attempt = set_attempt.unwrap_or(DEFAULT_ATTEMPT);
        let after_waits = waits.into_iter().flatten().fold(last_attempt, Duration::saturating_add);
        let all_attempts = set_attempt.unwrap_or_default().saturating_mul(plan.max_attempts);
        let least = all_attempts.max(after_waits).max(set_outer);
        self.policy.attempt = self.attempt.map(|it| it.at_least(set_outer / plan.max_attempts));
        self.policy.total = self.total.map(|total| total.at_least(least));
    }

    /// How long a call may wait for a slot, if that is set.
    fn max_wait(&self) -> Option<Duration> {
        Some(self.bulkhead.settings.max_wait)
            .filter(|wait| self.has_bulkhead && *wait != Duration::MAX)
    }

    /// How long a call may wait for a stated rate, if there is one.
    pub(super) fn rate_wait(&self) -> Option<Duration> {
        self.rates.iter().map(|rate| rate.max_wait).max()
    }

    pub(super) fn is_server(&self) -> bool {
        self.side == Side::Server
    }

    /// Refuses what no single layer can: the policy's own settings, and contradictions.
    fn check(&self) -> Checked {
        self.keys.map_or(Ok(()), KeyLimits::check)?;
        self.hedge.map_or(Ok(()), Delay::check)?;
        require(
            self.rates.len() <= MOST_RATES,
            "rate_limits",
            self.rates.len(),
            "at most 8 rates",
        )?;
        self.rates.iter().copied().try_for_each(Rate::check)?;
        let counts_tokens = self.rates.iter().any(|rate| rate.unit == Unit::Tokens);
        let advice = "llm = true too, or nothing knows a request's tokens";
        require(self.tuning.llm || !counts_tokens, "rate_limit.unit", "tokens", advice)?;
        for status in &self.tuning.unprocessed {
            let advice = "statuses from 400 to 599, such as 429";
            require((400..600).contains(status), "retry.unprocessed", status, advice)?;
        }
        let (room, max_wait) = (self.bulkhead.settings.room, self.max_wait());
        if let Some(wait) = max_wait {
            let advice = "bulkhead.queue too, or nothing ever waits";
            require(room > 0, "bulkhead.max_wait", wait, advice)?;
        }
        let total = self.total.map(|total| total.limit);
        for (field, limit) in [("timeout.total", total), ("timeout.deadline", self.deadline)] {
            let Some(limit) = limit else { continue };
            require_time(field, limit)?;
            let advice = format_args!("at most {field}, which is {limit:?}");
            for (field, wait) in [
                ("timeout.attempt", self.attempt.and_then(TimeLimit::if_set)),
                ("bulkhead.max_wait", max_wait),
                ("timeout.first_token", self.first_token),
                ("rate_limit.max_wait", self.rate_wait()),
                ("hedge.after", self.hedge.and_then(Delay::fixed_time)),
            ] {
                wait.map_or(Ok(()), |wait| require(wait <= limit, field, wait, advice))?;
            }
        }
        let wait_is_bounded = max_wait.or(total).or(self.deadline).is_some();
        let advice = "bulkhead.max_wait or timeout.total too, or a call could wait for ever";
        require(!self.has_bulkhead || room == 0 || wait_is_bounded, "bulkhead.queue", room, advice)
    }

    /// One key's state under these settings. It takes over the `old` state, if the key has one.
    pub(super) fn key_state(
        self: &Arc<Self>,
        observer: Arc<KeyObserver>,
        old: Option<&KeyState>,
    ) -> KeyState {
        let mut breaker = self.key_breaker();
        let (breaker, bulkhead) = if let Some(old) = old {
            old.breaker.reconfigure(&breaker);
            old.bulkhead.reconfigure(&self.bulkhead);
            (old.breaker.clone(), old.bulkhead.clone())
        } else {
            let mut bulkhead = self.bulkhead.clone();
            observer.observe(&mut breaker.reporter);
            observer.observe(&mut bulkhead.reporter);
            (breaker.build().expect(CHECKED), bulkhead.build().expect(CHECKED))
        };
        let mut core =
            self.retry.core(old.and_then(|old| old.core.budget.as_ref())).expect(CHECKED);
        observer.observe(&mut core.reporter);
        core.hedging = self
            .hedge
            .map(|delay| Hedging::new(delay, old.and_then(|old| old.core.hedging.as_deref())));
        let (rates, is_paced) = (&self.rates, self.tuning.paced);
        let quota = (is_paced || !rates.is_empty()).then(|| {
            let kept = old.and_then(|old| old.quota.clone());
            kept.inspect(|quota| quota.set_limits(rates, is_paced))
                .unwrap_or_else(|| Quota::new(rates, is_paced, core.reporter.clone()))
        });
        let (counts, monitor, resolved) = (self.counts, observer.monitor.clone(), self.clone());
        KeyState {
            core,
            breaker,
            counts,
            #[cfg(feature = "balance")]
            balance: None,
            bulkhead,
            quota,
            monitor,
            resolved,
            observer,
        }
    }

    /// Beside the replicas' own breakers, a key's never trips. It can still be forced open.
    fn key_breaker(&self) -> CircuitBreakerBuilder<OnError> {
        #[cfg(feature = "balance")]
        if self.has_replica_breakers() {
            return self.breaker.clone().trip(Trip::any([]));
        }
        self.breaker.clone()
    }

    /// The limit on each attempt. The default gives way to the total if the call goes only once.
    pub(super) fn attempt_for(&self, is_idempotent: bool) -> Option<TimeLimit> {
        let goes_once = self.retry.plan.max_attempts == 1 || !is_idempotent;
        // A model's default total has room for waits and retries, which no one attempt needs.
        let has_total = || self.total.is_some_and(|total| !(total.is_default && self.tuning.llm));
        self.attempt.filter(|attempt| !(attempt.is_default && goes_once && has_total()))
    }
}

const CHECKED: &str = "resolved settings have been checked";

impl Policy {
    /// Checks each pattern as it was given, even one that is off.
    fn check_each(&self) -> Checked {
        let name = self.name();
        require(printable(name) == name, "name", name, "a name with no control characters")?;
        self.retry.clone().build()?;
        self.breaker.clone().build()?;
        self.bulkhead.clone().build()?;
        let check = |field, time: Option<TimeLimit>| {
            time.map_or(Ok(()), |time| require_time(field, time.limit))
        };
        check("timeout.attempt", self.attempt)?;
        check("timeout.total", self.total)?;
        check("timeout.first_token", self.first_token.map(TimeLimit::exact))?;
        check("timeout.between_tokens", self.between_tokens)?;
        check("timeout.body_idle", self.body_idle)
    }
}
