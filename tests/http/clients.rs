//! The same four layers around each client, behind one interface.

use axum::body::Body;
use bytes::Bytes;
use futures_util::Stream;
use http::{Method, Request, Response, Version};
use hyper_util::rt::TokioExecutor;
use testbed::{ms, secs};
use tower::{BoxError, Layer, Service, ServiceExt, util::BoxCloneSyncService};
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, Error, Http, RetryLayer, TimeoutLayer,
    retry::{Backoff, Jitter},
};

/// Runs each test once with each client.
macro_rules! with_both_clients {
    ($(async fn $name:ident($client:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            async fn test($client: $crate::clients::Client) $body

            #[tokio::test]
            async fn reqwest() {
                test($crate::clients::Client::Reqwest).await;
            }

            #[tokio::test]
            async fn hyper() {
                test($crate::clients::Client::Hyper).await;
            }
        }
    )*};
}
pub(crate) use with_both_clients;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Client {
    Reqwest,
    Hyper,
}

pub struct Layers {
    pub retry: RetryLayer<Http>,
    pub breaker: CircuitBreakerLayer<Http>,
    pub bulkhead: BulkheadLayer<Http>,
    pub timeout: TimeoutLayer<Http>,
    pub version: Version,
}

impl Layers {
    pub fn new(http: Http) -> Self {
        let quick = Backoff::constant(ms(1)).jitter(Jitter::None);
        Self {
            retry: RetryLayer::builder(http.clone()).backoff(quick).build().unwrap(),
            breaker: CircuitBreakerLayer::builder(http.clone(), "crm").build().unwrap(),
            bulkhead: BulkheadLayer::builder(http.clone(), 2).build().unwrap(),
            timeout: TimeoutLayer::builder(http, secs(20)).build().unwrap(),
            version: Version::HTTP_11,
        }
    }

    pub fn failures(&self) -> u64 {
        self.breaker.snapshot().failures
    }
}

impl Default for Layers {
    fn default() -> Self {
        Self::new(Http::new())
    }
}

#[derive(Clone)]
pub struct Stack(BoxCloneSyncService<Request<reqwest::Body>, Response<Body>, Error>);

impl Client {
    pub fn behind(self, layers: &Layers) -> Stack {
        let four = (&layers.retry, &layers.breaker, &layers.bulkhead, &layers.timeout);
        let http2 = layers.version == Version::HTTP_2;
        Stack(match self {
            Self::Reqwest => {
                let client = reqwest::Client::builder().no_proxy().retry(reqwest::retry::never());
                let client = if http2 { client.http2_prior_knowledge() } else { client };
                BoxCloneSyncService::new(
                    four.layer(client.build().unwrap())
                        .map_request(|request: Request<_>| {
                            reqwest::Request::try_from(request).unwrap()
                        })
                        .map_response(|response| Response::from(response).map(Body::new)),
                )
            }
            Self::Hyper => {
                let mut client = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
                BoxCloneSyncService::new(
                    four.layer(client.http2_only(http2).build_http())
                        .map_request(|request: Request<_>| request.map(Body::new))
                        .map_response(|response| response.map(Body::new)),
                )
            }
        })
    }
}

impl Stack {
    pub async fn call(&self, request: Request<reqwest::Body>) -> Result<Response<Body>, Error> {
        self.0.clone().ready().await?.call(request).await
    }

    pub async fn send(
        &self,
        method: Method,
        url: &str,
        body: impl Into<reqwest::Body>,
    ) -> Result<Response<Body>, Error> {
        self.call(Request::builder().method(method).uri(url).body(body.into()).unwrap()).await
    }

    pub async fn get(&self, url: &str) -> Result<Response<Body>, Error> {
        self.send(Method::GET, url, "").await
    }

    pub async fn post(&self, url: &str) -> Result<Response<Body>, Error> {
        self.send(Method::POST, url, "charge the card").await
    }
}

pub async fn text(body: Body) -> Result<String, axum::Error> {
    Ok(String::from_utf8(axum::body::to_bytes(body, usize::MAX).await?.into()).unwrap())
}

/// `chunks` pieces of `size` bytes, `gap` apart.
pub fn trickle(
    chunks: usize,
    size: usize,
    gap: std::time::Duration,
) -> impl Stream<Item = Result<Bytes, BoxError>> {
    futures_util::StreamExt::then(futures_util::stream::iter(0..chunks), move |chunk| async move {
        if !gap.is_zero() {
            tokio::time::sleep(gap).await;
        }
        Ok(vec![b'a' + (chunk % 26) as u8; size].into())
    })
}
