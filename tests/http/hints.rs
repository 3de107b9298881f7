use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::response::AppendHeaders;
use http::{Method, StatusCode};
use testbed::{http::Upstream, ms, secs};
use tower_seawall::{
    Http, RetryLayer,
    event::Event,
    retry::{Backoff, Jitter},
};

use crate::clients::{Client, Layers, with_both_clients};

/// The waits that a request chooses, when its first answer is `status` with these headers.
async fn waits(
    client: Client,
    method: Method,
    status: u16,
    headers: &'static [(&str, &str)],
) -> Vec<Duration> {
    let upstream = Upstream::start(move |hit, _| async move {
        let status = StatusCode::from_u16(if hit == 1 { status } else { 200 }).unwrap();
        (status, AppendHeaders(headers.iter().copied()))
    })
    .await;
    let waits = Arc::new(Mutex::new(Vec::new()));
    let record = waits.clone();
    let retry =
        RetryLayer::builder(Http::new()).backoff(Backoff::constant(ms(1)).jitter(Jitter::None));
    let retry = retry.on_event(move |event| {
        if let Event::Retrying { delay, .. } = event {
            record.lock().unwrap().push(*delay);
        }
    });
    let layers = Layers { retry: retry.build().unwrap(), ..Layers::default() };
    client.behind(&layers).send(method, &upstream.url("/"), "").await.unwrap();
    let waits = waits.lock().unwrap().clone();
    assert_eq!(upstream.hits(), waits.len() + 1);
    waits
}

with_both_clients! {
    async fn hint_in_seconds_sets_the_wait(client) {
        assert_eq!(waits(client, Method::GET, 429, &[("retry-after", "1")]).await, [secs(1)]);
    }

    async fn hint_as_a_date_sets_the_wait(client) {
        let headers = &[("date", "Sun, 06 Nov 1994 08:49:36 GMT"), ("retry-after", "Sun Nov  6 08:49:37 1994")];
        assert_eq!(waits(client, Method::GET, 503, headers).await, [secs(1)]);
    }

    async fn hint_in_milliseconds_comes_first(client) {
        assert_eq!(waits(client, Method::GET, 429, &[("retry-after", "9"), ("retry-after-ms", "25")]).await, [ms(25)]);
    }

    async fn invalid_hint_leaves_the_backoff(client) {
        assert_eq!(waits(client, Method::GET, 503, &[("retry-after", "+5")]).await, [ms(1)]);
    }

    async fn hint_of_a_day_is_returned_at_once(client) {
        assert!(waits(client, Method::GET, 429, &[("retry-after", "86400")]).await.is_empty());
    }

    async fn too_large_is_retried_only_with_a_hint(client) {
        assert_eq!(waits(client, Method::PUT, 413, &[("retry-after", "0")]).await, [ms(1)]);
    }

    async fn should_retry_overrides_the_status_but_not_the_method(client) {
        assert!(waits(client, Method::GET, 429, &[("x-should-retry", "false")]).await.is_empty());
        assert_eq!(waits(client, Method::GET, 409, &[("x-should-retry", "true")]).await, [ms(1)]);
        assert!(waits(client, Method::POST, 500, &[("x-should-retry", "true")]).await.is_empty());
        assert!(waits(client, Method::GET, 200, &[("x-should-retry", "true")]).await.is_empty());
    }
}
