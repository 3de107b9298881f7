//! What a stale rung needs of a client's requests and responses.

use bytes::Bytes;
use http::{Extensions, Request, Response};
use http_body::Body;
use http_body_util::Full;

use super::Draft;
use crate::{
    BoxError,
    http::{FallbackBody, RequestHead},
};

/// A request whose answer can be looked up.
pub trait Addressed: RequestHead {
    /// The whole URL, with its query.
    fn url(&self) -> String;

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

    fn rebuild(response: Response<Bytes>) -> Self;
}

impl<B: Body> Addressed for Request<B> {
    fn url(&self) -> String {
        // Nested routers lose their prefixes, so their paths can coincide. The original is not enough
        // alone, since a proxy carries it to each URL that it forwards to.
        #[cfg(feature = "axum")]
        if let Some(axum::extract::OriginalUri(original)) = self.extensions().get() {
            return format!("{original} {}", self.uri());
        }
        self.uri().to_string()
    }

    fn has_body(&self) -> bool {
        !self.body().is_end_stream() && self.body().size_hint().exact() != Some(0)
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError> + 'static>> Copyable
    for Response<FallbackBody<B>>
{
    fn copy_into(mut self, draft: Draft) -> Self {
        let (length, has_ended) = (self.body().size_hint().lower(), self.body().is_end_stream());
        self.body_mut().copies().start(draft, length, has_ended);
        self
    }

    fn rebuild(response: Response<Bytes>) -> Self {
        response.map(|body| FallbackBody::of_rung(Full::new(body)))
    }
}
