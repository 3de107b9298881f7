//! `Cache-Control` and `Vary`: whatever else they say, a private answer is never served to everyone.

#![no_main]

use std::future::ready;

use futures_util::FutureExt;
use http::{HeaderValue, Request, Response};
use http_body_util::BodyExt;
use tower::{Layer, ServiceExt, service_fn};
use tower_seawall::{FallbackLayer, Http, fallback::Stale};

libfuzzer_sys::fuzz_target!(|parts: (&[u8], &[u8], &[u8], bool)| {
    let (before, after, vary, is_private) = parts;
    let control = [before, if is_private { b", private," } else { b"" }, after].concat();
    let (Ok(control), Ok(vary)) =
        (HeaderValue::from_bytes(&control), HeaderValue::from_bytes(vary))
    else {
        return;
    };

    let fallback =
        FallbackLayer::builder(Http::new()).stale("stale", Stale::public()).build().unwrap();
    let answers = [200, 503].map(|status| {
        let head = || {
            Response::builder()
                .status(status)
                .header("cache-control", &control)
                .header("vary", &vary)
        };
        let server = service_fn(|_| {
            ready(std::io::Result::Ok(head().body(String::from("secret")).unwrap()))
        });
        let response = fallback
            .layer(server)
            .oneshot(Request::new(String::new()))
            .now_or_never()
            .unwrap()
            .unwrap();
        let status = response.status();
        response.into_body().collect().now_or_never().unwrap().unwrap();
        status
    });
    assert!(!is_private || answers[1] == 503);
});
