//! The last good answer over HTTP.

use std::sync::Arc;

use axum::{body::Body, extract::Request};
use futures_util::{StreamExt, stream};
use http::{Method, Response};
use testbed::{http::Upstream, secs};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::Semaphore,
};
use tower::{ServiceBuilder, util::BoxCloneSyncService};
use tower_seawall::{
    CircuitBreakerLayer, Error, FallbackLayer, Http,
    fallback::{Degraded, Stale},
};

use crate::{call, client};

type Headers<'a> = &'a [(&'a str, &'a str)];

/// A client with a stale rung, whose outage is an open breaker.
struct Rig {
    stack: BoxCloneSyncService<reqwest::Request, reqwest::Response, Error>,
    breaker: CircuitBreakerLayer<Http>,
    upstream: Upstream,
}

macro_rules! rig {
    ($stale:expr) => {
        rig!($stale, obliging().await)
    };
    ($stale:expr, $upstream:expr) => {{
        let (breaker, stale) = (CircuitBreakerLayer::http("crm"), $stale.ignore_headers(GIVE));
        let stack = ServiceBuilder::new()
            .layer(FallbackLayer::builder(Http::new()).stale("stale", stale).build().unwrap())
            .layer(breaker.clone())
            .service(client());
        Rig { stack: BoxCloneSyncService::new(stack), breaker, upstream: $upstream }
    }};
}

const GIVE: [&str; 7] = [
    "give-age",
    "give-cache-control",
    "give-etag",
    "give-location",
    "give-set-cookie",
    "Give-Status",
    "give-vary",
];

/// Answers "hit N", with the status and the headers that a request names after `give-`.
async fn obliging() -> Upstream {
    Upstream::start(|hit, request: Request| async move {
        let mut response = Response::builder();
        for (name, value) in request.headers() {
            response = match name.as_str().strip_prefix("give-") {
                Some("status") => response.status(value.as_bytes()),
                Some(name) => response.header(name, value),
                None => response,
            };
        }
        response.body(Body::from(format!("hit {hit}"))).unwrap()
    })
    .await
}

fn user(request: &reqwest::Request) -> Option<http::HeaderValue> {
    request.headers().get("x-user").cloned()
}

impl Rig {
    fn request(&self, method: Method, path: &str, headers: Headers<'_>) -> reqwest::Request {
        let mut request = reqwest::Request::new(method, self.upstream.url(path).parse().unwrap());
        for (name, value) in headers {
            request
                .headers_mut()
                .append(name.parse::<http::HeaderName>().unwrap(), value.parse().unwrap());
        }
        request
    }

    async fn open(&self, path: &str, headers: Headers<'_>) -> reqwest::Response {
        call(&self.stack, self.request(Method::GET, path, headers)).await.unwrap()
    }

    async fn read(&self, request: reqwest::Request) -> Option<String> {
        call(&self.stack, request).await.ok()?.text().await.ok()
    }

    async fn get(&self, path: &str, headers: Headers<'_>) -> Option<String> {
        self.read(self.request(Method::GET, path, headers)).await
    }

    /// What a GET gives during an outage.
    async fn stale(&self, path: &str, headers: Headers<'_>) -> Option<String> {
        self.breaker.force_open();
        let text = self.get(path, headers).await;
        self.breaker.reset();
        text
    }
}

#[tokio::test]
async fn a_stale_response_has_its_headers_its_url_and_its_age() {
    let rig = rig!(Stale::public());
    let fresh = rig.open("/a?page=1", &[("give-etag", "\"v1\""), ("give-age", "5")]).await;
    let url = fresh.url().clone();
    assert_eq!((url.as_str(), fresh.content_length()), (&*rig.upstream.url("/a?page=1"), Some(5)));
    fresh.bytes().await.unwrap();

    tokio::time::pause();
    tokio::time::advance(secs(100)).await;
    assert_eq!(rig.stale("/a?page=2", &[]).await, None);
    rig.breaker.force_open();
    let stale = rig.open("/a?page=1", &[]).await;
    let age = stale.extensions().get::<Degraded>().unwrap().age().unwrap().as_secs();
    assert!(age >= 100);
    assert_eq!(stale.headers()["age"], (age + 5).to_string());
    assert_eq!((stale.url(), stale.headers()["etag"].to_str().unwrap()), (&url, "\"v1\""));
    assert_eq!(stale.text().await.unwrap(), "hit 1");
}

#[tokio::test]
async fn two_users_never_get_each_others_responses() {
    let rig = rig!(Stale::per_caller(user));
    rig.get("/me", &[("x-user", "ada"), ("give-cache-control", "private")]).await;
    rig.get("/me", &[("x-user", "bob")]).await;
    rig.get("/me", &[]).await;

    assert_eq!(rig.stale("/me", &[("x-user", "ada")]).await.unwrap(), "hit 1");
    assert_eq!(rig.stale("/me", &[("x-user", "bob")]).await.unwrap(), "hit 2");
    assert_eq!(rig.stale("/me", &[("x-user", "eve")]).await, None);
    assert_eq!(rig.stale("/me", &[]).await, None);
}

#[tokio::test]
async fn callers_who_differ_in_any_header_share_nothing() {
    for name in ["authorization", "cookie", "x-api-key", "x-account", "baggage", "range"] {
        let (public, by_token) = (rig!(Stale::public()), rig!(Stale::per_caller(user)));
        for (rig, is_left_to_the_function) in
            [(public, false), (by_token, matches!(name, "authorization" | "cookie"))]
        {
            let token = ("x-user", "service");
            rig.get("/", &[token, (name, "ada"), ("traceparent", "1")]).await;
            let own = [token, (name, "ada"), ("traceparent", "2"), ("if-none-match", "*")];
            assert_eq!(rig.stale("/", &own).await.unwrap(), "hit 1");
            for other in
                [&[token, (name, "bob")][..], &[token], &[token, (name, "ada"), (name, "")]]
            {
                assert_eq!(
                    rig.stale("/", other).await.is_some(),
                    is_left_to_the_function,
                    "{name}"
                );
            }
        }
    }
}

#[tokio::test]
async fn an_ignored_header_must_match_if_the_response_varies_by_it() {
    let rig = rig!(Stale::public());
    rig.get("/", &[("x-request-id", "1"), ("give-vary", "X-Request-Id")]).await;
    assert_eq!(rig.stale("/", &[("x-request-id", "1")]).await.unwrap(), "hit 1");
    assert_eq!(rig.stale("/", &[("x-request-id", "2")]).await, None);
}

#[tokio::test]
async fn a_callers_own_answer_is_kept_without_its_cookie() {
    let (rig, ada) = (rig!(Stale::per_caller(user)), ("x-user", "ada"));
    rig.get("/", &[ada, ("give-set-cookie", "balancer=7")]).await;
    rig.breaker.force_open();
    let stale = rig.open("/", &[ada]).await;
    assert!(!stale.headers().contains_key("set-cookie"));
    assert_eq!(stale.text().await.unwrap(), "hit 1");
}

#[tokio::test]
async fn a_body_that_is_read_after_a_write_or_a_refusal_is_not_kept() {
    let (ada, bob) = (("x-user", "ada"), ("x-user", "bob"));
    for (method, path, by, status, is_kept) in [
        (Method::DELETE, "/a?v=1", &[ada][..], "204", false),
        (Method::PATCH, "/a", &[bob], "200", false),
        (Method::PUT, "/a", &[], "500", false),
        (Method::POST, "/", &[bob, ("give-location", "/a")], "201", false),
        (Method::GET, "/a?v=1", &[ada], "403", false),
        (Method::HEAD, "/a?v=1", &[bob], "404", false),
        (Method::GET, "/a?v=1", &[bob], "403", true),
        (Method::GET, "/a?v=2", &[ada], "404", true),
        (Method::PUT, "/a", &[ada], "503", true),
        (Method::PUT, "/b", &[ada], "200", true),
    ] {
        let (rig, case) = (rig!(Stale::per_caller(user)), format!("{method} {path} {status}"));
        let unread = rig.open("/a?v=1", &[ada]).await;
        rig.read(rig.request(method, path, &[by, &[("give-status", status)]].concat())).await;
        unread.text().await.unwrap();
        assert_eq!(rig.stale("/a?v=1", &[ada]).await.is_some(), is_kept, "{case}");
    }
}

#[tokio::test]
async fn a_validator_renews_the_answer_that_it_matches_and_removes_any_other() {
    for (method, status) in [(Method::GET, "304"), (Method::HEAD, "200")] {
        let rig = rig!(Stale::public());
        rig.get("/", &[("give-etag", "W/\"v1\""), ("give-age", "100")]).await;
        let validate = async |tag| {
            let headers = [("give-etag", tag), ("give-status", status)];
            rig.read(rig.request(method.clone(), "/", &headers)).await.unwrap();
        };
        validate("\"v1\"").await;
        rig.breaker.force_open();
        let stale = rig.open("/", &[]).await;
        assert!(stale.headers()["age"].to_str().unwrap().parse::<u32>().unwrap() < 100);
        assert_eq!(stale.text().await.unwrap(), "hit 1");
        rig.breaker.reset();
        validate("\"v2\"").await;
        assert_eq!(rig.stale("/", &[]).await, None);
    }
}

#[tokio::test]
async fn what_must_not_be_kept_is_not_and_takes_the_older_answer_with_it() {
    let rig = rig!(Stale::public());
    let cases: [Headers<'_>; 12] = [
        &[("give-cache-control", "no-store")],
        &[("give-cache-control", "max-age=5"), ("give-cache-control", "public, No-Store")],
        &[("give-cache-control", "max-age=5,private")],
        &[("give-cache-control", "Private=\"x-user\"")],
        &[("cache-control", "no-store")],
        &[("give-set-cookie", "session=1")],
        &[("give-vary", "accept, *")],
        &[("give-vary", "not a name")],
        &[("give-status", "202")],
        &[("give-status", "401")],
        &[("give-status", "403")],
        &[("give-status", "404")],
    ];
    for headers in cases {
        let good = rig.get("/", &[]).await.unwrap();
        assert_eq!(rig.stale("/", &[]).await.unwrap(), good);
        rig.get("/", headers).await.unwrap();
        assert_eq!(rig.stale("/", &[]).await, None, "{headers:?}");
    }
}

#[tokio::test]
async fn a_partial_or_unmodified_response_changes_nothing() {
    let rig = rig!(Stale::public());
    for status in ["200", "206", "304"] {
        rig.get("/", &[("give-status", status)]).await.unwrap();
    }
    assert_eq!(rig.stale("/", &[]).await.unwrap(), "hit 1");
}

#[tokio::test]
async fn each_variant_answers_only_requests_like_its_own() {
    let rig = rig!(Stale::public());
    for language in ["en", "fr", "en"] {
        rig.get("/", &[("accept-language", language), ("give-vary", "Accept, Accept-Language")])
            .await;
    }
    assert_eq!(rig.stale("/", &[("accept-language", "en")]).await.unwrap(), "hit 3");
    assert_eq!(rig.stale("/", &[("accept-language", "fr")]).await.unwrap(), "hit 2");
    assert_eq!(rig.stale("/", &[("accept-language", "fr"), ("accept", "text/csv")]).await, None);
    assert_eq!(rig.stale("/", &[]).await, None);
}

#[tokio::test]
async fn only_a_get_without_a_body_is_kept_or_answered() {
    let rig = rig!(Stale::public());
    let others = |path| {
        let mut search = rig.request(Method::GET, path, &[]);
        *search.body_mut() = Some("query".into());
        [search, rig.request(Method::HEAD, path, &[]), rig.request(Method::PUT, path, &[])]
    };
    for request in others("/other") {
        rig.read(request).await.unwrap();
        assert_eq!(rig.stale("/other", &[]).await, None);
    }
    rig.get("/", &[]).await.unwrap();
    rig.breaker.force_open();
    for request in others("/") {
        assert_eq!(rig.read(request).await, None);
    }
}

#[tokio::test]
async fn a_write_that_succeeds_removes_the_answer_for_its_url() {
    let rig = rig!(Stale::public());
    rig.get("/", &[]).await;
    for (status, is_kept) in [("409", true), ("204", false)] {
        rig.read(rig.request(Method::DELETE, "/", &[("give-status", status)])).await.unwrap();
        assert_eq!(rig.stale("/", &[]).await.is_some(), is_kept);
    }
}

#[tokio::test]
async fn a_body_streams_as_it_comes_and_is_kept_only_once_it_has_ended() {
    let gate = Arc::new(Semaphore::new(0));
    let waiting = gate.clone();
    let upstream = Upstream::start(move |_, _| {
        let gate = waiting.clone();
        let rest = stream::once(async move { gate.acquire().await.map(|_| "rest") });
        async { Body::from_stream(stream::iter([Ok("first ")]).chain(rest)) }
    });
    let rig = rig!(Stale::public(), upstream.await);

    let mut response = rig.open("/", &[]).await;
    assert_eq!(response.chunk().await.unwrap().unwrap(), "first ");
    assert_eq!(rig.stale("/", &[]).await, None);
    gate.add_permits(1);
    assert_eq!(response.text().await.unwrap(), "rest");
    assert_eq!(rig.stale("/", &[]).await.unwrap(), "first rest");
}

#[tokio::test]
async fn an_earlier_response_that_is_read_late_does_not_replace_a_newer_one() {
    let rig = rig!(Stale::public());
    let earlier = rig.open("/", &[]).await;
    rig.get("/", &[]).await;
    assert_eq!(earlier.text().await.unwrap(), "hit 1");
    assert_eq!(rig.stale("/", &[]).await.unwrap(), "hit 2");
}

#[tokio::test]
async fn a_body_that_is_cut_short_is_not_kept() {
    let upstream = Upstream::raw(|_, mut stream| async move {
        assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
        stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf").await.unwrap();
    });
    let rig = rig!(Stale::public(), upstream.await);
    rig.open("/", &[]).await.text().await.unwrap_err();
    assert_eq!(rig.stale("/", &[]).await, None);
}

#[tokio::test]
async fn bodies_are_bounded_one_by_one_and_in_total() {
    let upstream = Upstream::start(|_, request: Request| async move {
        let length = request.uri().path()[1..].parse().unwrap();
        Body::from_stream(stream::iter((0..length).map(|_| Ok::<_, String>("x"))))
    });
    let rig = rig!(Stale::public().max_body(1_000).max_bytes(2_500), upstream.await);
    for length in [0, 998, 999, 1_000, 1_001] {
        assert_eq!(rig.get(&format!("/{length}"), &[]).await.unwrap().len(), length);
        let kept = rig.stale(&format!("/{length}"), &[]).await;
        assert_eq!(kept.map(|text| text.len()), (length <= 1_000).then_some(length));
    }
    assert_eq!(rig.stale("/998", &[]).await, None);
}

#[tokio::test]
async fn a_default_from_a_fallback_further_in_is_not_kept_as_a_good_answer() {
    let mut rig = rig!(Stale::public());
    let inner = FallbackLayer::builder(Http::new())
        .value("default", |_| Response::new(String::from("default")))
        .when(|why| why.status().is_some());
    let stack = ServiceBuilder::new()
        .layer(FallbackLayer::builder(Http::new()).stale("stale", Stale::public()).build().unwrap())
        .layer(inner.build().unwrap())
        .layer(rig.breaker.clone())
        .service(client());
    rig.stack = BoxCloneSyncService::new(stack);

    rig.get("/", &[]).await;
    assert_eq!(rig.get("/", &[("give-status", "503")]).await.unwrap(), "default");
    assert_eq!(rig.stale("/", &[]).await.unwrap(), "hit 1");
}
