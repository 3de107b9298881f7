//! A scenario's faults: what each does, when, and to which requests.

use std::{iter, ops::Range, time::Duration};

use http::StatusCode;
use serde::Deserialize;

use super::{
    format::MOST_REPLICAS,
    values::{Count, Positive, Status, Time},
};

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "FaultTable")]
pub(crate) struct Fault {
    pub(crate) effect: Effect,
    pub(crate) share: f64,
    /// It ends at `Duration::MAX` if the file gives it no end.
    pub(crate) span: Range<Duration>,
    pub(crate) only: Option<Only>,
    /// It strikes only this many replicas, from the first.
    pub(crate) replicas: Option<u32>,
    /// Within its span it lasts for the first of these times, once in each of the second.
    repeat: Option<(Duration, Duration)>,
}

/// The requests that a fault strikes.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Only {
    Writes,
    HotRoute,
    HotRecord,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effect {
    Error,
    /// The dependency does the usual work, and answers with this.
    Status(StatusCode),
    /// No connection is made, so the request is never sent.
    Refuse,
    Hang,
    Slow(Duration),
    /// This replaces the median latency.
    Median(Duration),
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
    status: Option<Status>,
    median: Option<Time<1>>,
    only: Option<Only>,
    replicas: Option<Count<MOST_REPLICAS>>,
    lasts: Option<Time<1>>,
    every: Option<Time<1>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Error,
    Refuse,
    Hang,
    Slow,
    Stall,
    Capacity,
}

impl TryFrom<FaultTable> for Fault {
    type Error = &'static str;

    fn try_from(table: FaultTable) -> Result<Self, Self::Error> {
        match (table.kind, table.status, table.median, table.only) {
            (kind, Some(_), ..) if kind != Kind::Error => Err("only an error takes a status")?,
            (kind, _, Some(_), _) if kind != Kind::Slow => Err("only a slow fault takes a median")?,
            (Kind::Stall | Kind::Capacity, .., Some(_)) => {
                Err("a stall or a capacity fault strikes every request, so it takes no only")?
            }
            (Kind::Stall | Kind::Capacity, ..) if table.replicas.is_some() => {
                Err("a stall or a capacity fault strikes every replica, so it takes no replicas")?
            }
            _ => {}
        }
        const SLOW_KEYS: &str =
            "a slow fault takes by, such as \"2s\", or else median, and no factor";
        let median = table.median.map(|Time(median)| Effect::Median(median));
        let effect = match (table.kind, table.by, table.factor, table.share) {
            (Kind::Error, None, None, _) => {
                table.status.map_or(Effect::Error, |it| Effect::Status(it.0))
            }
            (Kind::Refuse, None, None, None) => Effect::Refuse,
            (Kind::Hang, None, None, _) => Effect::Hang,
            (Kind::Slow, Some(Time(by)), None, _) if median.is_none() => Effect::Slow(by),
            (Kind::Slow, None, None, _) => median.ok_or(SLOW_KEYS)?,
            (Kind::Stall, None, None, None) => Effect::Stall,
            (Kind::Capacity, None, Some(Positive(factor)), None) => Effect::Capacity(factor),
            (Kind::Error | Kind::Hang, ..) => Err("an error or a hang takes no by or factor")?,
            (Kind::Refuse, ..) => Err("a refusal takes no by, factor or share")?,
            (Kind::Slow, ..) => Err(SLOW_KEYS)?,
            (Kind::Stall, ..) => Err("a stall takes only from and until")?,
            (Kind::Capacity, ..) => {
                Err("a capacity fault takes factor, such as 0.5, and no by or share")?
            }
        };
        let span = table.from.0..table.until.map_or(Duration::MAX, |Time(until)| until);
        if span.is_empty() {
            return Err("this fault ends before it starts; give an until after its from");
        }
        let repeat = match (table.lasts, table.every) {
            (None, None) => None,
            (Some(Time(lasts)), Some(Time(every))) if lasts < every => Some((lasts, every)),
            _ => return Err("a fault that repeats takes lasts, and a longer every"),
        };
        let share = table.share.map_or(1.0, |Positive(share)| share);
        let replicas = table.replicas.map(|Count(replicas)| replicas);
        Ok(Self { effect, share, span, only: table.only, replicas, repeat })
    }
}

impl Fault {
    /// Whether no attempt gets an answer while it lasts.
    pub(crate) fn is_outage(&self) -> bool {
        self.share == 1.0
            && self.only.is_none()
            && self.replicas.is_none()
            && self.effect.prevents_success()
    }

    /// A fault for each time that it strikes before `end`.
    pub(super) fn occurrences(&self, end: Duration) -> impl Iterator<Item = Self> {
        let (lasts, every) = self.repeat.unwrap_or((Duration::MAX, Duration::MAX));
        let starts = iter::successors(Some(self.span.start), move |at| at.checked_add(every));
        starts.take_while(move |start| *start < self.span.end.min(end)).map(move |start| Self {
            span: start..start.saturating_add(lasts).min(self.span.end),
            repeat: None,
            ..self.clone()
        })
    }
}

impl Effect {
    pub(crate) fn prevents_success(self) -> bool {
        matches!(self, Self::Error | Self::Status(_) | Self::Refuse | Self::Hang | Self::Stall)
    }
}
