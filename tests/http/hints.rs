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

    async fn hint_may_have_a_fraction(client) {
        assert_eq!(waits(client, Method::GET, 429, &[("retry-after", "0.25")]).await, [ms(250)]);
    }

    async fn forbidden_is_throttling_only_with_a_hint(client) {
        assert_eq!(waits(client, Method::GET, 403, &[("retry-after", "0.05")]).await, [ms(50)]);
        let used_up = &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "0.05")];
        assert_eq!(waits(client, Method::GET, 403, used_up).await, [ms(50)]);
        let has_room = &[("x-ratelimit-remaining", "59"), ("x-ratelimit-reset", "0.05")];
        assert!(waits(client, Method::GET, 403, has_room).await.is_empty());
        assert!(waits(client, Method::POST, 403, &[("retry-after", "0")]).await.is_empty());
    }

    async fn reset_of_a_rate_limit_sets_the_wait_in_each_form(client) {
        const DATE: (&str, &str) = ("date", "Sat, 02 Jan 2027 00:00:00 GMT");
        let forms: [&[_]; 6] = [
            &[("x-ratelimit-reset", "0.125")],
            &[DATE, ("x-rate-limit-reset", "1798848000.125")],
            &[DATE, ("x-ratelimit-reset", "1798848000125")],
            &[DATE, ("anthropic-ratelimit-tokens-reset", "2027-01-02T00:00:00.125Z")],
            &[("x-ratelimit-reset-requests", "125ms"), ("x-ratelimit-reset-tokens", "6m0s")],
            &[("x-ratelimit-reset-requests", "1ms"), ("x-ratelimit-reset-tokens", "0.125s"), ("x-ratelimit-remaining-tokens", "0")],
        ];
        for headers in forms {
            assert_eq!(waits(client, Method::GET, 429, headers).await, [ms(125)], "{headers:?}");
        }
        assert_eq!(waits(client, Method::GET, 503, forms[0]).await, [ms(1)]);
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
