//! An HTTP request as it is stored.

use std::{fmt, mem};

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Uri, Version, request::Parts};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};
use tower_seawall::{BoxError, http::Idempotent};

use super::{Credentials, resource::written_resource};
use crate::{codec::Identity, entry::HIDDEN, secrets::Secrets};

/// An HTTP request, as [`Entry::request`](crate::Entry::request) gives it. It has its credentials
/// only if the queue is encrypted, and [`HttpCodec::credentials`](super::HttpCodec::credentials)
/// named no caller.
#[derive(Clone, Serialize, Deserialize)]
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
    /// The credentials that are still in it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    kept: Vec<(Place, String)>,
}

/// Where a credential was.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Place {
    Header(String),
    Query(String),
    Userinfo,
}

impl StoredRequest {
    /// The request without its credentials, which are those of `caller`, or else as it is.
    pub(super) fn new(
        head: &Parts,
        body: Bytes,
        secrets: &Secrets,
        caller: Option<String>,
    ) -> Self {
        let (clean_url, found) = find_credentials(&head.uri, &head.headers, secrets);
        let (url, removed, kept) = match caller {
            Some(_) => (clean_url, found.into_iter().map(|found| found.0).collect(), Vec::new()),
            None => (head.uri.to_string(), Vec::new(), found),
        };
        let headers = head.headers.iter();
        let headers = headers
            .filter(|(name, value)| caller.is_none() || !is_credential(name, value, secrets))
            .map(|(name, value)| (name.to_string(), Bytes::copy_from_slice(value.as_bytes())))
            .collect();
        let (method, http2) = (head.method.to_string(), head.version == Version::HTTP_2);
        Self { method, url, headers, body, caller, removed, http2, kept }
    }

    pub(super) fn identity(self) -> Identity {
        match self.caller {
            Some(caller) => Identity::Caller(caller),
            None if self.kept.is_empty() => Identity::Service,
            None => {
                let values = self.kept.iter().map(|(_, value)| value);
                Identity::Stored(values.fold(Sha256::new(), Sha256::chain_update).finalize().into())
            }
        }
    }

    /// Its default order key.
    pub(crate) fn resource(&self) -> Option<String> {
        let host = self.headers.iter().filter(|(name, _)| name == "host");
        let host = host.filter_map(|(_, host)| HeaderValue::from_bytes(host).ok());
        let headers = host.map(|host| (http::header::HOST, host)).collect();
        written_resource(&self.method.parse().ok()?, &self.url.parse().ok()?, &headers)
    }

    /// The request to show to a person, without the credentials in its head.
    pub(crate) fn into_json(self) -> Json {
        let mut secrets = Secrets::default();
        for (place, _) in &self.kept {
            if let Place::Query(name) = place {
                secrets.rule(name.clone(), true);
            }
        }
        let clean = |uri: Uri| find_credentials(&uri, &HeaderMap::new(), &secrets).0;
        let header = |(name, value): &(String, Bytes)| match self.keeps_header(name) {
            true => json!([name, HIDDEN]),
            false => json!([name, String::from_utf8_lossy(value)]),
        };
        json!({
            "method": self.method,
            "url": self.url.parse().map(clean).ok(),
            "headers": self.headers.iter().map(header).collect::<Json>(),
            "body": String::from_utf8_lossy(&self.body),
            "caller": self.caller,
        })
    }

    fn keeps_header(&self, name: &str) -> bool {
        self.kept.iter().any(|(place, _)| matches!(place, Place::Header(kept) if kept == name))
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
        is_idempotent: bool,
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
            // Whatever said so may have been an extension, and those are not stored.
            .extension(Idempotent(is_idempotent));
        for (name, value) in mem::take(&mut self.headers) {
            let mut value = HeaderValue::from_maybe_shared(value)?;
            value.set_sensitive(self.keeps_header(&name));
            builder = builder.header(name, value);
        }
        let mut request = builder.body(self.body)?;
        request.headers_mut().extend(credentials.headers);
        Ok(request)
    }
}

fn is_credential(name: &HeaderName, value: &HeaderValue, secrets: &Secrets) -> bool {
    matches!(name.as_str(), "authorization" | "proxy-authorization" | "cookie")
        || value.is_sensitive()
        || secrets.is_parameter(name.as_str(), &String::from_utf8_lossy(value.as_bytes()))
}

/// The URL without its credentials, and all those of the URL and the headers. The rest of the URL
/// keeps its spelling.
pub(super) fn find_credentials(
    uri: &Uri,
    headers: &HeaderMap,
    secrets: &Secrets,
) -> (String, Vec<(Place, String)>) {
    let mut found = Vec::new();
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
    for (name, value) in headers.iter().filter(|(name, value)| is_credential(name, value, secrets))
    {
        let value = String::from_utf8_lossy(value.as_bytes()).into_owned();
        found.push((Place::Header(name.to_string()), value));
    }
    (url, found)
}

impl fmt::Debug for StoredRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.clone().into_json();
        f.debug_struct("StoredRequest")
            .field("method", &self.method)
            .field("url", &shown["url"].as_str().unwrap_or_default())
            .field("caller", &self.caller)
            .finish_non_exhaustive()
    }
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
