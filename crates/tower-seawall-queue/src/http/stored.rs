//! An HTTP request as it is stored.

use std::{fmt, mem};

use bytes::Bytes;
use http::{HeaderValue, Uri, Version, request::Parts};
use serde::{Deserialize, Serialize};
use tower_seawall::{BoxError, http::Idempotent};

use super::{Credentials, secrets::Secrets};

/// An HTTP request without its credentials, as [`DeadLetter::request`](crate::DeadLetter::request)
/// gives it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredRequest {
    /// The method.
    pub method: String,
    /// The URL.
    pub url: String,
    /// The names and values of the headers.
    pub headers: Vec<(String, Bytes)>,
    /// The body.
    pub body: Bytes,
    /// Whose credentials it needs, if any.
    pub caller: Option<String>,
    pub(super) removed: Vec<Place>,
    http2: bool,
}

/// Where a credential was.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Place {
    Header(String),
    Query(String),
    Userinfo,
}

impl StoredRequest {
    /// Parts a request from its credentials, whose values come second.
    pub(super) fn new(head: &Parts, body: Bytes, secrets: &Secrets) -> (Self, Vec<String>) {
        let mut found = Vec::new();
        let url = clean_url(&head.uri, secrets, &mut found);
        let mut headers = Vec::new();
        for (name, value) in &head.headers {
            if secrets.is_header(name, value) {
                let value = String::from_utf8_lossy(value.as_bytes()).into_owned();
                found.push((Place::Header(name.to_string()), value));
            } else {
                headers.push((name.to_string(), Bytes::copy_from_slice(value.as_bytes())));
            }
        }
        let (removed, values) = found.into_iter().unzip();
        let (method, http2) = (head.method.to_string(), head.version == Version::HTTP_2);
        (Self { method, url, headers, body, caller: None, removed, http2 }, values)
    }

    /// The first credential that the request had and `credentials` lacks.
    pub(super) fn missing_from(&self, credentials: &Credentials) -> Option<&Place> {
        self.removed.iter().find(|place| match place {
            Place::Header(name) => !credentials.headers.contains_key(name),
            Place::Query(name) => credentials.query.iter().all(|(given, _)| given != name),
            Place::Userinfo => !credentials.headers.contains_key(http::header::AUTHORIZATION),
        })
    }

    pub(super) fn rebuild(
        mut self,
        credentials: Credentials,
    ) -> Result<http::Request<Bytes>, BoxError> {
        if !credentials.query.is_empty() {
            self.url.push(if self.url.contains('?') { '&' } else { '?' });
            let start = self.url.len();
            form_urlencoded::Serializer::for_suffix(&mut self.url, start)
                .extend_pairs(credentials.query);
        }
        let mut builder = http::Request::builder()
            .method(&*self.method)
            .uri(mem::take(&mut self.url))
            .version(if self.http2 { Version::HTTP_2 } else { Version::HTTP_11 })
            // Nothing else is stored, and whatever said so may have been an extension.
            .extension(Idempotent(true));
        for (name, value) in self.headers {
            builder = builder.header(name, HeaderValue::from_maybe_shared(value)?);
        }
        let mut request = builder.body(self.body)?;
        request.headers_mut().extend(credentials.headers);
        Ok(request)
    }
}

/// The URL without its credentials, which are added to `found`. The rest keeps its spelling.
fn clean_url(uri: &Uri, secrets: &Secrets, found: &mut Vec<(Place, String)>) -> String {
    let mut url = uri.scheme().map(|scheme| format!("{scheme}://")).unwrap_or_default();
    let mut authority = uri.authority().map_or("", |authority| authority.as_str());
    if let Some((userinfo, host)) = authority.rsplit_once('@') {
        let password = userinfo.trim_end_matches(':').rsplit(':').next().unwrap_or(userinfo);
        found.push((Place::Userinfo, password.to_owned()));
        authority = host;
    }
    url.extend([authority, uri.path()]);

    let mut separator = "?";
    for pair in uri.query().into_iter().flat_map(|query| query.split('&')) {
        match form_urlencoded::parse(pair.as_bytes()).next() {
            Some((name, value)) if !value.is_empty() && secrets.is_parameter(&name, &value) => {
                found.push((Place::Query(name.into_owned()), value.into_owned()));
            }
            _ => url.extend([mem::replace(&mut separator, "&"), pair]),
        }
    }
    url
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Header(name) => write!(f, "the header `{name}`"),
            Self::Query(name) => write!(f, "the query parameter `{name}`"),
            Self::Userinfo => f.write_str("the URL's userinfo"),
        }
    }
}
