//! What a stale rung needs of a client's requests and responses.

use bytes::Bytes;
use http::{Extensions, Request, Response, header::HOST};
use http_body::Body;
use http_body_util::Full;

use super::Draft;
use crate::{
    BoxError,
    http::{FallbackBody, RequestHead},
};

/// What a request is for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// The host and port.
    pub(super) origin: String,
    pub(super) path: String,
    /// All else that tells two URLs apart.
    pub(super) rest: String,
}

impl Address {
    /// What a write changes. Its query may pick fields or a format of the same record.
    pub(super) fn resource(&self) -> (&String, &str) {
        (&self.origin, &self.path)
    }

    pub(super) fn bytes(&self) -> usize {
        self.origin.len() + self.path.len() + self.rest.len()
    }
}

/// A request whose answer can be looked up.
pub trait Addressed: RequestHead {
    /// What it is for.
    fn address(&self) -> Address;

    /// Whether it has a body.
    fn has_body(&self) -> bool;
}

/// A response that can be kept and made again.
pub trait Copyable {
    /// The extensions that [`rebuild`](Self::rebuild) needs.
    fn origin(&self) -> Extensions {
        Extensions::new()
    }

    /// The same response, whose body fills `draft` as it is read.
    fn copy_into(self, draft: Draft) -> Self;

    /// A kept response as this type.
    fn rebuild(response: Response<Bytes>) -> Self;
}

impl<B: Body> Addressed for Request<B> {
    fn address(&self) -> Address {
        let uri = self.uri();
        // On a server, HTTP/1 has the host in a header and HTTP/2 has it in the URL.
        let host = || self.headers().get(HOST).and_then(|host| host.to_str().ok());
        let authority = uri.authority().map(|authority| authority.as_str()).or_else(host);
        let (scheme, query) = (uri.scheme_str(), uri.query());
        let address = Address {
            origin: authority.unwrap_or_default().to_ascii_lowercase(),
            path: uri.path().into(),
            rest: format!("{scheme:?} {authority:?} {query:?}"),
        };
        // Nested routers lose their prefixes, so their paths can coincide. The original is not enough
        // alone, since a proxy carries it to each URL that it forwards to.
        #[cfg(feature = "axum")]
        if let Some(axum::extract::OriginalUri(original)) = self.extensions().get() {
            return Address { rest: format!("{} {original}", address.rest), ..address };
        }
        address
    }

    fn has_body(&self) -> bool {
        !self.body().is_end_stream() && self.body().size_hint().exact() != Some(0)
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError> + 'static>> Copyable
    for Response<FallbackBody<B>>
{
    fn copy_into(mut self, draft: Draft) -> Self {
        self.body_mut().copy_into(draft);
        self
    }

    fn rebuild(response: Response<Bytes>) -> Self {
        response.map(|body| FallbackBody::of_rung(Full::new(body)))
    }
}
