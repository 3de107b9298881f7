//! How a worker gets a caller's credentials back.

use std::{fmt, sync::Arc};

use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue};
use tower_seawall::{BoxError, http::RequestHead};

/// One caller's credentials, for one attempt. See [`HttpCodec::credentials`](super::HttpCodec::credentials).
#[derive(Clone, Default)]
#[must_use]
pub struct Credentials {
    pub(super) headers: HeaderMap,
    pub(super) query: Vec<(String, String)>,
}

impl Credentials {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a header, marked sensitive. `Authorization` also stands in for a URL's userinfo.
    pub fn header(mut self, name: HeaderName, mut value: HeaderValue) -> Self {
        value.set_sensitive(true);
        self.headers.append(name, value);
        self
    }

    /// Adds a query parameter, which is percent-encoded for you.
    pub fn query(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.query.push((name.into(), value.into()));
        self
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

type Identify = dyn Fn(&dyn RequestHead) -> Option<String> + Send + Sync;
type Restore = dyn Fn(String) -> BoxFuture<'static, Result<Credentials, BoxError>> + Send + Sync;

/// The user's two closures.
#[derive(Clone)]
pub(super) struct CredentialSource {
    pub(super) identify: Arc<Identify>,
    pub(super) restore: Arc<Restore>,
}
