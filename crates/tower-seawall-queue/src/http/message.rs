//! One view of the requests and responses of different HTTP clients.

use bytes::Bytes;
use http::Uri;
use http_body::Body;
use tower_seawall::{
    BoxError,
    http::{HttpResponse, RepeatableBody, RepeatableRequest},
};

/// A request that can be taken apart and put together again.
pub trait Storable: RepeatableRequest<Spare: Send> + Send {
    /// Its body.
    type Body: Body<Data: Send, Error: Into<BoxError>> + Send;

    /// Its URL, unless `http` cannot hold it.
    fn to_uri(&self) -> Option<Uri>;

    /// The same request in `http`'s type.
    fn into_http(self) -> Result<http::Request<Self::Body>, BoxError>;

    /// The request that was stored.
    fn from_http(request: http::Request<Bytes>) -> Result<Self, BoxError>;
}

/// A response whose body can be read.
pub trait Readable: HttpResponse + Send {
    /// The same response in `http`'s type.
    fn into_http(self) -> http::Response<impl Body<Data: Send, Error: Into<BoxError>> + Send>;

    /// The URL that gave it, if its client follows redirects and says so.
    fn final_uri(&self) -> Option<Uri> {
        None
    }
}

impl<B> Storable for http::Request<B>
where
    B: RepeatableBody<Spare: Send> + Body<Data: Send, Error: Into<BoxError>> + From<Bytes> + Send,
{
    type Body = B;

    fn to_uri(&self) -> Option<Uri> {
        Some(self.uri().clone())
    }

    fn into_http(self) -> Result<Self, BoxError> {
        Ok(self)
    }

    fn from_http(request: http::Request<Bytes>) -> Result<Self, BoxError> {
        Ok(request.map(B::from))
    }
}

impl<B: Body<Data: Send, Error: Into<BoxError>> + Send> Readable for http::Response<B> {
    fn into_http(self) -> http::Response<impl Body<Data: Send, Error: Into<BoxError>> + Send> {
        self
    }
}

#[cfg(feature = "reqwest")]
impl Storable for reqwest::Request {
    type Body = reqwest::Body;

    fn to_uri(&self) -> Option<Uri> {
        self.url().as_str().parse().ok()
    }

    fn into_http(self) -> Result<http::Request<reqwest::Body>, BoxError> {
        Ok(self.try_into().map_err(reqwest::Error::without_url)?)
    }

    fn from_http(request: http::Request<Bytes>) -> Result<Self, BoxError> {
        Ok(request.try_into()?)
    }
}

#[cfg(feature = "reqwest")]
impl Readable for reqwest::Response {
    fn into_http(self) -> http::Response<impl Body<Data: Send, Error: Into<BoxError>> + Send> {
        http::Response::<reqwest::Body>::from(self)
    }

    fn final_uri(&self) -> Option<Uri> {
        self.url().as_str().parse().ok()
    }
}
