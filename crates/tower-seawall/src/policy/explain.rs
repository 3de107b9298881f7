//! What a policy does, in plain words.

use std::{sync::Arc, time::Duration};

use super::{
    Counts, InvalidPolicy, Policies, Route,
    form::Form,
    resolved::{Resolved, Side},
    settings::Force,
};
use crate::{
    driver::{Kind, MOST_WAITING},
    rate_limit::{Rate, Unit},
    shed::Priority,
    strain::RESTART_TIME,
    words::{Percent, Time, count},
};

/// What one policy does on a client, in plain words, and what is risky about it.
///
/// ```
/// use std::time::Duration;
///
/// let policies: tower_seawall::Policies = r#"
///     [defaults]
///     timeout.attempt = "1s"
///     retry = false
///     breaker.trip = { consecutive = 1 }
/// "#.parse()?;
/// let explanation = &policies.explain()?[0];
/// assert_eq!(explanation.longest_call, Some(Duration::from_secs(1)));
/// assert!(explanation.warnings[0].contains("threshold of 1"));
/// # Ok::<_, tower_seawall::BoxError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// The policy's name.
    pub name: Arc<str>,
    /// The longest that a call which may be repeated waits for its response's head, unless the
    /// dependency asks for longer waits. `None` is for ever.
    pub longest_call: Option<Duration>,
    /// The most attempts that one call can make.
    pub most_attempts: u64,
    /// Each topic, and its sentences. The wording is for people, and may change.
    pub topics: Vec<(&'static str, String)>,
    /// Settings that are valid, and yet tend to cause an incident or to make one worse.
    pub warnings: Vec<&'static str>,
}

impl Policies {
    /// Explains each policy, starting with the one for calls that match no route.
    pub fn explain(&self) -> Result<Vec<Explanation>, InvalidPolicy> {
        let revision = self.0.revision();
        let plan = revision.plan(Form::ON_ERROR)?;
        let mut routes = vec![Vec::new(); plan.policies.len()];
        routes[0].push("calls that match no route".to_owned());
        for (route, &(policy, _)) in revision.definition.routes.iter().zip(&plan.routes) {
            routes[policy].push(describe_route(route));
        }
        let policies = plan.policies.iter().zip(routes);
        Ok(policies.map(|(resolved, routes)| resolved.explain(&routes)).collect())
    }
}

const PACING: &str =
    "Calls wait their turn for the quotas that responses report, within their time limits.";

fn describe_rate(rate: Rate) -> String {
    let unit = if rate.unit == Unit::Requests { "request" } else { "token" };
    let excess = match rate.max_wait {
        Duration::ZERO => "is rejected at once".to_owned(),
        wait => format!("waits for up to {}, or else is rejected", Time(wait)),
    };
    let pause = match rate.longest_pause {
        Duration::ZERO => String::new(),
        pause => format!(" The dependency can pause all calls for up to {}.", Time(pause)),
    };
    let spread = match rate.burst {
        Some(burst) => format!(" every {}, and save up {burst} for a burst", Time(rate.per)),
        None => format!(" in any {}", Time(rate.per)),
    };
    format!(
        "Attempts may spend {}{spread}. One that finds too few {excess}.{pause}",
        count(rate.tokens as usize, unit),
    )
}

fn describe_route(Route { path, host, side, methods, idempotent, priority, .. }: &Route) -> String {
    let methods = methods.as_ref().map_or("any method on".to_owned(), |list| list.join(", "));
    let repeats = match idempotent {
        Some(true) => " (safe to repeat)",
        Some(false) => " (not safe to repeat)",
        None => "",
    };
    let priority = match priority {
        Some(Priority::Critical) => " (never shed)",
        Some(Priority::Low) => " (shed first)",
        _ => "",
    };
    let direction = match side {
        Some(Side::Client) => "outbound ",
        Some(Side::Server) => "inbound ",
        None => "",
    };
    let [host, path] = [host, path].map(|part| part.as_deref().unwrap_or_default());
    format!("{direction}{methods} {host}{path}{repeats}{priority}")
}

impl Resolved {
    fn explain(&self, routes: &[String]) -> Explanation {
        let takes = match routes {
            [] => "Only the calls that ask for it by name.".to_owned(),
            _ => format!("It takes {}.", routes.join("; ")),
        };
        let mut topics = vec![
            ("calls", takes),
            ("time", self.describe_time()),
            ("load", self.describe_load()),
            ("breaker", self.describe_breaker()),
            ("bulkhead", self.describe_bulkhead()),
        ];
        #[cfg(feature = "balance")]
        topics.extend(self.balance.replicas.iter().map(|replicas| {
            let each = "Each has its own breaker, and a retry goes at once to another.";
            ("replicas", format!("Attempts go to {}. {each}", replicas.describe()))
        }));
        topics.extend(self.describe_restart().map(|words| ("restart", words)));
        topics.extend(self.describe_hedge().map(|words| ("hedge", words)));
        topics.extend(self.rates.iter().map(|rate| ("rate limit", describe_rate(*rate))));
        topics.extend(self.tuning.paced.then(|| ("pacing", PACING.to_owned())));
        topics.extend(self.describe_model().map(|words| ("model", words)));
        Explanation {
            name: self.name.clone(),
            longest_call: self.longest_call(self.longest_waits()),
            most_attempts: self.most_attempts(),
            topics,
            warnings: self.warnings(),
        }
    }

    fn retries(&self) -> u32 {
        self.retry.plan.max_attempts - 1
    }

    /// A hedge can double each attempt.
    fn most_attempts(&self) -> u64 {
        u64::from(self.retry.plan.max_attempts) << u8::from(self.hedge.is_some())
    }

    /// The limit on the whole call.
    fn outer_limit(&self) -> Option<Duration> {
        [self.total.map(|total| total.limit), self.deadline].into_iter().flatten().min()
    }

    fn attempt_limit(&self) -> Option<Duration> {
        self.attempt_for(true).map(|attempt| attempt.limit)
    }

    /// The longest that an attempt waits for a token and a slot.
    fn admission_wait(&self) -> Duration {
        let queue = self.bulkhead.settings;
        let slot =
            if self.has_bulkhead && queue.room > 0 { queue.max_wait } else { Duration::ZERO };
        let turn = if self.tuning.paced { self.outer_limit() } else { self.rate_wait() };
        turn.unwrap_or_default().saturating_add(slot)
    }

    fn waits_for_the_breaker(&self) -> bool {
        self.has_breaker && self.counts == Counts::Attempts && self.breaker.settings.is_default()
    }

    fn waits_out_a_restart(&self) -> bool {
        self.retries() > 0 && (self.waits_for_the_breaker() || self.retry.plan.backoff.is_default())
    }

    /// The backoffs, and the wait for a restart.
    fn longest_waits(&self) -> Duration {
        let restart = if self.waits_out_a_restart() { RESTART_TIME } else { Duration::ZERO };
        self.retry.plan.backoff.longest_total(self.retries()).saturating_add(restart)
    }

    fn describe_restart(&self) -> Option<String> {
        let refused = match self.waits_for_the_breaker() {
            true => "Those that the breaker refuses wait too, even writes.",
            false => "None waits for the breaker.",
        };
        self.waits_out_a_restart().then(|| {
            format!(
                "In an outage's first {}, up to {MOST_WAITING} failed calls wait for the dependency \
                 to come back, unless it had grown slow. {refused}",
                Time(RESTART_TIME)
            )
        })
    }

    /// The longest call, if its backoffs add up to `waits`.
    fn longest_call(&self, waits: Duration) -> Option<Duration> {
        let all_attempts = self.attempt_limit().map(|attempt| {
            let alone = attempt.saturating_add(self.admission_wait());
            // A hedge may be held back until just before the first attempt ends.
            let each = alone.saturating_mul(if self.hedge.is_some() { 2 } else { 1 });
            each.saturating_mul(self.retry.plan.max_attempts).saturating_add(waits)
        });
        [all_attempts, self.outer_limit()].into_iter().flatten().min()
    }

    fn describe_time(&self) -> String {
        let plan = &self.retry.plan;
        let backoffs = self.longest_waits();
        let Some(longest) = self.longest_call(backoffs) else {
            return "A call can wait for ever.".to_owned();
        };
        let mut text = format!("A call waits at most {} for a response's head", Time(longest));
        // A hint is a floor, and up to a tenth of it or one backoff goes on top as jitter.
        let hints = plan.max_hint.saturating_add(plan.max_hint / 10).saturating_mul(self.retries());
        if let Some(hinted) = self.longest_call(hints.saturating_add(backoffs))
            && hinted > longest
        {
            text += &format!(", or {} if the dependency asks it to wait", Time(hinted));
        }
        text += ".";
        if let Some(attempt) = self.attempt_limit() {
            text += &format!(" Each attempt gets {}.", Time(attempt));
        }
        if let Some(deadline) = self.deadline {
            text += &format!(" Even a body is cut off at {}.", Time(deadline));
        }
        if [self.attempt, self.total].iter().flatten().any(|limit| limit.is_default) {
            text += " The limits that you have not set grow for an upload.";
        }
        text
    }

    fn describe_load(&self) -> String {
        let (plan, retries) = (&self.retry.plan, self.retries());
        let extra = match (retries, self.hedge) {
            (0, None) => return "It adds none: a failed call is not retried.".to_owned(),
            (0, Some(_)) => "Hedges",
            (_, None) => "Retries",
            (_, Some(_)) => "Retries and hedges",
        };
        let retrying = match retries {
            0 => "A failed call is not retried.".to_owned(),
            _ => format!(
                "A failed call gets up to {} more. {}",
                count(retries as usize, "attempt"),
                plan.backoff.describe(retries)
            ),
        };
        let budget = match (&self.retry.budget, &self.retry.own_budget) {
            (_, Some(budget)) => budget.describe(),
            (Some(_), None) => "A shared budget limits them.".to_owned(),
            (None, None) => "No budget limits them.".to_owned(),
        };
        format!("{extra} can multiply the load by {}. {budget} {retrying}", self.most_attempts())
    }

    fn describe_hedge(&self) -> Option<String> {
        let when = match self.hedge?.0 {
            Kind::Fixed(delay) => format!("has taken {}", Time(delay)),
            Kind::Percentile(share) => format!("is slower than {} of recent ones", Percent(share)),
        };
        Some(format!(
            "When an idempotent attempt {when}, a second goes beside it, and the first good answer \
             wins. Hedges stop while nothing is being answered."
        ))
    }

    fn describe_model(&self) -> Option<String> {
        let within = |limit: Option<Duration>| {
            limit.map_or("at any time".to_owned(), |limit| format!("within {}", Time(limit)))
        };
        self.tuning.llm.then(|| {
            format!(
                "POSTs that only generate are retried, until a stream's first token. That must come {}, \
                 and each later one {}.",
                within(self.first_token.or(self.attempt_limit())),
                within(self.between_tokens.map(|it| it.limit)),
            )
        })
    }

    fn describe_breaker(&self) -> String {
        if !self.has_breaker {
            return "There is no breaker, so calls go on through an outage.".to_owned();
        }
        let settings = &self.breaker.settings;
        let unit = match self.counts {
            Counts::Attempts => "attempt",
            Counts::Calls => "call",
        };
        let dry_run =
            if settings.dry_run { " It is a dry run, so it rejects nothing." } else { "" };
        format!("{} {}{dry_run}", settings.describe_trip(unit), settings.describe_recovery())
    }

    fn describe_bulkhead(&self) -> String {
        if !self.has_bulkhead {
            return "Any number of calls may be in flight.".to_owned();
        }
        let settings = self.bulkhead.settings;
        let excess = match (settings.room, settings.max_wait) {
            (0, _) => "Any more are rejected at once.".to_owned(),
            (room, Duration::MAX) => format!("{room} more may wait, until their time runs out."),
            (room, wait) => format!("{room} more may wait, for up to {}.", Time(wait)),
        };
        match settings.adaptive {
            None => format!("Up to {} may be in flight. {excess}", count(settings.limit, "call")),
            Some((floor, ceiling)) => format!(
                "The limit on calls in flight starts at {}, and follows latency and overload \
                 between {floor} and {ceiling}. {excess}",
                settings.limit.clamp(floor, ceiling)
            ),
        }
    }

    fn warnings(&self) -> Vec<&'static str> {
        let (plan, retries) = (&self.retry.plan, self.retries());
        let risks = [
            (
                self.force == Some(Force::Open),
                "It is forced open, so every call is refused. Remove force to let calls through.",
            ),
            (
                self.force == Some(Force::Closed),
                "It is forced closed, so no breaker trips in an outage. Remove force to let them.",
            ),
            (
                self.has_breaker && self.breaker.settings.has_threshold_of_one(),
                "The breaker has a threshold of 1, so one stray failure can shut out every call. \
                 Raise breaker.trip, or leave it out.",
            ),
            (
                retries > 0 && plan.backoff.keeps_callers_in_step(retries),
                "Retries have no jitter, so callers who fail together come back together. Give \
                 retry.backoff a base above zero, and jitter = \"full\".",
            ),
            (
                self.most_attempts() > 1
                    && self.retry.budget.is_none()
                    && self.retry.own_budget.is_none(),
                "Extra attempts have no budget, so they multiply the load for as long as the trouble \
                 lasts. Set retry.budget = true.",
            ),
            (
                self.attempt.is_none() && self.outer_limit().is_none(),
                "There is no timeout, so a dependency that hangs holds its callers for ever, and no \
                 breaker sees it. Set timeout.attempt or timeout.total.",
            ),
        ];
        risks.into_iter().filter_map(|(applies, warning)| applies.then_some(warning)).collect()
    }
}
