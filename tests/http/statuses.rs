use http::{Method, Request, StatusCode};
use testbed::{http::Upstream, secs};
use tower_seawall::{
    CircuitBreakerLayer, ErrorKind, Http, Verdict,
    breaker::{State, Trip},
    http::Idempotent,
};

use crate::clients::{Client, Layers, text, with_both_clients};

/// How often a request is sent to a server that always answers `status`.
async fn attempts(
    client: Client,
    http: Http,
    request: http::request::Builder,
    status: u16,
) -> usize {
    let upstream = Upstream::statuses(&[status]).await;
    let request = request.uri(upstream.url("/search")).body("".into()).unwrap();
    assert_eq!(client.behind(&Layers::new(http)).call(request).await.unwrap().status(), status);
    upstream.hits()
}

fn request(method: &str) -> http::request::Builder {
    Request::builder().method(method)
}

fn after(failures: usize) -> CircuitBreakerLayer<Http> {
    CircuitBreakerLayer::builder(Http::new(), "crm")
        .trip(Trip::consecutive(failures))
        .cooldown(secs(30))
        .build()
        .unwrap()
}

with_both_clients! {
    async fn each_status_is_retried_and_counted_as_documented(client) {
        let table: [(&[u16], usize, u64); 5] = [
            (&[200, 204, 304, 400, 401, 404, 409, 413, 421], 1, 0),
            (&[502, 503, 504, 521, 522, 524, 529], 3, 3),
            (&[500, 507, 520], 1, 1),
            (&[501, 505], 1, 0),
            (&[408, 425, 429], 3, 0),
        ];
        for (statuses, hits, failures) in table {
            for &status in statuses {
                let (upstream, layers) = (Upstream::statuses(&[status]).await, Layers::default());
                let response = client.behind(&layers).get(&upstream.url("/")).await.unwrap();
                assert_eq!((response.status().as_u16(), upstream.hits(), layers.failures()), (status, hits, failures));
            }
        }
    }

    async fn success_ends_a_streak_and_a_neutral_status_does_not(client) {
        for (between, state) in [(404, State::Closed), (200, State::Closed), (429, State::Open), (501, State::Open)] {
            let upstream = Upstream::statuses(&[500, between, 500]).await;
            let layers = Layers { breaker: after(2), ..Layers::default() };
            for _ in 0..3 {
                client.behind(&layers).post(&upstream.url("/")).await.unwrap();
            }
            assert_eq!(layers.breaker.state(), state, "{between}");
        }
    }

    async fn overload_and_then_success_takes_two_attempts(client) {
        let upstream = Upstream::statuses(&[529, 200]).await;
        let response = client.behind(&Layers::default()).get(&upstream.url("/")).await.unwrap();
        assert_eq!(text(response.into_body()).await.unwrap(), "hit 2");
    }

    async fn trip_between_attempts_returns_the_last_real_response(client) {
        let upstream = Upstream::statuses(&[503]).await;
        let stack = client.behind(&Layers { breaker: after(2), ..Layers::default() });
        let response = stack.get(&upstream.url("/")).await.unwrap();
        assert_eq!(response.status(), 503);
        assert_eq!(text(response.into_body()).await.unwrap(), "hit 2");
        assert_eq!(stack.get(&upstream.url("/")).await.unwrap_err().kind(), ErrorKind::CircuitOpen);
        assert_eq!(upstream.hits(), 2);
    }

    async fn only_idempotent_methods_are_retried(client) {
        for method in ["GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE", "QUERY"] {
            assert_eq!(attempts(client, Http::new(), request(method), 503).await, 3, "{method}");
        }
        for (method, status) in [("POST", 503), ("POST", 429), ("PATCH", 503), ("PURGE", 503)] {
            assert_eq!(attempts(client, Http::new(), request(method), status).await, 1, "{method}");
        }
    }

    async fn idempotency_key_counts_only_where_it_is_honoured(client) {
        let keyed = || request("POST").header("idempotency-key", "\"8e03978e\"");
        let honoured = Http::new().honours_idempotency_key();
        assert_eq!(attempts(client, Http::new(), keyed(), 503).await, 1);
        assert_eq!(attempts(client, honoured.clone(), keyed(), 503).await, 3);
        assert_eq!(attempts(client, honoured, request("POST"), 503).await, 1);
    }

    async fn settings_widen_what_is_retried(client) {
        let searches = Http::new().idempotent_if(|request| request.path() == "/search");
        assert_eq!(attempts(client, searches, request("POST"), 503).await, 3);
        assert_eq!(attempts(client, Http::new().retry_server_errors(), request("GET"), 500).await, 3);
        assert_eq!(attempts(client, Http::new().retry_server_errors(), request("POST"), 500).await, 1);
        let unprocessed = Http::new().unprocessed([StatusCode::TOO_MANY_REQUESTS]);
        assert_eq!(attempts(client, unprocessed.clone(), request("POST"), 429).await, 3);
        assert_eq!(attempts(client, unprocessed, request("POST"), 503).await, 1);
    }

    async fn one_closure_reclassifies_for_every_layer(client) {
        let http = Http::new().classify(|outcome| (outcome.ok()?.status() == 202).then_some(Verdict::TRANSIENT));
        let (upstream, layers) = (Upstream::statuses(&[202, 503, 200]).await, Layers::new(http));
        let response = client.behind(&layers).send(Method::PUT, &upstream.url("/"), "x").await.unwrap();
        assert_eq!((response.status().as_u16(), layers.failures()), (200, 2));
    }
}

#[tokio::test]
async fn extension_overrides_the_method() {
    for (method, said, hits) in [("POST", true, 3), ("GET", false, 1)] {
        assert_eq!(
            attempts(Client::Hyper, Http::new(), request(method).extension(Idempotent(said)), 503)
                .await,
            hits
        );
    }
}
