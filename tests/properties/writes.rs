//! Random stacks of our layers and foreign ones, over real sockets. No write is executed twice.

use std::{
    cell::Cell,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use axum::{
    body::Body,
    response::{IntoResponse, Redirect},
};
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::Full;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use proptest::{collection::vec, prelude::*, sample::select};
use testbed::{
    http::{Upstream, closed_port},
    ms,
};
use tower::{
    BoxError, Layer, Service, ServiceExt, buffer::BufferLayer, layer::layer_fn, service_fn,
    util::BoxCloneSyncService,
};
use tower_http::follow_redirect::FollowRedirectLayer;
use tower_seawall::{
    BulkheadLayer, FallbackLayer, HedgeLayer, Http, KnownClientLayer, Policy, RetryLayer,
    TimeoutLayer, breaker::Trip, retry::Backoff,
};

type Write = Request<Full<Bytes>>;
type Boxed = BoxCloneSyncService<Write, Response<Body>, BoxError>;

/// What the server does with one copy of the write. Only `Busy` does not execute it.
#[derive(Clone, Copy, Debug)]
enum Fault {
    Busy,
    None,
    Unavailable,
    Hang,
    RedirectToClosedPort,
    RedirectToBusy,
}

/// Where a stack may send a second request, and a fallback its copy.
#[derive(Clone)]
struct World {
    closed: String,
    server: Upstream,
}

fn boxed<S, B>(service: S) -> Boxed
where
    S: Service<Write, Response = Response<B>, Error: Into<BoxError>, Future: Send + 'static>,
    S: Clone + Send + Sync + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    Boxed::new(service.map_response(|response| response.map(Body::new)).map_err(Into::into))
}

fn hyper() -> Client<hyper_util::client::legacy::connect::HttpConnector, Full<Bytes>> {
    Client::builder(TokioExecutor::new()).build_http()
}

/// Sends each request, and then a GET of `url` through the same service.
fn then_get(inner: Boxed, url: String) -> Boxed {
    Boxed::new(service_fn(move |request| {
        let (first, second) = (inner.clone(), inner.clone());
        let get = Request::get(&url).body(Full::default()).unwrap();
        async move {
            first.oneshot(request).await?;
            second.oneshot(get).await
        }
    }))
}

const PARTS: usize = 14;

/// Adds some layers. Within a part nothing is boxed, so that ours sit directly on what is below.
fn add<S, B>(part: usize, inner: S, World { closed, server }: &World) -> Boxed
where
    S: Service<Write, Response = Response<B>, Error: Into<BoxError> + Send + Sync + 'static>,
    S: Service<Write, Future: Send + 'static> + Clone + Send + Sync + 'static,
    B: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    let (http, quick) =
        (Http::new().unprocessed([StatusCode::TOO_MANY_REQUESTS]), Backoff::constant(ms(1)));
    let retry = RetryLayer::builder(http.clone()).backoff(quick.clone()).build().unwrap();
    let policy = Policy::llm("crm").attempt_timeout(ms(40)).retry(|retry| retry.backoff(quick));
    let policy = policy.breaker(|breaker| breaker.trip(Trip::consecutive(1))).http().unwrap();
    let url = server.url("/");
    let replica = hyper().map_request(move |mut request: Write| {
        *request.uri_mut() = url.parse().unwrap();
        request
    });
    let replica = boxed(TimeoutLayer::http(ms(40)).layer(replica));
    let to_replica = FallbackLayer::builder(http.clone()).service("replica", replica.clone());
    let redirects = FollowRedirectLayer::new();
    match part {
        0 => boxed(retry.layer(inner)),
        1 => boxed(policy.layer(inner)),
        2 => boxed((retry, TimeoutLayer::new(ms(40))).layer(inner)),
        3 => boxed((retry, BulkheadLayer::new(9), redirects).layer(inner)),
        4 => boxed((retry, redirects, TimeoutLayer::http(ms(40))).layer(inner)),
        5 => boxed((retry, BufferLayer::new(1)).layer(inner)),
        6 => boxed((retry, HedgeLayer::http(ms(5))).layer(inner)),
        7 => boxed(to_replica.build().unwrap().layer(inner)),
        8 => {
            // So that a redirect to the closed port meets an open breaker.
            let get = Request::get(closed).body(Full::<Bytes>::default()).unwrap();
            let trip =
                policy.layer(service_fn(async |_| Err::<Response<Body>, _>("down"))).call(get);
            drop(futures_util::FutureExt::now_or_never(trip));
            boxed((to_replica.build().unwrap(), redirects, policy).layer(inner))
        }
        9 => {
            let second = then_get(replica.clone(), closed.clone());
            let send = move |request, _| {
                let sent = second.clone().call(request);
                async { Ok(sent.await?) }
            };
            let ladder = FallbackLayer::builder(http).function("function", send);
            boxed(ladder.service("replica", replica).build().unwrap().layer(inner))
        }
        10 => {
            let busy = |_: &_| StatusCode::TOO_MANY_REQUESTS.into_response();
            boxed(
                (retry, FallbackLayer::builder(http).value("busy", busy).build().unwrap())
                    .layer(inner),
            )
        }
        11 => boxed(redirects.layer(inner)),
        12 => then_get(boxed(inner), closed.clone()),
        _ => boxed(
            retry.layer(layer_fn(|inner| then_get(inner, server.url("/busy"))).layer(boxed(inner))),
        ),
    }
}

async fn server(faults: Vec<Fault>, closed: String, executed: Arc<AtomicUsize>) -> Upstream {
    let copies = Arc::new(AtomicUsize::new(0));
    Upstream::start(move |_, request| {
        let is_write = request.method() != Method::GET;
        let fault = faults[copies.fetch_add(is_write.into(), SeqCst) % faults.len()];
        let fault = if is_write { fault } else { Fault::Busy };
        executed.fetch_add(usize::from(!matches!(fault, Fault::Busy)), SeqCst);
        let closed = closed.clone();
        async move {
            match fault {
                Fault::Busy => StatusCode::TOO_MANY_REQUESTS.into_response(),
                Fault::None => StatusCode::OK.into_response(),
                Fault::Unavailable => StatusCode::SERVICE_UNAVAILABLE.into_response(),
                Fault::Hang => std::future::pending().await,
                Fault::RedirectToClosedPort => Redirect::to(&closed).into_response(),
                Fault::RedirectToBusy => Redirect::to("/busy").into_response(),
            }
        }
    })
    .await
}

#[test]
fn write_is_never_executed_twice() {
    use Fault::*;
    let faults =
        select(&[Busy, Busy, None, Unavailable, Hang, RedirectToClosedPort, RedirectToBusy]);
    let cases = (vec(0..PARTS, 1..=3), vec(faults, 1..4), prop::bool::weighted(0.2), any::<bool>());
    let (closed, saved) = (closed_port(), Cell::new(0));
    crate::run(300, cases, |(parts, faults, is_down, is_post)| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (executed, is_turned_away) = (Arc::<AtomicUsize>::default(), matches!(faults[0], Busy));
        runtime.block_on(async {
            let server = server(faults, closed.clone(), executed.clone()).await;
            let url = if is_down { closed.clone() } else { server.url("/") };
            let world = World { closed: closed.clone(), server };
            let mut stack = add(parts[0], hyper(), &world);
            for (below, &part) in parts.iter().enumerate().skip(1) {
                // The declaration is true of a box that has only our retries and policies in it.
                if parts[..below].iter().all(|part| *part <= 2) {
                    stack = retry_through(stack);
                }
                stack = add(part, stack, &world);
            }
            let write = match is_post {
                true => Request::post(url),
                false => Request::put(url).header("if-none-match", "*"),
            };
            let call = stack.oneshot(write.body(Full::from("pay")).unwrap());
            let _ = tokio::time::timeout(ms(100), call).await;
        });
        assert!(executed.load(SeqCst) <= 1, "executed {executed:?} times");
        saved.set(saved.get() + usize::from(is_down || is_turned_away) * executed.load(SeqCst));
    });
    assert!(saved.get() > 0, "no write was ever sent again, so nothing was tested");
}

fn retry_through(declared: Boxed) -> Boxed {
    let retry = RetryLayer::builder(Http::new()).backoff(Backoff::constant(ms(1))).build().unwrap();
    boxed((retry, KnownClientLayer).layer(declared))
}
