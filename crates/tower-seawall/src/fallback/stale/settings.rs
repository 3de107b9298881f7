//! Whose answers are kept, and for how long.

use std::{hash::Hash, time::Duration};

use super::{StaleRung, Store, rung::Public, store::Bounds};
use crate::{
    Standard,
    plumbing::opaque_debug,
    setting::{Checked, require, require_count, require_time},
};

const DEFAULT_BYTES: usize = 32 << 20;
const DEFAULT_BODY: usize = 256 << 10;

/// The settings of a rung that serves the last good answer.
///
/// Identity can sit where a layer cannot see it, such as in a client's default headers, so there is
/// no default: say who the caller is, or that the answers are the same for everyone.
///
/// ```
/// use std::time::Duration;
/// use tower_seawall::{FallbackLayer, OnError, fallback::Stale};
///
/// struct Lookup { user: u64, record: String, trace_id: u128 }
///
/// let stale = Stale::per_caller(|lookup: &Lookup| Some(lookup.user))
///     .by(|lookup: &Lookup| lookup.record.clone())
///     .max_age(Duration::from_secs(600));
/// let fallback = FallbackLayer::builder(OnError::new()).stale("stale", stale).build()?;
/// # Ok::<_, tower_seawall::InvalidSetting>(())
/// ```
///
/// For any service, the rung keeps a clone of each response to an idempotent request. An error that
/// is the caller's fault, such as "not found", removes it. So does anyone's write that asks for the
/// same thing.
///
/// For HTTP, it copies the body of a 200 response to a GET as the caller reads it, and keeps it if it
/// ends. That answer goes only to a request with the same URL and the same headers, apart from those
/// that are [ignored](Self::ignore_headers). A refusal such as a 403 removes it, and so does anyone's
/// write to that path.
#[derive(Clone)]
#[must_use]
pub struct Stale<C, Q = Standard> {
    caller: C,
    question: Q,
    bounds: Bounds,
    ignored_headers: Vec<String>,
}

opaque_debug!(Stale<C, Q>);

impl Stale<Public> {
    /// Declares that every caller may see every answer.
    ///
    /// Over HTTP, requests whose headers differ still share nothing, and a response that is `private`
    /// or sets a cookie is not kept.
    pub fn public() -> Self {
        Self::with(Public)
    }
}

impl<C> Stale<C> {
    /// Serves an answer only to the caller who got it. `caller` names that caller; for `None`,
    /// nothing is kept or served. Over HTTP it stands in for `Authorization` and `Cookie`, so an
    /// answer outlives a token.
    pub fn per_caller<Req, K>(caller: C) -> Self
    where
        C: Fn(&Req) -> Option<K>,
        K: Hash + Eq + Send + Sync + 'static,
    {
        Self::with(caller)
    }

    fn with(caller: C) -> Self {
        let bounds = Bounds {
            max_age: Duration::from_secs(300),
            max_entries: 10_000,
            max_bytes: DEFAULT_BYTES,
            max_body: DEFAULT_BODY,
        };
        Self { caller, question: Standard, bounds, ignored_headers: Vec::new() }
    }

    /// Says what a request asks for, in place of the whole request, which then need not be `Clone`,
    /// `Hash` and `Eq`. It is for [`OnError`](crate::OnError); an HTTP request asks for its URL.
    pub fn by<Req, K, Q>(self, question: Q) -> Stale<C, Q>
    where
        Q: Fn(&Req) -> K,
        K: Hash + Eq + Send + Sync + 'static,
    {
        let Self { caller, bounds, ignored_headers, .. } = self;
        Stale { caller, question, bounds, ignored_headers }
    }
}

impl<C, Q> Stale<C, Q> {
    /// The oldest answer to serve, 5 minutes by default.
    pub fn max_age(mut self, age: Duration) -> Self {
        self.bounds.max_age = age;
        self
    }

    /// How many requests to keep answers for, 10,000 by default. The least recently used go first.
    pub fn max_entries(mut self, entries: usize) -> Self {
        self.bounds.max_entries = entries;
        self
    }

    /// The total size of the HTTP responses kept, 32 MiB by default.
    pub fn max_bytes(mut self, bytes: usize) -> Self {
        self.bounds.max_bytes = bytes;
        if self.bounds.max_body == DEFAULT_BODY {
            self.bounds.max_body = DEFAULT_BODY.min(bytes.max(1));
        }
        self
    }

    /// The longest HTTP body to keep, 256 KiB by default.
    pub fn max_body(mut self, bytes: usize) -> Self {
        self.bounds.max_body = bytes;
        if self.bounds.max_bytes == DEFAULT_BYTES {
            self.bounds.max_bytes = DEFAULT_BYTES.max(bytes);
        }
        self
    }

    /// Names more request headers that make no difference to an answer, such as your own request id.
    ///
    /// The common trace and request ids, the conditions such as `If-None-Match`, and deadlines are
    /// ignored already. A header that the response names in `Vary` must match all the same.
    pub fn ignore_headers(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.ignored_headers
            .extend(names.into_iter().map(|name| name.as_ref().to_ascii_lowercase()));
        self
    }

    pub(crate) fn check(&self) -> Checked {
        let Bounds { max_age, max_entries, max_bytes, max_body } = self.bounds;
        require_time("stale.max_age", max_age)?;
        require_count("stale.max_entries", max_entries, 10_000)?;
        require_count("stale.max_body", max_body, 256 << 10)?;
        let advice = format_args!("at least stale.max_body, which is {max_body}");
        require(max_bytes >= max_body, "stale.max_bytes", max_bytes, advice)
    }

    pub(crate) fn into_rung(self) -> StaleRung<C, Q> {
        let store = Store::new(self.bounds, self.ignored_headers);
        StaleRung { caller: self.caller, question: self.question, store }
    }
}
