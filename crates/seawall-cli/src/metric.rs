//! The figures that a run yields.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What a metric is measured in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Count,
    Ratio,
    Share,
    Seconds,
}

/// A time as a figure or a bound. Both are rounded alike, so that equal times compare equal.
pub(crate) fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1e3
}

macro_rules! metrics {
    ($($(#[$doc:meta])* $name:ident: $unit:ident = $label:literal,)*) => {
        /// A figure of one run. Times are in seconds, and infinity means "never".
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Metric {
            $($(#[$doc])* $name,)*
        }

        impl Metric {
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];

            pub(crate) fn unit(self) -> Unit {
                match self {
                    $(Self::$name => Unit::$unit,)*
                }
            }

            /// Its name in a table.
            pub fn label(self) -> &'static str {
                match self {
                    $(Self::$name => $label,)*
                }
            }
        }
    };
}

metrics! {
    /// Callers that go on until one call succeeds.
    Callers: Count = "callers",
    /// Those of them that had no success.
    NeverThrough: Count = "callers never through",
    /// The median time from such a caller's first call to its success.
    ThroughP50: Seconds = "time to get through, p50",
    /// Its 99th percentile.
    ThroughP99: Seconds = "time to get through, p99",
    /// Attempts that reached the dependency, for each such caller.
    AttemptsPerCaller: Ratio = "attempts per caller",
    /// Calls that the clients made.
    Calls: Count = "calls",
    /// Attempts that reached the dependency.
    Attempts: Count = "attempts",
    /// The one divided by the other.
    AttemptsPerCall: Ratio = "attempts per call",
    /// Attempts that reached the dependency while it was down.
    Hits: Count = "hits while down",
    /// Calls that failed, or that had no answer when the run ended.
    Lost: Count = "calls lost",
    /// The same, as a fraction of all calls.
    LostShare: Share = "share lost",
    /// The calls lost at any time, less those that three attempts could not have saved, as a
    /// fraction of the calls made during the faults. It is negative if calls outlasted a fault.
    Avoidable: Share = "avoidable loss",
    /// Attempts during the faults, for each call made during them.
    FaultLoad: Ratio = "load during the fault",
    /// With replicas: the calls lost at any time, as a fraction of those made during the faults.
    FaultLost: Share = "lost in the fault",
    /// With replicas: the attempts at those that a fault has singled out, as the same kind of fraction.
    SentToFaulty: Share = "sent to faulty replicas",
    /// With replicas: the 99th percentile of the time that a call made during the faults takes to end.
    FaultP99: Seconds = "p99 in the fault",
    /// With replicas: the least part of its fair share that one gets, from 10 s after the last fault.
    LeastShare: Share = "least share once healed",
    /// From the end of the last fault to the last lost call or, where callers go on until one call
    /// succeeds, to the last success.
    Back: Seconds = "time to recover",
    /// Successes a second.
    Goodput: Count = "successes a second",
    /// Successes, as a fraction of the most that the dependency could have served.
    CapacityUsed: Share = "capacity used",
    /// The median latency of successful calls.
    P50: Seconds = "p50",
    /// Their 99th percentile.
    P99: Seconds = "p99",
    /// Their 99.9th percentile.
    P999: Seconds = "p99.9",
    /// The 99th percentile of the calls to the neighbour, where a lost call never ends.
    NeighbourP99: Seconds = "neighbour's p99",
    /// How often the load rose from within capacity to a collapse, after the last fault.
    Waves: Count = "waves",
    /// How often a closed breaker opened.
    Trips: Count = "trips",
    /// From the start of the first fault to the first trip.
    ToTrip: Seconds = "time to trip",
    /// The smallest ratio of a relapse's time open to that of the relapse before it. A relapse is
    /// any trip after a breaker's first.
    OpenGrowth: Ratio = "growth of time open",
}

impl Metric {
    /// Whether it counts or times single calls.
    pub(crate) fn is_about_calls(self) -> bool {
        use Metric::*;
        matches!(
            self,
            Calls
                | AttemptsPerCall
                | Lost
                | LostShare
                | Avoidable
                | FaultLoad
                | FaultLost
                | SentToFaulty
                | FaultP99
                | P50
                | P99
                | P999
        )
    }

    /// A value of this metric, for people to read.
    pub fn show(self, value: f64) -> String {
        match self.unit() {
            _ if value.is_infinite() => "never".to_owned(),
            Unit::Count | Unit::Ratio if value.fract() == 0.0 || value >= 100.0 => {
                indicatif::HumanCount(value.round() as u64).to_string()
            }
            Unit::Count => format!("{value:.1}"),
            Unit::Ratio => format!("{value:.3}"),
            Unit::Share => format!("{:.2}%", value * 100.0),
            Unit::Seconds if value < 1.0 => format!("{:.0} ms", value * 1000.0),
            Unit::Seconds => format!("{value:.2} s"),
        }
    }
}
