//! The HTTP and gRPC forms, with no network. Each call sends a body and reads one of the same size.

use std::{io, time::Duration};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{TryFutureExt, stream};
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use reqwest_middleware::{ClientBuilder, Middleware, Next};
use reqwest_retry::{RetryTransientMiddleware, policies::ExponentialBackoff};
use testbed::WaitOnce;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, Policy, RetryLayer, TimeoutLayer, http::ReqwestMiddleware,
};

use crate::{
    Cases,
    driver::{Load, drive},
    peers::{LIMIT, Stack},
};

const CHUNK: usize = 16 * 1024;
static ZEROS: [u8; 1 << 20] = [0; 1 << 20];

/// `size` bytes in chunks, as they come from a socket.
fn chunks(size: usize) -> impl http_body::Body<Data = Bytes, Error = io::Error> + Send + Sync {
    StreamBody::new(stream::iter(
        ZEROS[..size].chunks(CHUNK).map(|chunk| Ok(http_body::Frame::data(chunk.into()))),
    ))
}

fn body(size: usize) -> Body {
    if size <= CHUNK { Body::from(&ZEROS[..size]) } else { Body::new(chunks(size)) }
}

async fn drain(body: impl http_body::Body) {
    let mut body = std::pin::pin!(body);
    while let Some(frame) = body.frame().await {
        assert!(frame.is_ok());
    }
}

fn head(uri: &'static str) -> http::request::Builder {
    let value = http::HeaderValue::from_static;
    Request::put(http::Uri::from_static(uri))
        .header("accept", value("*/*"))
        .header("authorization", value("Bearer 0123456789"))
}

fn and_read<S, Req, B>(
    stack: S,
    request: impl Fn() -> Req + Clone + Send + 'static,
) -> impl FnMut(u64) -> Duration
where
    S: Stack<Req, Response = Response<B>>,
    B: http_body::Body,
    Req: 'static,
{
    let stack = stack.map_future(|call| async {
        drain(call.await?.into_body()).await;
        Ok::<_, S::Error>(())
    });
    drive(stack, Load::ONE, move |_| (request(), true))
}

/// The end of a reqwest-middleware chain, in place of the network.
struct Answer(usize);

#[async_trait::async_trait]
impl Middleware for Answer {
    async fn handle(
        &self,
        _: reqwest::Request,
        _: &mut http::Extensions,
        _: Next<'_>,
    ) -> reqwest_middleware::Result<reqwest::Response> {
        Ok(WaitOnce::new(Response::new(&ZEROS[..self.0]).into(), true).await)
    }
}

pub fn add(cases: &mut Cases) {
    let policy = |metrics| Policy::new("bench").metrics(metrics);
    let http = || {
        (
            RetryLayer::http(),
            CircuitBreakerLayer::http("bench"),
            BulkheadLayer::http(1024),
            TimeoutLayer::http(LIMIT),
        )
    };
    let grpc = || {
        (
            RetryLayer::grpc(),
            CircuitBreakerLayer::grpc("bench"),
            BulkheadLayer::grpc(1024),
            TimeoutLayer::grpc(LIMIT),
        )
    };

    for (label, size) in [("no body", 0), ("1 KiB", 1 << 10), ("1 MiB", 1 << 20)] {
        let server = service_fn(move |request: Request<Body>| async move {
            drain(request.into_body()).await;
            io::Result::Ok(WaitOnce::new(Response::new(body(size)), true).await)
        });
        let request = move || head("http://crm.test/customers/7").body(body(size)).unwrap();
        let name = format!("HTTP, {label}");
        cases.add(&name, "no layers", and_read(server, request));
        cases.add(&name, "four layers", and_read(http().layer(server), request));
        cases.add(&name, "Policy", and_read(policy(false).http().unwrap().layer(server), request));
        cases.add(
            &name,
            "Policy with metrics",
            and_read(policy(true).http().unwrap().layer(server), request),
        );

        let server = service_fn(move |request: Request<tonic::body::Body>| async move {
            drain(request.into_body()).await;
            let ok =
                HeaderMap::from_iter([(http::HeaderName::from_static("grpc-status"), 0.into())]);
            let body = tonic::body::Body::new(
                chunks(size.max(5)).with_trailers(std::future::ready(Some(Ok(ok)))),
            );
            io::Result::Ok(WaitOnce::new(Response::new(body), true).await)
        });
        let request = move || {
            head("/shop.Cart/Add").body(tonic::body::Body::new(chunks(size.max(5)))).unwrap()
        };
        let name = format!("gRPC, {label}");
        cases.add(&name, "no layers", and_read(server, request));
        cases.add(&name, "four layers", and_read(grpc().layer(server), request));
        cases.add(&name, "Policy", and_read(policy(false).grpc().unwrap().layer(server), request));
        cases.add(
            &name,
            "Policy with metrics",
            and_read(policy(true).grpc().unwrap().layer(server), request),
        );

        let chain = || ClientBuilder::new(reqwest::Client::new());
        let peer = RetryTransientMiddleware::new_with_policy(
            ExponentialBackoff::builder().build_with_max_retries(2),
        );
        for (contender, chain) in [
            ("no layers", chain()),
            ("retry", chain().with(ReqwestMiddleware::new(RetryLayer::http()))),
            ("reqwest-retry", chain().with(peer)),
            ("four layers", chain().with(ReqwestMiddleware::new(http()))),
        ] {
            let (client, url) = (
                chain.with(Answer(size)).build(),
                reqwest::Url::parse("http://crm.test/customers/7").unwrap(),
            );
            let call = service_fn(move |()| {
                let mut request = reqwest::Request::new(http::Method::PUT, url.clone());
                *request.body_mut() = Some(ZEROS[..size].into());
                (&client).call(request).and_then(|response| response.bytes().err_into())
            });
            cases.add(
                format!("reqwest-middleware, {label}"),
                contender,
                drive(call, Load::ONE, |_| ((), true)),
            );
        }
    }
}
