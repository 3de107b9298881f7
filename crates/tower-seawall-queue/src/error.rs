//! Why the queue could not do something.

use std::{error::Error as StdError, fmt};

use tower_seawall::{BoxError, Error, InvalidSetting};

use crate::Id;

/// Why a queue could not be opened, read or written.
#[derive(Debug)]
#[non_exhaustive]
pub enum QueueError {
    /// A setting was refused.
    Setting(InvalidSetting),
    /// The queue is at its [capacity](crate::QueueBuilder::capacity).
    Full,
    /// The request is larger than the queue's [`max_size`](crate::QueueBuilder::max_size).
    TooLarge {
        /// That size, in bytes.
        limit: usize,
    },
    /// The request carries a credential that could not be restored. The text names it, and never
    /// holds its value.
    Credential(String),
    /// The request cannot be turned into a record.
    Encode(BoxError),
    /// A record or an id cannot be read.
    Decode(BoxError),
    /// The database failed, or did not answer in time.
    Store(BoxError),
}

impl fmt::Display for QueueError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Setting(error) => error.fmt(f),
            Self::Full => f.write_str(
                "the queue is full; run a worker, discard dead letters or raise queue.capacity",
            ),
            Self::TooLarge { limit } => {
                write!(f, "the request is over queue.max_size, which is {limit} bytes")
            }
            Self::Credential(problem) => f.write_str(problem),
            Self::Encode(error) => write!(f, "cannot encode the request: {error}"),
            Self::Decode(error) => write!(f, "cannot decode: {error}"),
            Self::Store(error) => write!(f, "the queue's store failed: {error}"),
        }
    }
}

impl StdError for QueueError {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match self {
            Self::Encode(error) | Self::Decode(error) | Self::Store(error) => Some(&**error),
            _ => None,
        }
    }
}

impl From<InvalidSetting> for QueueError {
    fn from(error: InvalidSetting) -> Self {
        Self::Setting(error)
    }
}

/// Both causes of a call that failed and could not be stored either. Reach it with
/// [`Error::downcast_ref`].
#[derive(Debug)]
pub struct NotQueued {
    pub(crate) id: Id,
    /// The call's error, or what was wrong with its response.
    pub(crate) failure: Result<String, Error>,
    pub(crate) reason: QueueError,
}

impl NotQueued {
    /// The id that the first attempt carried.
    pub fn id(&self) -> Id {
        self.id
    }

    /// The call's own error. `None` means that it got a failed response, such as a 503, which the
    /// message describes.
    pub fn call_error(&self) -> Option<&Error> {
        self.failure.as_ref().err()
    }

    /// Why the request was not stored.
    pub fn reason(&self) -> &QueueError {
        &self.reason
    }
}

impl fmt::Display for NotQueued {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.failure {
            Ok(response) => f.write_str(response)?,
            Err(error) => error.fmt(f)?,
        }
        write!(f, ", and the request was not queued: {}", self.reason)
    }
}

impl StdError for NotQueued {
    // With the call's error as the source, an outer layer would take the whole for that error.
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&self.reason)
    }
}
