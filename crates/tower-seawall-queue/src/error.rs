//! Why the queue could not do something.

use std::{error::Error as StdError, fmt};

use tower_seawall::{BoxError, Error, InvalidSetting};

use crate::{Id, redact::describe};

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
    /// The request may hold a credential that cannot be stored or restored. The text names it, and
    /// never holds its value.
    Credential(String),
    /// An encryption key is missing, wrong or malformed. No record was changed.
    Key(String),
    /// The database has no queue of that name, and the builder was told to
    /// [create none](crate::QueueBuilder::existing).
    NotFound {
        /// The name that was asked for.
        name: String,
        /// The queues that the database has.
        queues: Vec<String>,
    },
    /// The queue is in the first format, and the builder was told to
    /// [change nothing](crate::QueueBuilder::existing).
    NeedsUpgrade {
        /// The queue's name.
        name: String,
    },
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
            Self::Credential(problem) | Self::Key(problem) => f.write_str(problem),
            Self::NotFound { name, queues } if queues.is_empty() => {
                write!(f, "there is no queue {name:?}; the database has no queues")
            }
            Self::NotFound { name, queues } => {
                write!(f, "there is no queue {name:?}; the database has {queues:?}")
            }
            Self::NeedsUpgrade { name } => write!(
                f,
                "the queue {name:?} is in format 1; stop the programs that use it, then open it \
                 with this version, or run `seawall queue upgrade`",
            ),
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

impl QueueError {
    /// The refusal of a request in which `what` was found.
    pub(crate) fn credential(what: impl fmt::Display, remedy: &str) -> Self {
        Self::Credential(format!(
            "{what} may be a credential, which is not stored in the clear; give the queue a key, \
             {remedy}"
        ))
    }

    /// Wraps a failure of the store, unless it is already one of these.
    pub(crate) fn of_store(error: BoxError) -> Self {
        error.downcast().map_or_else(Self::Store, |ours| *ours)
    }
}

impl From<InvalidSetting> for QueueError {
    fn from(error: InvalidSetting) -> Self {
        Self::Setting(error)
    }
}

/// Both causes of a call that failed, or had to wait its turn, and could not be stored either.
/// Reach it with [`Error::downcast_ref`].
#[derive(Debug)]
pub struct NotQueued {
    pub(crate) id: Id,
    /// The call's error, what was wrong with its response, or why it was not sent.
    pub(crate) failure: Result<String, Error>,
    pub(crate) reason: QueueError,
}

impl NotQueued {
    /// The id that the first attempt carried.
    pub fn id(&self) -> Id {
        self.id
    }

    /// The call's own error. `None` means that it got a failed response, such as a 503, or was
    /// not sent. The message says which.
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
            Err(error) => f.write_str(&describe(error))?,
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
