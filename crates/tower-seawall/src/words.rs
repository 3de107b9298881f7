//! Numbers as they appear in a policy's explanation.

use std::{fmt, time::Duration};

/// A time as the policy file spells it.
pub(crate) struct Time(pub(crate) Duration);

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Backoffs are multiplied as floats, which leaves stray nanoseconds.
        let micros = u64::try_from((self.0.as_nanos() + 500) / 1000).unwrap_or(u64::MAX);
        match Duration::from_micros(micros) {
            time if time.as_secs() < 120 && micros > 0 => write!(f, "{time:?}"),
            time => write!(f, "{}", humantime::format_duration(time)),
        }
    }
}

/// A fraction as a percentage.
pub(crate) struct Percent(pub(crate) f64);

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}%", (self.0 * 1e6).round() / 1e4)
    }
}

/// "1 probe", or "3 probes".
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
