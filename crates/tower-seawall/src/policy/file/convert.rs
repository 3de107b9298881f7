//! From a file's tables to policies.

use std::time::Duration;

use super::{
    format::{
        BreakerTable, BulkheadTable, CooldownTable, HedgeTable, PolicyFile, PolicyTable, RateTable,
        RetryTable, RouteTable, TimeoutTable, TripTable,
    },
    values::{Inherit, Switch, Time, TimeOr},
};
use crate::{
    Policies, Policy,
    breaker::{Cooldown, Trip, Window},
    hedge::Delay,
    keyed::KeyLimits,
    policy::{InvalidPolicy, Route, resolved::Side, set::Place, settings::Limit},
    protocol::Tuning,
    rate_limit::Rate,
    retry::{Backoff, Budget, BudgetBuilder},
    setting::{Checked, InvalidSetting},
};

/// The name of the policy in `[defaults]`.
pub(super) const DEFAULTS: &str = "default";

impl PolicyFile {
    pub(super) fn into_policies(self) -> Result<Policies, InvalidPolicy> {
        let Self { version: _, defaults, policies: named, routes } = self;
        let mut defaults = defaults.unwrap_or_default();
        if let Some(Switch::Set(RetryTable { unprocessed: Some(statuses), .. })) =
            &mut defaults.retry
        {
            // Every policy gets a copy.
            statuses.sort_unstable();
            statuses.dedup();
        }
        let convert = |name: &str, own: PolicyTable| {
            own.into_policy(name, &defaults)
                .map_err(|setting| InvalidPolicy { place: Place::Policy(name.into()), setting })
        };
        let mut policies = Policies::new(convert(DEFAULTS, PolicyTable::default())?);
        // Before the defaults are copied, since only valid ones are known to be small.
        policies.plan(Side::Client)?;
        for (name, table) in named {
            policies = policies.policy(convert(&name, table)?);
        }
        Ok(routes.into_iter().map(RouteTable::into_route).fold(policies, Policies::route))
    }
}

impl RouteTable {
    fn into_route(self) -> Route {
        let route = Route {
            idempotent: self.idempotent,
            policy: self.policy.map(Into::into),
            ..Route::new(self.path)
        };
        route.with(self.methods, |route, methods| route.methods(methods.as_slice()))
    }
}

trait With: Sized {
    /// Applies `set` if the file has the `value`.
    fn with<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }
}

impl<T> With for T {}

impl<T: Default> Switch<T> {
    /// The settings, unless they are turned off.
    fn on(self) -> Option<T> {
        match self {
            Self::Flag(on) => on.then(T::default),
            Self::Set(table) => Some(table),
        }
    }
}

fn time(value: Option<Time>) -> Option<Duration> {
    value.map(|Time(time)| time)
}

fn limit(value: Option<Switch<Time>>) -> Limit {
    match value {
        None | Some(Switch::Flag(true)) => Limit::Default,
        Some(Switch::Flag(false)) => Limit::Off,
        Some(Switch::Set(Time(limit))) => Limit::Set(limit),
    }
}

/// A setting that has no default, so that `true` cannot mean anything.
fn amount<T>(field: &'static str, value: Option<Switch<T>>) -> Checked<Option<T>> {
    match value {
        None | Some(Switch::Flag(false)) => Ok(None),
        Some(Switch::Flag(true)) => Err(InvalidSetting::new(field, true, "an amount, or false")),
        Some(Switch::Set(amount)) => Ok(Some(amount)),
    }
}

impl PolicyTable {
    /// A server takes no retry, hedge or breaker from `[defaults]`: those would run its handlers again,
    /// or let one bad route shut the others.
    fn into_policy(self, name: &str, defaults: &Self) -> Checked<Policy> {
        let (own_retry, own_breaker) = (self.retry.is_some(), self.breaker.is_some());
        let own_hedge = self.hedge.is_some();
        let mut policy = self.inherit(defaults).apply(name)?;
        policy.hedge_is_for_clients = policy.hedge.is_some() && !own_hedge;
        policy.retry.on = policy.retry.on.filter(|on| own_retry || !on);
        policy.breaker.on = policy.breaker.on.filter(|on| own_breaker || !on);
        Ok(policy)
    }

    fn apply(self, name: &str) -> Checked<Policy> {
        let mut policy = Policy::new(name);
        policy = match self.timeout.map(Switch::on) {
            Some(Some(timeout)) => timeout.apply(policy)?,
            Some(None) => policy.attempt_timeout(None).total_timeout(None).body_idle(None),
            None => policy,
        };
        policy = match self.retry.map(Switch::on) {
            Some(Some(retry)) => retry.apply(policy),
            Some(None) => policy.no_retry(),
            None => policy,
        };
        policy = match self.breaker.map(Switch::on) {
            Some(Some(breaker)) => breaker.apply(policy)?,
            Some(None) => policy.no_breaker(),
            None => policy,
        };
        policy = match self.bulkhead.map(Switch::on) {
            Some(Some(bulkhead)) => bulkhead.apply(policy)?,
            Some(None) => policy.no_bulkhead(),
            None => policy,
        };
        policy.hedge = self.hedge.and_then(Switch::on).map(HedgeTable::into_delay).transpose()?;
        policy.rate_limit =
            self.rate_limit.and_then(Switch::on).map(RateTable::into_rate).transpose()?;
        let KeyLimits { max, idle } = KeyLimits::default();
        Ok(policy.with(self.keys, |policy, keys| match keys.on() {
            Some(keys) => policy.keys(keys.max.unwrap_or(max), time(keys.idle).unwrap_or(idle)),
            None => policy.no_keys(),
        }))
    }
}

impl TimeoutTable {
    fn apply(self, policy: Policy) -> Checked<Policy> {
        Ok(Policy {
            attempt: limit(self.attempt),
            total: limit(self.total),
            body_idle: limit(self.body_idle),
            deadline: time(amount("timeout.deadline", self.deadline)?),
            ..policy
        })
    }
}

impl RetryTable {
    fn apply(self, mut policy: Policy) -> Policy {
        policy.tuning = Tuning {
            idempotent: None,
            server_errors: self.server_errors.unwrap_or_default(),
            idempotency_key: self.idempotency_key.unwrap_or_default(),
            unprocessed: self.unprocessed.unwrap_or_default(),
            replay_limit: self.replay_limit,
        };
        let table = self.backoff.unwrap_or_default();
        let backoff = time(table.base)
            .map_or_else(Backoff::default, Backoff::exponential)
            .with(table.factor, Backoff::factor)
            .with(time(table.max), Backoff::max)
            .with(table.jitter, Backoff::jitter);
        policy.retry.builder.own_budget =
            self.budget.unwrap_or(Switch::Flag(true)).on().map(|table| {
                Budget::builder()
                    .with(table.tokens, BudgetBuilder::tokens)
                    .with(table.per_success, BudgetBuilder::per_success)
                    .with(table.per_second, BudgetBuilder::per_second)
            });
        policy.retry(|retry| {
            retry
                .backoff(backoff)
                .with(self.max_attempts, |retry, attempts| retry.max_attempts(attempts))
                .with(time(self.max_hint), |retry, longest| retry.max_hint(longest))
        })
    }
}

impl BreakerTable {
    fn apply(self, policy: Policy) -> Checked<Policy> {
        let rules = self.trip.iter().flat_map(|trip| trip.as_slice()).map(TripTable::to_trip);
        let rules = rules.collect::<Checked<Vec<_>>>()?;
        let trip = (!rules.is_empty()).then(|| Trip::any(rules));
        if self.trip.is_some() && trip.is_none() {
            return Err(InvalidSetting::new(
                "breaker.trip",
                format_args!("empty"),
                "one rule or more, or breaker = false",
            ));
        }
        let cooldown = match self.cooldown {
            Some(TimeOr::Time(Time(fixed))) => Cooldown::fixed(fixed),
            Some(TimeOr::Table(table)) => table.into_cooldown()?,
            None => Cooldown::default(),
        };
        Ok(policy.with(self.counts, Policy::breaker_counts).breaker(|breaker| {
            breaker
                .trip(trip.unwrap_or_default())
                .cooldown(cooldown)
                .dry_run(self.dry_run.unwrap_or_default())
                .with(self.probes, |breaker, probes| breaker.probes(probes))
                .with(self.concurrent_probes, |breaker, probes| breaker.concurrent_probes(probes))
                .with(time(self.probe_timeout), |breaker, limit| breaker.probe_timeout(limit))
        }))
    }
}

impl TripTable {
    fn to_trip(&self) -> Checked<Trip> {
        let window = match (self.calls, time(self.within)) {
            (Some(calls), None) => Some(Window::calls(calls)),
            (None, Some(span)) => Some(Window::time(span)),
            _ => None,
        };
        let window = window.map(|window| window.with(self.minimum, Window::minimum));
        let counts_calls = self.calls.or(self.minimum).is_some();
        let (slow, average, within) =
            (time(self.slower_than), time(self.average_over), time(self.within));
        Ok(match (self.consecutive, self.failures, self.rate, slow, average, window, within) {
            (None, None, None, None, None, _, None) if !counts_calls => Trip::default(),
            (Some(failures), None, None, None, None, _, None) if !counts_calls => {
                Trip::consecutive(failures)
            }
            (None, Some(failures), None, None, None, _, Some(within)) if !counts_calls => {
                Trip::failures(failures, within)
            }
            (None, None, Some(rate), None, None, Some(window), _) => {
                Trip::failure_rate(rate, window)
            }
            (None, None, Some(rate), Some(slow), None, Some(window), _) => {
                Trip::slow_rate(rate, slow, window)
            }
            (None, None, None, None, Some(over), Some(window), _) => {
                Trip::average_latency(over, window)
            }
            _ => {
                let advice = "consecutive alone, failures with within, or else rate or average_over with one of calls \
                              and within; to combine rules, list them";
                return Err(InvalidSetting::new(
                    "breaker.trip",
                    format_args!("not one whole rule"),
                    advice,
                ));
            }
        })
    }
}

impl CooldownTable {
    fn into_cooldown(self) -> Checked<Cooldown> {
        match (time(self.base), self.factor, time(self.max)) {
            (None, None, None) => Ok(Cooldown::default()),
            (Some(base), factor, Some(max)) => {
                Ok(Cooldown::growing(base, factor.unwrap_or(2.0), max))
            }
            _ => Err(InvalidSetting::new(
                "breaker.cooldown",
                format_args!("incomplete"),
                "both base and max, or one fixed time",
            )),
        }
    }
}

impl BulkheadTable {
    fn apply(self, policy: Policy) -> Checked<Policy> {
        // A policy that turns an inherited queue off has no use for the wait that came with it.
        let has_no_queue = matches!(self.queue, Some(Switch::Flag(false) | Switch::Set(0)));
        let max_wait = time(amount("bulkhead.max_wait", self.max_wait)?).filter(|_| !has_no_queue);
        let length = amount("bulkhead.queue", self.queue)?.unwrap_or_default();
        Ok(policy.bulkhead(|bulkhead| {
            bulkhead
                .with(self.limit, |bulkhead, limit| bulkhead.limit(limit))
                .with(self.adaptive.and_then(Switch::on), |bulkhead, bounds| {
                    let min = bounds.min.unwrap_or(1);
                    bulkhead.adaptive(min..=bounds.max.unwrap_or(min.max(1024)))
                })
                .queue(length, max_wait.unwrap_or(Duration::MAX))
        }))
    }
}

impl HedgeTable {
    fn into_delay(self) -> Checked<Delay> {
        match (time(self.after), self.percentile) {
            (Some(after), None) => Ok(Delay::fixed(after)),
            (None, Some(percentile)) => Ok(Delay::percentile(percentile)),
            _ => Err(InvalidSetting::new(
                "hedge",
                format_args!("not one delay"),
                "one of after and percentile",
            )),
        }
    }
}

impl RateTable {
    fn into_rate(self) -> Checked<Rate> {
        let missing = || {
            InvalidSetting::new(
                "rate_limit.rate",
                format_args!("missing"),
                "the tokens for each period",
            )
        };
        Ok(Rate::new(
            self.rate.ok_or_else(missing)?,
            time(self.per).unwrap_or(Duration::from_secs(1)),
        )
        .with(self.burst, Rate::burst)
        .with(time(amount("rate_limit.max_wait", self.max_wait)?), Rate::max_wait)
        .with(time(amount("rate_limit.pause", self.pause)?), Rate::pause_on_hint))
    }
}
