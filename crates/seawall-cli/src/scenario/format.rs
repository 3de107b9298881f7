//! The tables of a scenario file, and the rules within each.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use toml::Spanned;

use super::{
    Fault,
    values::{Amount, Count, Fraction, PolicyTable, Positive, Text, Time},
};
use crate::{Metric, Strategy};

/// The most calls that a run keeps open, which bounds its memory.
pub(crate) const MOST_OPEN_CALLS: u32 = 100_000;

pub(super) const MOST_REPLICAS: u32 = 1000;

type Rate = Positive<1_000_000>;

/// The whole file, or one of its cases. A case takes the tables that it leaves out from the file.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct Tables {
    pub(super) about: Option<Text>,
    pub(super) seed: Option<Spanned<u64>>,
    pub(super) duration: Option<Spanned<Time<1>>>,
    pub(super) clients: Option<Clients>,
    pub(super) requests: Option<Requests>,
    pub(super) dependency: Option<Dependency>,
    pub(super) neighbour: Option<Neighbour>,
    pub(super) faults: Option<Vec<Spanned<Fault>>>,
    pub(super) no_protection: Option<NoProtection>,
    pub(super) plain_retry: Option<PlainRetry>,
    pub(super) policy: Option<PolicyTable>,
    #[serde(default)]
    pub(super) expect: BTreeMap<Strategy, BTreeMap<Metric, Spanned<Bounds>>>,
    #[serde(default)]
    pub(super) cases: Vec<Spanned<Tables>>,
}

/// Who calls. Each client has layers of its own.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "ClientsTable")]
pub(crate) struct Clients {
    pub(crate) count: u32,
    pub(crate) start_within: Duration,
    pub(crate) pace: Pace,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Pace {
    /// Calls arrive whether or not the earlier ones have ended.
    Open { rate: f64, arrivals: Arrivals },
    /// Each caller waits for its call to end, pauses, and calls again.
    Closed { callers: u32, pause: Duration, until_success: bool },
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Arrivals {
    #[default]
    Even,
    Random,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct ClientsTable {
    #[serde(default)]
    count: Count<10_000>,
    #[serde(default)]
    start_within: Time,
    rate: Option<Rate>,
    arrivals: Option<Arrivals>,
    callers: Option<Count<MOST_OPEN_CALLS>>,
    pause: Option<Time<1>>,
    until_success: Option<bool>,
}

impl TryFrom<ClientsTable> for Clients {
    type Error = String;

    fn try_from(table: ClientsTable) -> Result<Self, String> {
        let Count(count) = table.count;
        let pace = match (table.rate, table.arrivals, table.callers, table.pause) {
            (Some(Positive(rate)), arrivals, None, None) if table.until_success.is_none() => {
                Pace::Open { rate, arrivals: arrivals.unwrap_or_default() }
            }
            (None, None, Some(Count(callers)), Some(Time(pause))) => {
                if count * callers > MOST_OPEN_CALLS {
                    let all = count * callers;
                    return Err(format!("that is {all} callers; the limit is {MOST_OPEN_CALLS}"));
                }
                Pace::Closed { callers, pause, until_success: table.until_success == Some(true) }
            }
            _ => {
                return Err("give either rate (and perhaps arrivals), or callers with pause (and \
                            perhaps until_success)"
                    .to_owned());
            }
        };
        Ok(Self { count, start_within: table.start_within.0, pace })
    }
}

/// What the calls ask for. With this table, they are HTTP requests.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "RequestsTable")]
pub(crate) struct Requests {
    pub(crate) routes: u32,
    /// The share that are POSTs.
    pub(crate) writes: f64,
    /// The share that are for the first route, if it is not an even one.
    pub(crate) hot_route: Option<f64>,
    /// The share that are for one record of the first route.
    pub(crate) hot_record: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct RequestsTable {
    #[serde(default)]
    routes: Count<10_000>,
    #[serde(default)]
    writes: Fraction,
    hot_route: Option<Fraction>,
    hot_record: Option<Fraction>,
}

impl TryFrom<RequestsTable> for Requests {
    type Error = &'static str;

    fn try_from(table: RequestsTable) -> Result<Self, Self::Error> {
        let [hot_route, hot_record] = [table.hot_route, table.hot_record].map(|it| Some(it?.0));
        match (hot_route, hot_record, table.routes.0) {
            (Some(_), Some(_), _) => Err("give hot_route or hot_record, but not both"),
            (Some(_), _, 1) => Err("a hot_route needs other routes; give routes, such as 4"),
            (.., routes) => Ok(Self { routes, writes: table.writes.0, hot_route, hot_record }),
        }
    }
}

/// What is called.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Dependency {
    /// The median, when it is neither busy nor faulty.
    pub(crate) latency: Time<1>,
    /// The standard deviation of the latency's logarithm.
    pub(crate) spread: Option<Positive<3>>,
    pub(crate) capacity: Option<Capacity>,
    /// Connections, for which attempts queue.
    pub(crate) pool: Option<Count<1_000_000>>,
    /// Copies, which a fault can strike apart. They share any capacity and pool.
    pub(crate) replicas: Option<Count<MOST_REPLICAS>>,
    /// How many stacks a call passes through.
    #[serde(default)]
    pub(crate) depth: Count<10>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "CapacityTable")]
pub(crate) enum Capacity {
    /// One queue, first in first out. Abandoned attempts are still served.
    Workers(u32),
    /// Above this many attempts at once, each slows in proportion.
    Concurrent(u32),
    /// It serves `serves` attempts in any `per`, and none while more than `collapse` arrive.
    Arrivals { serves: u32, per: Duration, collapse: Option<u32> },
    /// One queue that serves `rate` attempts a second, abandoned or not, before their latency. It
    /// refuses those that have waited longer than `shed_after`.
    Queue { rate: f64, shed_after: Option<Duration> },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as { workers = 4 }")]
struct CapacityTable {
    workers: Option<Count<100_000>>,
    concurrent: Option<Count<100_000>>,
    serves: Option<Count<100_000>>,
    per: Option<Time<1>>,
    collapse: Option<Count<100_000>>,
    rate: Option<Rate>,
    shed_after: Option<Time<1>>,
}

impl TryFrom<CapacityTable> for Capacity {
    type Error = &'static str;

    fn try_from(table: CapacityTable) -> Result<Self, Self::Error> {
        let collapse = table.collapse.map(|Count(collapse)| collapse);
        let arrivals = (table.serves, table.per, collapse);
        let shed_after = table.shed_after.map(|Time(wait)| wait);
        match (table.workers, table.concurrent, arrivals, (table.rate, shed_after)) {
            (Some(Count(count)), None, (None, None, None), (None, None)) => {
                Ok(Self::Workers(count))
            }
            (None, Some(Count(limit)), (None, None, None), (None, None)) => {
                Ok(Self::Concurrent(limit))
            }
            (None, None, (Some(Count(serves)), Some(Time(per)), _), (None, None)) => {
                if collapse.is_some_and(|collapse| collapse < serves) {
                    return Err("collapse is below serves; give at least as many");
                }
                Ok(Self::Arrivals { serves, per, collapse })
            }
            (None, None, (None, None, None), (Some(Positive(rate)), _)) => {
                Ok(Self::Queue { rate, shed_after })
            }
            _ => Err("give workers alone, concurrent alone, serves with per (and perhaps \
                      collapse), or rate (and perhaps shed_after)"),
        }
    }
}

/// A second, healthy dependency, reached through the same pool.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct Neighbour {
    pub(crate) rate: Rate,
    pub(crate) latency: Time<1>,
}

/// The settings of the strategy that has no protection.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(crate) struct NoProtection {
    pub(crate) timeout: Time<1>,
}

/// The settings of the three strategies that only retry.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table")]
pub(crate) struct PlainRetry {
    pub(crate) max_attempts: Count<1_000_000>,
    pub(crate) timeout: Time<1>,
    pub(crate) base: Time<1>,
    pub(crate) max: Time<1>,
}

impl Default for PlainRetry {
    fn default() -> Self {
        Self {
            max_attempts: Count(3),
            timeout: Time::millis(1000),
            base: Time::millis(100),
            max: Time::millis(10_000),
        }
    }
}

/// What one figure must be.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as { at_most = 60 }")]
pub(super) struct Bounds {
    pub(super) at_least: Option<Amount>,
    pub(super) above: Option<Amount>,
    pub(super) at_most: Option<Amount>,
    pub(super) below: Option<Amount>,
    /// Makes the bounds multiples of this strategy's figure.
    pub(super) times: Option<Strategy>,
}
