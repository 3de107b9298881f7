//! One view of the request and response types of different HTTP clients.

use std::{borrow::Cow, sync::Arc, time::Duration};

use http::{Extensions, HeaderMap, Method, StatusCode};
use http_body::Body;

use super::{RepeatableBody, RequestCopy, ResponseBody};
use crate::{
    Error, Health,
    protocol::{Destination, Hold, Protocol, Target, Upload, split_port},
};

/// A request extension that says whether this request is safe to send twice, whatever its method.
///
/// ```
/// use tower_seawall::http::Idempotent;
///
/// let search = http::Request::post("/search").extension(Idempotent(true)).body(());
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Idempotent(pub bool);

/// A request extension that names this request's policy, whatever its route.
///
/// ```
/// use tower_seawall::http::UsePolicy;
///
/// let export = http::Request::get("/crm/7").extension(UsePolicy("slow".into())).body(());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UsePolicy(pub Cow<'static, str>);

/// A request without its body.
pub trait RequestHead {
    /// The method.
    fn method(&self) -> &Method;

    /// The scheme, if its URL has one.
    fn scheme(&self) -> Option<&str> {
        None
    }

    /// The host that the request's URL names, and its port unless that is the scheme's default.
    fn authority(&self) -> Option<(&str, Option<u16>)>;

    /// The path, without the query.
    fn path(&self) -> &str;

    /// The query, without its `?`.
    fn query(&self) -> Option<&str> {
        None
    }

    /// The headers.
    fn headers(&self) -> &HeaderMap;

    /// The extensions, unless they are private, as reqwest's are.
    fn extensions(&self) -> Option<&Extensions>;
}

pub(crate) fn destination_of(request: &impl RequestHead) -> Destination<'_> {
    let header = || request.headers().get(http::header::HOST)?.to_str().ok().map(split_port);
    let (scheme, server) = (request.scheme(), request.authority().or_else(header));
    let default_port = if scheme == Some("https") { 443 } else { 80 };
    let route = cfg_select! {
        feature = "axum" => {
            request.extensions().and_then(Extensions::get).map(axum::extract::MatchedPath::as_str)
        }
        _ => None,
    };
    Destination {
        scheme,
        server: server.map(|(host, port)| (host, port.unwrap_or(default_port))),
        route,
    }
}

/// A request type that the `http` and `grpc` forms take.
#[diagnostic::on_unimplemented(
    message = "the layers do not take requests of type `{Self}`",
    note = "the `reqwest` feature is for reqwest 0.13, not 0.12, whose types only have the same names: upgrade, or convert to `http::Request` and `http::Response`"
)]
pub trait HttpRequest: RequestHead {
    /// Whether its client follows redirects unless told otherwise.
    const MAY_REDIRECT: bool = false;

    /// The headers.
    fn headers_mut(&mut self) -> &mut HeaderMap;

    /// The time limit that its client is to give it, if it has one of its own.
    fn timeout(&self) -> Option<Duration> {
        None
    }

    /// Replaces the scheme, host and port of its URL, or says why it cannot.
    #[cfg(feature = "balance")]
    fn set_origin(&mut self, _origin: &http::Uri) -> Result<(), &'static str> {
        Err("this type of request cannot be sent to a replica")
    }
}

/// A request that can be sent again.
pub trait RepeatableRequest: HttpRequest + Sized {
    /// What is kept of it while it is being sent.
    type Spare;

    /// Prepares to repeat it, recording at most `limit` bytes of a streaming body.
    fn keep(&mut self, limit: usize) -> Option<Self::Spare>;

    /// Whether `spare` can still give another request.
    fn can_repeat(spare: &Self::Spare) -> bool;

    /// Whether another request can go now without disturbing the first.
    fn can_overlap(spare: &Self::Spare) -> bool;

    /// Has a streaming body report its progress to an upload. Returns the size of a body that is in memory.
    fn watch_upload(&mut self, _: impl FnOnce() -> Arc<Upload>) -> usize {
        0
    }

    /// Shows its body to `read`, if that is in memory.
    fn read_body<T>(&self, _read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        None
    }

    /// Which request `spare` is a copy of.
    fn target(spare: &Self::Spare) -> Target<'_>;

    /// Another request like the first.
    fn repeat(spare: &mut Self::Spare) -> Option<Self>;
}

/// A response without its body.
pub trait ResponseHead {
    /// The status.
    fn status(&self) -> StatusCode;

    /// The headers.
    fn headers(&self) -> &HeaderMap;

    /// The extensions.
    fn extensions(&self) -> &Extensions;
}

/// A response type that the `http` and `grpc` forms take.
#[diagnostic::on_unimplemented(
    message = "the layers do not take responses of type `{Self}`",
    note = "the `reqwest` feature is for reqwest 0.13, not 0.12, whose types only have the same names: upgrade, or convert to `http::Request` and `http::Response`"
)]
pub trait HttpResponse: ResponseHead {
    /// The response once its body carries a [`Hold`].
    type Held<P: OverHttp, H: Hold>;

    /// The extensions.
    fn extensions_mut(&mut self) -> &mut Extensions;

    /// Whether its body is known to have nothing more to give.
    fn has_ended(&self) -> bool;

    /// Whether the length of its body is known.
    fn has_length(&self) -> bool;

    /// The URL that it came from after any redirects, if its client says.
    fn final_url(&self) -> Option<&str> {
        None
    }

    /// Keeps `hold`, if there is one, until the body ends.
    fn carry<P: OverHttp, H: Hold>(self, protocol: &P, hold: Option<H>) -> Self::Held<P, H>;
}

/// A protocol that runs over HTTP, and so has response bodies to judge.
pub trait OverHttp: Protocol + Send + Sync + Unpin + 'static {
    /// Judges a body that followed a good head: by its trailers if it ended, or else by its error.
    /// Also gives the status in those trailers.
    fn judge_body(&self, end: Result<Option<&HeaderMap>, &Error>) -> (Health, Option<u16>);
}

impl<B> RequestHead for http::Request<B> {
    fn method(&self) -> &Method {
        self.method()
    }

    fn scheme(&self) -> Option<&str> {
        self.uri().scheme_str()
    }

    fn authority(&self) -> Option<(&str, Option<u16>)> {
        let authority = self.uri().authority()?;
        // `host` and `port` each search the text again.
        if !authority.as_str().bytes().any(|byte| matches!(byte, b':' | b'@')) {
            return Some((authority.as_str(), None));
        }
        let default = if self.uri().scheme_str() == Some("https") { 443 } else { 80 };
        Some((authority.host(), authority.port_u16().filter(|port| *port != default)))
    }

    fn path(&self) -> &str {
        self.uri().path()
    }

    fn query(&self) -> Option<&str> {
        self.uri().query()
    }

    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    fn extensions(&self) -> Option<&Extensions> {
        Some(self.extensions())
    }
}

impl<B> HttpRequest for http::Request<B> {
    fn headers_mut(&mut self) -> &mut HeaderMap {
        self.headers_mut()
    }

    #[cfg(feature = "balance")]
    fn set_origin(&mut self, origin: &http::Uri) -> Result<(), &'static str> {
        super::origin::set_in_uri(self.uri_mut(), origin)
    }
}

impl<B: RepeatableBody> RepeatableRequest for http::Request<B> {
    type Spare = RequestCopy<B::Spare>;

    fn keep(&mut self, limit: usize) -> Option<Self::Spare> {
        let spare = self.body_mut().keep(limit)?;
        Some(RequestCopy::new(self, spare))
    }

    fn can_repeat(spare: &Self::Spare) -> bool {
        B::can_repeat(&spare.body)
    }

    fn can_overlap(spare: &Self::Spare) -> bool {
        B::can_overlap(&spare.body)
    }

    fn watch_upload(&mut self, upload: impl FnOnce() -> Arc<Upload>) -> usize {
        self.body_mut().watch_upload(upload)
    }

    fn read_body<T>(&self, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        self.body().read(read)
    }

    fn target(spare: &Self::Spare) -> Target<'_> {
        Target { method: spare.method(), url: None }
    }

    fn repeat(spare: &mut Self::Spare) -> Option<Self> {
        spare.request(B::repeat(&spare.body)?)
    }
}

impl<B> ResponseHead for http::Response<B> {
    fn status(&self) -> StatusCode {
        self.status()
    }

    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    fn extensions(&self) -> &Extensions {
        self.extensions()
    }
}

impl<B: Body> HttpResponse for http::Response<B> {
    type Held<P: OverHttp, H: Hold> = http::Response<ResponseBody<B, P, H, B::Data>>;

    fn extensions_mut(&mut self) -> &mut Extensions {
        self.extensions_mut()
    }

    #[inline]
    fn has_ended(&self) -> bool {
        self.body().is_end_stream()
    }

    fn has_length(&self) -> bool {
        self.body().size_hint().exact().is_some()
    }

    #[inline(always)]
    fn carry<P: OverHttp, H: Hold>(self, protocol: &P, hold: Option<H>) -> Self::Held<P, H> {
        let protocol = protocol.clone();
        let (head, body) = self.into_parts();
        http::Response::from_parts(head, ResponseBody::new(body, protocol, hold))
    }
}
