//! `Retry-After`, `Date`, `retry-after-ms`, `grpc-timeout`, `grpc-status`, the pushback and the deadline header.

#![no_main]

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use tower_seawall::{
    Grpc, Http,
    protocol::{Classify, Inspect},
};

const NAMES: [&str; 7] = [
    "retry-after",
    "date",
    "retry-after-ms",
    "grpc-timeout",
    "grpc-status",
    "grpc-retry-pushback-ms",
    "x-left",
];

/// What is advertised must read back as no less, and as little more as its unit allows.
fn round_trip(protocol: &impl Inspect<Request<()>>, request: &Request<()>) {
    let Some(left) = protocol.time_left(request) else { return };
    let mut next = Request::new(());
    protocol.advertise(&mut next, left);
    let told = protocol.time_left(&next).unwrap();
    assert!(
        told >= left && told - left <= Duration::from_millis(1).max(left / 10_000),
        "{left:?} became {told:?}"
    );
}

// Each line is a header: its first byte picks the name, and the rest is the value.
libfuzzer_sys::fuzz_target!(|lines: &[u8]| {
    let header = |line: &[u8]| {
        let (pick, value) = line.split_first()?;
        Some((
            HeaderName::from_static(NAMES[usize::from(pick % 8) % 7]),
            HeaderValue::from_bytes(value).ok()?,
        ))
    };
    let headers: HeaderMap = lines.split(|byte| *byte == b'\n').filter_map(header).collect();
    let (mut request, mut response) = (Request::new(()), Response::new(String::new()));
    (*request.headers_mut(), *response.headers_mut()) = (headers.clone(), headers);
    *response.status_mut() = http::StatusCode::SERVICE_UNAVAILABLE;

    let http = Http::new().deadline_header(HeaderName::from_static("x-left"));
    assert_eq!(Classify::classify(&http, Ok(&response)).health, tower_seawall::Health::Failure);
    Classify::classify(&Grpc::new(), Ok(&response));
    round_trip(&http, &request);
    round_trip(&Grpc::new(), &request);
});
