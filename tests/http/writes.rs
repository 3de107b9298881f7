//! A write that may have had an effect goes once, and a repeat never changes the answer.

use axum::{
    body::Body,
    extract::Request as Incoming,
    response::{IntoResponse, Redirect},
};
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode};
use http_body_util::Empty;
use hyper_util::{
    client::legacy::{Client as Hyper, connect::HttpConnector},
    rt::TokioExecutor,
};
use testbed::{
    http::{Upstream, closed_port},
    ms, secs,
};
use tower::{
    Layer, Service, ServiceExt,
    buffer::BufferLayer,
    service_fn,
    util::{BoxCloneService, MapRequestLayer},
};
use tower_http::follow_redirect::FollowRedirectLayer;
use tower_seawall::{
    ErrorKind, FallbackLayer, Http, KnownClientLayer, Policy, TimeoutLayer,
    http::ReqwestMiddleware, retry::Backoff,
};

use crate::clients::{Layers, with_both_clients};

type Write = Request<Empty<Bytes>>;

pub fn hyper() -> Hyper<HttpConnector, Empty<Bytes>> {
    Hyper::builder(TokioExecutor::new()).build_http()
}

pub fn reqwest() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

fn quick(policy: Policy) -> Policy {
    policy.retry(|retry| retry.backoff(Backoff::constant(ms(1))))
}

async fn post<S: Service<Write>>(stack: S, url: &str) -> Result<S::Response, S::Error> {
    stack.oneshot(Request::post(url).body(Empty::new()).unwrap()).await
}

async fn redirects_to(url: String) -> Upstream {
    Upstream::start(move |_, _| std::future::ready(Redirect::to(&url))).await
}

#[tokio::test]
async fn post_that_redirects_to_a_closed_port_goes_once_wherever_the_redirects_are() {
    let (upstream, retry) = (redirects_to(closed_port()).await, Layers::default().retry);
    let (url, redirects) = (upstream.url("/"), FollowRedirectLayer::new());
    let policy = quick(Policy::new("crm")).http().unwrap();
    post(policy.layer(BoxCloneService::new(redirects.layer(hyper()))), &url).await.unwrap_err();
    assert_eq!(upstream.hits(), 1);
    post((&retry, &redirects, TimeoutLayer::http(secs(9))).layer(hyper()), &url).await.unwrap_err();
    assert_eq!(upstream.hits(), 2);
    post((&retry, TimeoutLayer::new(secs(9)), redirects).layer(hyper()), &url).await.unwrap_err();
    assert_eq!(upstream.hits(), 3);
}

#[tokio::test]
async fn boxed_service_that_posts_and_then_fails_to_connect_posts_once() {
    let (upstream, closed) = (Upstream::statuses(&[200]).await, closed_port());
    let write_then_audit = BoxCloneService::new(service_fn(move |write: Write| {
        let audit = hyper().get(closed.parse().unwrap());
        async { hyper().request(write).await.and(audit.await) }
    }));
    post(Layers::default().retry.layer(write_then_audit), &upstream.url("/")).await.unwrap_err();
    assert_eq!(upstream.hits(), 1);
}

#[tokio::test]
async fn refused_post_is_retried_only_on_a_client_or_a_wrapper_declared_to_be_one() {
    macro_rules! attempts {
        ($($wrapper:expr),*) => {{
            let layers = Layers::default();
            let stack = (&layers.retry, &layers.breaker, ($($wrapper,)*)).layer(hyper());
            post(stack, &closed_port()).await.unwrap_err();
            layers.failures()
        }};
    }
    let (edit, buffer) = (MapRequestLayer::new(|write: Write| write), BufferLayer::new(1));
    assert_eq!([attempts!(), attempts!(TimeoutLayer::new(secs(9)))], [3, 3]);
    assert_eq!([attempts!(&edit), attempts!(buffer)], [1, 1]);
    assert_eq!([attempts!(KnownClientLayer, &edit), attempts!(KnownClientLayer, buffer)], [3, 3]);
}

#[tokio::test]
async fn rejection_of_a_redirect_does_not_send_the_post_to_a_rung() {
    let (closed, replica) = (closed_port(), Upstream::statuses(&[200]).await);
    let primary = redirects_to(closed.clone()).await;
    let policy = Policy::new("crm").no_retry().http().unwrap();
    post(policy.layer(hyper()), &closed).await.unwrap_err();
    policy.breakers("crm")[1].1.force_open();
    let inner = (FollowRedirectLayer::new(), policy).layer(hyper());

    let send = |_, _| async { Ok(post(hyper(), &replica.url("/")).await?) };
    let by_function = FallbackLayer::builder(Http::new()).function("replica", send);
    let error = post(by_function.build().unwrap().layer(inner.clone()), &primary.url("/")).await;
    assert!(
        error.is_err_and(|error| error.kind() == ErrorKind::CircuitOpen && error.may_have_run())
    );

    let url = replica.url("/");
    let to_replica = service_fn(|_| post(hyper(), &url));
    let by_service = FallbackLayer::builder(Http::new()).service("replica", to_replica);
    post(by_service.build().unwrap().layer(inner.clone()), &primary.url("/")).await.unwrap_err();
    assert_eq!((primary.hits(), replica.hits()), (2, 0));
}

#[tokio::test]
async fn function_rung_that_posts_and_is_then_refused_is_the_last_to_get_the_post() {
    let (upstream, open) = (Upstream::statuses(&[200]).await, Layers::default().breaker);
    open.force_open();
    let write_then_audit = |write: Write, _| async {
        hyper().request(write).await?;
        Ok(post(open.layer(hyper()), "http://127.0.0.1/").await?)
    };
    let ladder = FallbackLayer::builder(Http::new()).function("first", write_then_audit);
    let ladder = ladder.service("second", hyper()).build().unwrap();
    post((ladder, &open).layer(hyper()), &upstream.url("/")).await.unwrap_err();
    assert_eq!(upstream.hits(), 1);
}

#[tokio::test]
async fn status_of_a_redirects_target_does_not_prove_the_post_unprocessed() {
    let busy = Upstream::statuses(&[429]).await;
    let upstream = redirects_to(busy.url("/")).await;
    let llm = quick(Policy::llm("model")).http().unwrap();
    let post_to = |url: String| reqwest().post(url + "#fragment").build().unwrap();

    llm.layer(reqwest()).oneshot(post_to(upstream.url("/"))).await.unwrap();
    let adapter = reqwest_middleware::ClientBuilder::new(reqwest());
    let adapter = adapter.with(ReqwestMiddleware::new(llm.clone())).build();
    adapter.execute(post_to(upstream.url("/"))).await.unwrap();
    post((&llm, FollowRedirectLayer::new()).layer(hyper()), &upstream.url("/")).await.unwrap();
    assert_eq!((upstream.hits(), busy.hits()), (3, 3));

    let direct = quick(Policy::llm("model")).client(Http::new().redirects_off()).unwrap();
    direct.layer(reqwest()).oneshot(post_to(busy.url("/"))).await.unwrap();
    post(llm.layer(hyper()), &busy.url("/")).await.unwrap();
    assert_eq!(busy.hits(), 3 + 8);
}

#[tokio::test]
async fn models_post_that_redirects_to_its_own_url_and_then_gets_429_goes_once() {
    let upstream = Upstream::start(async |_, request: Incoming| match request.method().as_str() {
        "POST" => Redirect::to("/v1/batches").into_response(),
        _ => StatusCode::TOO_MANY_REQUESTS.into_response(),
    })
    .await;
    let llm = quick(Policy::llm("model")).http().unwrap();
    let post = || reqwest().post(upstream.url("/v1/batches")).build().unwrap();
    let adapter = reqwest_middleware::ClientBuilder::new(reqwest());
    let adapter = adapter.with(ReqwestMiddleware::new(llm.clone())).build();
    adapter.execute(post()).await.unwrap();
    llm.layer(reqwest()).oneshot(post()).await.unwrap();
    assert_eq!(upstream.hits(), 2 + 2);
}

/// Creates or deletes at the first hit and never answers it, and then answers with `status`.
async fn loses_its_first_answer(status: u16) -> Upstream {
    Upstream::start(move |hit, _: Incoming| async move {
        if hit == 1 {
            std::future::pending::<()>().await;
        }
        StatusCode::from_u16(status).unwrap().into_response()
    })
    .await
}

with_both_clients! {
    async fn write_with_a_precondition_goes_once_and_the_caller_gets_the_timeout(client) {
        let layers = Layers { timeout: TimeoutLayer::http(ms(200)), ..Layers::default() };
        for name in ["if-none-match", "if-match", "if-unmodified-since", "if"] {
            let upstream = loses_its_first_answer(412).await;
            let put = Request::put(upstream.url("/")).header(name, "*").body("new".into());
            let error = client.behind(&layers).call(put.unwrap()).await.unwrap_err();
            assert_eq!((error.kind(), upstream.hits()), (ErrorKind::Timeout, 1), "{name}");
        }
        let upstream = loses_its_first_answer(304).await;
        let get = Request::get(upstream.url("/")).header("if-none-match", "*").body("".into());
        assert_eq!(client.behind(&layers).call(get.unwrap()).await.unwrap().status(), 304);
    }
}

#[tokio::test]
async fn rungs_conflict_does_not_hide_that_the_primary_may_have_written() {
    let (primary, replica) = (loses_its_first_answer(200).await, Upstream::statuses(&[404]).await);
    let url = replica.url("/");
    let to_replica = service_fn(|_| post(hyper(), &url));
    let fallback = FallbackLayer::builder(Http::new()).service("replica", to_replica);
    let stack = (fallback.build().unwrap(), TimeoutLayer::http(ms(200))).layer(hyper());
    let delete = Request::builder().method(Method::DELETE).uri(primary.url("/"));
    let outcome: Result<Response<Body>, _> =
        stack.oneshot(delete.body(Empty::new()).unwrap()).await.map(|it| it.map(Body::new));
    assert_eq!((outcome.unwrap_err().kind(), replica.hits()), (ErrorKind::Timeout, 1));
}

#[tokio::test]
async fn conflict_of_a_retry_or_a_hedge_does_not_hide_that_the_write_may_have_run() {
    let retried = quick(Policy::new("crm").attempt_timeout(ms(200)));
    for policy in [retried.clone(), retried.no_retry().hedge(ms(20))] {
        for (method, status, is_hidden) in [
            (Method::DELETE, 404, true),
            (Method::PUT, 409, true),
            (Method::PUT, 404, false),
            (Method::GET, 409, false),
        ] {
            let upstream = loses_its_first_answer(status).await;
            let request = reqwest().request(method, upstream.url("/")).build().unwrap();
            let outcome = policy.clone().http().unwrap().layer(reqwest()).oneshot(request).await;
            let outcome =
                outcome.map(|it| it.status().as_u16()).map_err(|it| (it.kind(), it.may_have_run()));
            let expected = if is_hidden { Err((ErrorKind::Timeout, true)) } else { Ok(status) };
            assert_eq!((outcome, upstream.hits()), (expected, 2));
        }
    }
    for (first, expected) in [(504, Err(true)), (429, Ok(404))] {
        let (upstream, retry) = (Upstream::statuses(&[first, 404]).await, Layers::default().retry);
        let outcome = retry
            .layer(reqwest())
            .oneshot(reqwest().delete(upstream.url("/")).build().unwrap())
            .await;
        assert_eq!(
            outcome.map(|it| it.status().as_u16()).map_err(|it| it.may_have_run()),
            expected
        );
    }
}

#[tokio::test]
async fn route_that_is_not_idempotent_binds_the_layers_around_its_policy() {
    let file = "[defaults]\n[[routes]]\npath = '/charge'\nidempotent = false";
    let policy = file.parse::<tower_seawall::Policies>().unwrap().http().unwrap();
    let upstream = Upstream::start(async |_, _| {
        tokio::time::sleep(ms(50)).await;
        StatusCode::SERVICE_UNAVAILABLE
    });
    let upstream = upstream.await;
    let fallback = FallbackLayer::builder(Http::new()).service("again", reqwest()).build().unwrap();
    let layers =
        (fallback, Layers::default().retry, tower_seawall::HedgeLayer::http(ms(5)), policy);
    let charge = reqwest().get(upstream.url("/charge")).build().unwrap();
    let response = layers.layer(reqwest()).oneshot(charge).await.unwrap();
    assert_eq!((response.status().as_u16(), upstream.hits()), (503, 1));
}
