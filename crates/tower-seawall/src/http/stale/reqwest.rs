//! Stale answers for reqwest's requests and responses.

use bytes::Bytes;
use http::Extensions;
use reqwest::{Request, Response};

use super::{Address, Addressed, Copied, Copyable, Draft};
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
        let length = self.content_length();
        wrap_body(self, |body| {
            let mut copied = Copied::from(body);
            copied.start(draft, length.unwrap_or(0), length == Some(0));
            copied
        })
    }

    fn rebuild(response: http::Response<Bytes>) -> Self {
        response.into()
    }
}
