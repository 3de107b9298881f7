//! A response at rest.

use std::time::Duration;

use bytes::Bytes;
use http::{
    Extensions, HeaderMap, HeaderValue, Response,
    header::{AGE, CONNECTION, TRANSFER_ENCODING},
};

use super::rules::Variant;
use crate::http::digits;

pub(super) struct Stored {
    pub(super) variant: Variant,
    headers: HeaderMap,
    /// Where it came from. The response's own extensions belong to its call, and are not kept.
    origin: Extensions,
    pub(super) body: Bytes,
}

impl Stored {
    /// A response whose body is yet to come.
    pub(super) fn new(variant: Variant, headers: &HeaderMap, origin: Extensions) -> Self {
        // Copied and not cloned, to let go of the connection's read buffer.
        let headers = headers
            .iter()
            .filter(|(name, _)| ![CONNECTION, TRANSFER_ENCODING].contains(name))
            .filter_map(|(name, value)| {
                let mut copy = HeaderValue::from_bytes(value.as_bytes()).ok()?;
                copy.set_sensitive(value.is_sensitive());
                Some((name.clone(), copy))
            })
            .collect();
        Self { variant, headers, origin, body: Bytes::new() }
    }

    pub(super) fn bytes(&self) -> usize {
        let headers = self.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
        headers.sum::<usize>() + self.variant.bytes() + self.body.len()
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
