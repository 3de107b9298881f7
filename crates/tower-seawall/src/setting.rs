//! The error of every builder.

use std::{borrow::Cow, fmt, time::Duration};

/// A setting that a builder refused. The message names the field and says what would be right.
///
/// ```
/// use tower_seawall::{OnError, RetryLayer};
///
/// let error = RetryLayer::builder(OnError::new()).max_attempts(0).build().unwrap_err();
/// assert_eq!(error.field(), "retry.max_attempts");
/// assert_eq!(error.to_string(), "retry.max_attempts is 0; give 1 or more, such as 3");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidSetting {
    field: &'static str,
    value: String,
    advice: String,
}

impl InvalidSetting {
    /// Refuses `value`, for a builder in another crate. The `advice` completes "give ...".
    pub fn new(field: &'static str, value: impl fmt::Debug, advice: impl fmt::Display) -> Self {
        Self { field, value: format!("{value:?}"), advice: advice.to_string() }
    }

    /// For a setting that has no value to quote, but is in some `state`, such as "missing".
    pub(crate) fn described(field: &'static str, state: &str, advice: &str) -> Self {
        Self::new(field, format_args!("{state}"), advice)
    }

    /// The setting's path, as the policy file spells it.
    pub fn field(&self) -> &str {
        self.field
    }
}

impl fmt::Display for InvalidSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is {}; give {}", self.field, self.value, self.advice)
    }
}

impl std::error::Error for InvalidSetting {}

pub(crate) type Checked<T = ()> = Result<T, InvalidSetting>;

pub(crate) fn require(
    valid: bool,
    field: &'static str,
    value: impl fmt::Debug,
    advice: impl fmt::Display,
) -> Checked {
    if valid { Ok(()) } else { Err(InvalidSetting::new(field, value, advice)) }
}

pub(crate) fn require_time(field: &'static str, value: Duration) -> Checked {
    require(!value.is_zero(), field, 0, "a time above zero, such as 10s")
}

pub(crate) fn require_count(field: &'static str, value: usize, example: usize) -> Checked {
    require(value > 0, field, value, format_args!("1 or more, such as {example}"))
}

pub(crate) fn require_factor(field: &'static str, value: f64) -> Checked {
    require(value.is_finite() && value >= 1.0, field, value, "a number from 1 up, such as 2.0")
}

pub(crate) fn require_fraction(field: &'static str, value: f64) -> Checked {
    require(
        value > 0.0 && value <= 1.0,
        field,
        value,
        "a fraction above 0 and up to 1, such as 0.5",
    )
}

/// `text` with every character escaped that could steer a terminal, split a log's line or reorder it.
pub(crate) fn printable(text: &str) -> Cow<'_, str> {
    let steers = |char: char| {
        char.is_control() || matches!(char, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let show =
        |char: char| if steers(char) { char.escape_default().to_string() } else { char.into() };
    if text.contains(steers) { text.chars().map(show).collect() } else { text.into() }
}

/// For the constructors that give the defaults, where a bad argument is the program's own mistake.
#[track_caller]
pub(crate) fn or_panic<T>(built: Checked<T>) -> T {
    match built {
        Ok(layer) => layer,
        Err(invalid) => panic!("{invalid}"),
    }
}
