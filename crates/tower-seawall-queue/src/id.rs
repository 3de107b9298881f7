//! A request's identity.

use std::{fmt, str::FromStr, time::SystemTime};

use ulid::Ulid;

use crate::QueueError;

/// Names one request from its first attempt to its last. It prints and parses as a ULID.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub(crate) Ulid);

impl Id {
    pub(crate) fn generate() -> Self {
        Self(Ulid::generate())
    }

    /// When the call was made.
    pub fn created(self) -> SystemTime {
        self.0.datetime()
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Id({self})")
    }
}

impl FromStr for Id {
    type Err = QueueError;

    fn from_str(text: &str) -> Result<Self, QueueError> {
        let explain = |error| QueueError::Decode(format!("an id is a ULID: {error}").into());
        text.parse().map(Self).map_err(explain)
    }
}
