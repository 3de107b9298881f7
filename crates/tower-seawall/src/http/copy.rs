//! What is kept of an `http::Request`, for its retries.

use http::{Extensions, HeaderName, HeaderValue, Method, Request, Uri, Version};

use crate::plumbing::{Pooled, Reuse, opaque_debug};

/// Room for this many headers is kept from one request to the next.
const USUAL_HEADERS: usize = 32;

/// A copy of a request's head, and the spare of its body. The thread reuses the memory behind it.
pub struct RequestCopy<B> {
    head: Pooled<Head>,
    pub(super) body: B,
}

opaque_debug!(RequestCopy<B>);

#[derive(Default)]
struct Head {
    method: Method,
    uri: Option<Uri>,
    version: Version,
    /// A `HeaderMap` cannot be cloned into memory that is already there.
    headers: Vec<(HeaderName, HeaderValue)>,
    extensions: Extensions,
}

impl Reuse for Head {
    fn clear(&mut self) {
        (self.uri, self.extensions) = Default::default();
        self.headers.clear();
        self.headers.shrink_to(USUAL_HEADERS);
    }
}

impl<B> RequestCopy<B> {
    #[inline]
    pub(super) fn new<A>(request: &Request<A>, body: B) -> Self {
        let head = Pooled::new(|head: &mut Head| {
            (head.method, head.version) = (request.method().clone(), request.version());
            (head.uri, head.extensions) =
                (Some(request.uri().clone()), request.extensions().clone());
            for (name, value) in request.headers() {
                head.headers.push((name.clone(), value.clone()));
            }
        });
        Self { head, body }
    }

    pub(super) fn method(&self) -> Option<&str> {
        Some(self.head.get()?.method.as_str())
    }

    pub(super) fn request<A>(&self, body: A) -> Option<Request<A>> {
        let (Head { method, uri, version, headers, extensions }, mut request) =
            (self.head.get()?, Request::new(body));
        (*request.method_mut(), *request.version_mut()) = (method.clone(), *version);
        (*request.uri_mut(), *request.extensions_mut()) = (uri.clone()?, extensions.clone());
        *request.headers_mut() = headers.iter().cloned().collect();
        Some(request)
    }
}
