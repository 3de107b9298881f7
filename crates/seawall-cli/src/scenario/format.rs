//! The tables of a scenario file, and the rules within each.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use serde::Deserialize;
use toml::Spanned;

use super::values::{Amount, Count, PolicyTable, Positive, Text, Time};
use crate::{Metric, Strategy};

/// The most calls that a run keeps open, which bounds its memory.
pub(crate) const MOST_OPEN_CALLS: u32 = 100_000;

type Rate = Positive<1_000_000>;

/// The whole file, or one of its cases. A case takes the tables that it leaves out from the file.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
pub(super) struct Tables {
    pub(super) about: Option<Text>,
    pub(super) duration: Option<Spanned<Time<1>>>,
    pub(super) clients: Option<Clients>,
    pub(super) dependency: Option<Dependency>,
    pub(super) neighbour: Option<Neighbour>,
    pub(super) faults: Option<Vec<Spanned<Fault>>>,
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
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table, such as { workers = 4 }")]
struct CapacityTable {
    workers: Option<Count<100_000>>,
    concurrent: Option<Count<100_000>>,
    serves: Option<Count<100_000>>,
    per: Option<Time<1>>,
    collapse: Option<Count<100_000>>,
}

impl TryFrom<CapacityTable> for Capacity {
    type Error = &'static str;

    fn try_from(table: CapacityTable) -> Result<Self, Self::Error> {
        let collapse = table.collapse.map(|Count(collapse)| collapse);
        match (table.workers, table.concurrent, table.serves, table.per, collapse) {
            (Some(Count(workers)), None, None, None, None) => Ok(Self::Workers(workers)),
            (None, Some(Count(limit)), None, None, None) => Ok(Self::Concurrent(limit)),
            (None, None, Some(Count(serves)), Some(_), Some(collapse)) if collapse < serves => {
                Err("collapse is below serves; give at least as many")
            }
            (None, None, Some(Count(serves)), Some(Time(per)), _) => {
                Ok(Self::Arrivals { serves, per, collapse })
            }
            _ => Err(
                "give workers alone, concurrent alone, or serves with per (and perhaps collapse)",
            ),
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

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "FaultTable")]
pub(crate) struct Fault {
    pub(crate) effect: Effect,
    pub(crate) share: f64,
    /// It ends at `Duration::MAX` if the file gives it no end.
    pub(crate) span: Range<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effect {
    Error,
    Hang,
    Slow(Duration),
    /// All work stands still, and then goes on.
    Stall,
    /// The capacity is multiplied by this.
    Capacity(f64),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table")]
struct FaultTable {
    kind: Kind,
    #[serde(default)]
    from: Time,
    until: Option<Time>,
    share: Option<Positive<1>>,
    by: Option<Time<1>>,
    factor: Option<Positive<100>>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Error,
    Hang,
    Slow,
    Stall,
    Capacity,
}

impl TryFrom<FaultTable> for Fault {
    type Error = &'static str;

    fn try_from(table: FaultTable) -> Result<Self, Self::Error> {
        let effect = match (table.kind, table.by, table.factor, table.share) {
            (Kind::Error, None, None, _) => Effect::Error,
            (Kind::Hang, None, None, _) => Effect::Hang,
            (Kind::Slow, Some(Time(by)), None, _) => Effect::Slow(by),
            (Kind::Stall, None, None, None) => Effect::Stall,
            (Kind::Capacity, None, Some(Positive(factor)), None) => Effect::Capacity(factor),
            (Kind::Error | Kind::Hang, ..) => Err("an error or a hang takes no by or factor")?,
            (Kind::Slow, ..) => Err("a slow fault takes by, such as \"2s\", and no factor")?,
            (Kind::Stall, ..) => Err("a stall takes only from and until")?,
            (Kind::Capacity, ..) => {
                Err("a capacity fault takes factor, such as 0.5, and no by or share")?
            }
        };
        let span = table.from.0..table.until.map_or(Duration::MAX, |Time(until)| until);
        if span.is_empty() {
            return Err("this fault ends before it starts; give an until after its from");
        }
        Ok(Self { effect, share: table.share.map_or(1.0, |Positive(share)| share), span })
    }
}

impl Fault {
    /// Whether no attempt gets an answer while it lasts.
    pub(crate) fn is_outage(&self) -> bool {
        self.share == 1.0 && matches!(self.effect, Effect::Error | Effect::Hang | Effect::Stall)
    }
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
