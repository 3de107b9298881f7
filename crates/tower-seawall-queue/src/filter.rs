//! Which stored requests an operation is about.

use std::time::Duration;

use crate::{Entry, Id};

/// Selects stored requests. A request must meet every condition that is given.
///
/// ```
/// use tower_seawall_queue::Filter;
///
/// let refused_contacts = Filter::dead().status(403).contains("/contacts/");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Filter {
    pub(crate) is_dead: Option<bool>,
    pub(crate) id: Option<Id>,
    status: Option<u16>,
    text: Option<String>,
    age: Duration,
}

impl Filter {
    /// Every request.
    pub fn all() -> Self {
        Self { is_dead: None, id: None, status: None, text: None, age: Duration::ZERO }
    }

    /// The dead letters.
    pub fn dead() -> Self {
        Self { is_dead: Some(true), ..Self::all() }
    }

    /// The requests that are waiting, blocked or being sent.
    pub fn waiting() -> Self {
        Self { is_dead: Some(false), ..Self::all() }
    }

    /// Only the request with this id.
    pub fn id(self, id: Id) -> Self {
        Self { id: Some(id), ..self }
    }

    /// Only those whose last failure was a response with this HTTP status.
    pub fn status(self, status: u16) -> Self {
        Self { status: Some(status), ..self }
    }

    /// Only those with this exact text in the request, the last error or the last response.
    pub fn contains(self, text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..self }
    }

    /// Only those whose call was made at least this long ago.
    pub fn older_than(self, age: Duration) -> Self {
        Self { age, ..self }
    }

    pub(crate) fn matches_age(&self, id: Id) -> bool {
        id.created().elapsed().unwrap_or_default() >= self.age
    }

    /// Whether it looks at what a key encrypts.
    pub(crate) fn reads_content(&self) -> bool {
        self.status.is_some() || self.text.is_some()
    }

    pub(crate) fn matches_content(&self, entry: &Entry) -> bool {
        let response = entry.response.as_ref();
        let has_text = |text: &str| {
            let of_response = response.iter().flat_map(|it| it.request_id.iter().chain([&it.body]));
            of_response.chain([&entry.error]).any(|stored| stored.contains(text))
                || String::from_utf8_lossy(&entry.record).contains(text)
        };
        self.status.is_none_or(|status| response.is_some_and(|it| it.status == status))
            && self.text.as_deref().is_none_or(has_text)
    }
}
