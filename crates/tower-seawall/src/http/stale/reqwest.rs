//! Stale answers for reqwest's requests and responses.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http::Extensions;
use http_body::{Body, Frame, SizeHint};
use reqwest::{Request, Response};

use super::{Address, Addressed, Copies, Copyable, Draft};
use crate::http::reqwest::{with_url, wrap_body};

impl Addressed for Request {
    fn address(&self) -> Address {
        let url = self.url();
        let origin = format!("{:?} {:?}", url.host_str(), url.port());
        let rest = url.as_str().split('#').next().unwrap_or_default();
        Address { origin, path: url.path().into(), rest: rest.into() }
    }

    fn has_body(&self) -> bool {
        self.body().is_some_and(|body| body.as_bytes() != Some(&[]))
    }
}

#[cfg(feature = "reqwest-middleware")]
impl Addressed for crate::http::Outgoing<'_> {
    fn address(&self) -> Address {
        self.request.address()
    }

    fn has_body(&self) -> bool {
        self.request.has_body()
    }
}

impl Copyable for Response {
    fn origin(&self) -> Extensions {
        with_url(Extensions::new(), self.url().clone())
    }

    fn copy_into(self, draft: Draft) -> Self {
        let (length, mut copies) = (self.content_length(), Copies::default());
        copies.start(draft, length.unwrap_or(0), length == Some(0));
        wrap_body(self, |body| Copied { body, copies })
    }

    fn rebuild(response: http::Response<Bytes>) -> Self {
        response.into()
    }
}

/// Stands in for `FallbackBody`, since reqwest takes only bodies that are `Sync`.
struct Copied {
    body: reqwest::Body,
    copies: Copies,
}

impl Body for Copied {
    type Data = Bytes;
    type Error = reqwest::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<reqwest::Result<Frame<Bytes>>>> {
        let Self { body, copies } = self.get_mut();
        copies.poll(Pin::new(body), cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
