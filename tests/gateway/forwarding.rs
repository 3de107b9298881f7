//! What RFC 9110 §7.6 and RFC 9113 §8.2.3 ask of a proxy.

use axum::extract::Request;
use testbed::http::Upstream;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::process::Gateway;

/// Answers with the request's head as text.
async fn mirror() -> (Upstream, Gateway) {
    let upstream = Upstream::start(async |_, request: Request| {
        let head = format!("{} {:?}", request.uri(), request.headers());
        ([("proxy-authenticate", "Basic"), ("via", "1.1 origin")], head)
    });
    let upstream = upstream.await;
    let gateway = Gateway::start("[defaults]", &upstream.url("/api")).await;
    (upstream, gateway)
}

/// Sends `head` as it is, since a client would tidy it, and returns the whole response.
async fn send(gateway: &Gateway, line: &str, headers: &str) -> String {
    let mut stream = TcpStream::connect(&gateway.url["http://".len()..]).await.unwrap();
    let head = format!("{line} HTTP/1.1\r\nhost: shop\r\nconnection: close\r\n{headers}\r\n");
    stream.write_all(head.as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

#[tokio::test]
async fn no_spelling_of_a_dot_segment_leaves_the_upstreams_path() {
    let (upstream, gateway) = mirror().await;
    for path in [
        "/../admin",
        "/%2e%2e/admin",
        "/a/.%2E/.%2E/admin",
        "/..%2fadmin",
        "/..%5cadmin",
        "/..;x/admin",
        "/a/./b",
        "/..",
        "http://shop/../admin",
    ] {
        let response = send(&gateway, &format!("GET {path}"), "").await;
        assert!(response.starts_with("HTTP/1.1 400"), "{path}: {response}");
    }
    assert_eq!(upstream.hits(), 0);
    for path in ["/a..b/.well-known/...", "/a?up=../b"] {
        assert!(send(&gateway, &format!("GET {path}"), "").await.contains(&format!("/api{path} ")));
    }
}

#[tokio::test]
async fn proxys_own_headers_stop_here_and_via_names_it_both_ways() {
    let (_, gateway) = mirror().await;
    let response =
        send(&gateway, "GET /", "proxy-authorization: secret\r\nvia: 1.0 edge\r\n").await;
    assert!(response.contains(r#""via": "1.0 edge", "via": "1.1 seawall""#), "{response}");
    assert!(response.contains("via: 1.1 origin\r\nvia: 1.1 seawall"), "{response}");
    assert!(!response.contains("proxy-auth"), "{response}");
}

#[tokio::test]
async fn max_forwards_counts_down_for_options_and_trace_alone() {
    let (upstream, gateway) = mirror().await;
    for (line, hops, status) in [
        ("OPTIONS /", 0, 204),
        ("OPTIONS *", 9, 204),
        ("TRACE /", 0, 501),
        ("CONNECT shop:443", 9, 501),
    ] {
        let response = send(&gateway, line, &format!("max-forwards: {hops}\r\n")).await;
        assert!(response.starts_with(&format!("HTTP/1.1 {status}")), "{line}: {response}");
    }
    assert_eq!(upstream.hits(), 0);
    for (line, left) in [("OPTIONS /", 0), ("TRACE /", 0), ("GET /", 1)] {
        let response = send(&gateway, line, "max-forwards: 1\r\n").await;
        assert!(response.contains(&format!(r#""max-forwards": "{left}""#)), "{line}: {response}");
    }
}

#[tokio::test]
async fn cookies_that_http2_has_split_arrive_as_one_field() {
    let (_, gateway) = mirror().await;
    let client = reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap();
    let request = client.get(&gateway.url).header("cookie", "a=1").header("cookie", "b=2");
    let seen = request.send().await.unwrap().text().await.unwrap();
    assert!(seen.contains(r#""cookie": "a=1; b=2""#) && seen.contains("2 seawall"), "{seen}");
}
