//! A response at rest.

use std::time::Duration;

use bytes::Bytes;
use http::{
    Extensions, HeaderMap, HeaderName, HeaderValue, Response,
    header::{AGE, CONNECTION, CONTENT_ENCODING, CONTENT_LENGTH, SET_COOKIE, TRANSFER_ENCODING},
};

use super::rules::{Fields, lists};
use crate::http::digits;

#[derive(Clone)]
pub(super) struct Stored {
    /// The request headers that it varies by, with the values that it was made for.
    pub(super) varied: Fields,
    pub(super) headers: HeaderMap,
    /// Where it came from. The response's own extensions belong to its call, and are not kept.
    pub(super) origin: Extensions,
    pub(super) body: Bytes,
}

impl Stored {
    /// A response whose body is yet to come.
    pub(super) fn new(request: &HeaderMap, response: &HeaderMap, origin: Extensions) -> Self {
        let varied = Fields::varied(request, response);
        Self { varied, headers: copy(response, &[]), origin, body: Bytes::new() }
    }

    /// The same body, with the headers of a response that has confirmed it (RFC 9111 §3.2).
    pub(super) fn renewed(&self, request: &HeaderMap, response: &HeaderMap) -> Self {
        let mut headers = self.headers.clone();
        headers.remove(AGE);
        headers.extend(copy(response, &[CONTENT_LENGTH, CONTENT_ENCODING]));
        Self { varied: Fields::varied(request, &headers), headers, ..self.clone() }
    }

    pub(super) fn bytes(&self) -> usize {
        let headers = self.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
        headers.sum::<usize>() + self.varied.bytes() + self.body.len()
    }

    /// The response again, with `age` added to any `Age` that it came with.
    pub(super) fn response(&self, age: Duration) -> Response<Bytes> {
        let earlier = self.headers.get(AGE).and_then(|age| digits(age.as_bytes())).unwrap_or(0);
        let mut response = Response::new(self.body.clone());
        *response.extensions_mut() = self.origin.clone();
        *response.headers_mut() = self.headers.clone();
        response.headers_mut().insert(AGE, earlier.saturating_add(age.as_secs()).into());
        response
    }
}

/// The headers that outlast a connection and a session. They are copied and not cloned, to let go of
/// the connection's read buffer.
fn copy(headers: &HeaderMap, except: &[HeaderName]) -> HeaderMap {
    let is_kept = |name: &HeaderName| {
        ![CONNECTION, TRANSFER_ENCODING, SET_COOKIE].iter().chain(except).any(|other| other == name)
            && !lists(headers, CONNECTION, name)
    };
    let copies = headers.iter().filter(|(name, _)| is_kept(name)).filter_map(|(name, value)| {
        let mut copy = HeaderValue::from_bytes(value.as_bytes()).ok()?;
        copy.set_sensitive(value.is_sensitive());
        Some((name.clone(), copy))
    });
    copies.collect()
}
