//! The `grpc-timeout` header.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};

use crate::http::digits;

pub(super) static TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");

const MOST_DIGITS: usize = 8;
const LARGEST: u128 = 99_999_999;

/// Each unit and its nanoseconds, finest first.
const UNITS: [(u8, u64); 6] = [
    (b'n', 1),
    (b'u', 1_000),
    (b'm', 1_000_000),
    (b'S', 1_000_000_000),
    (b'M', 60_000_000_000),
    (b'H', 3_600_000_000_000),
];

/// The header's value. The error is the header's name, if it is malformed.
#[inline]
pub(crate) fn stated_time(headers: &HeaderMap) -> Result<Option<Duration>, &'static HeaderName> {
    headers.get(&TIMEOUT).map(|value| decode(value.as_bytes()).ok_or(&TIMEOUT)).transpose()
}

fn decode(value: &[u8]) -> Option<Duration> {
    let (unit, number) = value.split_last().filter(|(_, number)| number.len() <= MOST_DIGITS)?;
    let (_, nanos) = UNITS.iter().find(|(letter, _)| letter == unit)?;
    // The largest that grpc-go reads, which is 292 years.
    Some(Duration::from_nanos(digits(number)?.saturating_mul(*nanos).min(i64::MAX as u64)))
}

/// Uses the finest unit that fits. It rounds up, so that the server does not stop before we do.
pub(super) fn encode(left: Duration) -> HeaderValue {
    let in_unit = |&(letter, nanos): &(u8, u64)| (left.as_nanos().div_ceil(nanos.into()), letter);
    let (number, unit) =
        UNITS.iter().map(in_unit).find(|(number, _)| *number <= LARGEST).unwrap_or((LARGEST, b'H'));
    format!("{number}{}", char::from(unit))
        .try_into()
        .expect("digits and a letter make a valid value")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_as_grpc_go_does() {
        let longest = Duration::from_nanos(i64::MAX as u64);
        for (value, time) in [
            ("00000001n", Duration::from_nanos(1)),
            ("10u", Duration::from_micros(10)),
            ("00000010m", Duration::from_millis(10)),
            ("1234S", Duration::from_secs(1234)),
            ("00000001M", Duration::from_secs(60)),
            ("0S", Duration::ZERO),
            ("2562048H", longest),
            ("99999999H", longest),
        ] {
            assert_eq!(decode(value.as_bytes()), Some(time), "{value}");
        }
        for value in ["-1S", "1234s", "1234", "9a1S", "000000000S", "", "S", "+1S"] {
            assert_eq!(decode(value.as_bytes()), None, "{value}");
        }
    }

    #[test]
    fn encodes_as_grpc_go_does() {
        assert_eq!(encode(Duration::from_nanos(12_345_678)), "12345678n");
        assert_eq!(encode(Duration::from_nanos(123_456_789)), "123457u");
        assert_eq!(encode(Duration::from_secs(123_456_789)), "2057614M");
        assert_eq!(encode(Duration::MAX), "99999999H");
    }
}
