//! One view of the requests and responses of different HTTP clients.

use bytes::Bytes;
use http_body::Body;
use tower_seawall::{
    BoxError,
    http::{HttpResponse, RepeatableBody, RepeatableRequest},
};

/// A request that can be taken apart and put together again.
pub trait Storable: RepeatableRequest<Spare: Send> + Send {
    type Body: Body<Data: Send, Error: Into<BoxError>> + Send;

    fn into_http(self) -> Result<http::Request<Self::Body>, BoxError>;

    fn from_http(request: http::Request<Bytes>) -> Result<Self, BoxError>;
}

/// A response whose body can be read.
pub trait Readable: HttpResponse + Send {
    fn into_body(self) -> impl Body<Data: Send, Error: Into<BoxError>> + Send;
}

impl<B> Storable for http::Request<B>
where
    B: RepeatableBody<Spare: Send> + Body<Data: Send, Error: Into<BoxError>> + From<Bytes> + Send,
{
    type Body = B;

    fn into_http(self) -> Result<Self, BoxError> {
        Ok(self)
    }

    fn from_http(request: http::Request<Bytes>) -> Result<Self, BoxError> {
        Ok(request.map(B::from))
    }
}

impl<B: Body<Data: Send, Error: Into<BoxError>> + Send> Readable for http::Response<B> {
    fn into_body(self) -> impl Body<Data: Send, Error: Into<BoxError>> + Send {
        self.into_body()
    }
}

#[cfg(feature = "reqwest")]
impl Storable for reqwest::Request {
    type Body = reqwest::Body;

    fn into_http(self) -> Result<http::Request<reqwest::Body>, BoxError> {
        Ok(self.try_into().map_err(reqwest::Error::without_url)?)
    }

    fn from_http(request: http::Request<Bytes>) -> Result<Self, BoxError> {
        Ok(request.try_into()?)
    }
}

#[cfg(feature = "reqwest")]
impl Readable for reqwest::Response {
    fn into_body(self) -> impl Body<Data: Send, Error: Into<BoxError>> + Send {
        reqwest::Body::from(self)
    }
}
