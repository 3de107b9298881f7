//! Only spent attempts tell the layers outside not to retry.

use std::{
    convert::Infallible,
    io,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use axum::body::Body;
use http::{Request, Response};
use testbed::{ms, secs};
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_seawall::{RetryLayer, ServerLayer, context};

use crate::{
    client::{Client, STACKS, Settings, Stack},
    dependency::{DOWN, Dependency},
};

/// A client whose calls are rejected at once.
async fn rejecting(stack: Stack) -> Client {
    let settings = Settings { cooldown: Some(secs(600)), ..Default::default() };
    let client = Client::with(settings, stack, &Dependency::new(|_| DOWN));
    client.trip("/ads").await;
    client
}

/// Whether a server forbids a retry, if its handler calls `client` and then answers `status`.
async fn forbids_retry(client: &Client, status: u16) -> bool {
    let handler = service_fn(|_: Request<Body>| async {
        assert!(client.get("/ads").await.is_lost());
        Ok::<_, Infallible>(Response::builder().status(status).body(Body::empty()).unwrap())
    });
    let response = ServerLayer::http().layer(handler).oneshot(Request::default()).await.unwrap();
    response.headers().get("x-should-retry").is_some_and(|value| value == "false")
}

/// How often a retry runs a handler that calls `client`, and then fails for a reason of its own.
async fn runs(client: &Client) -> u32 {
    let runs = AtomicU32::new(0);
    let handler = service_fn(|()| async {
        runs.fetch_add(1, Relaxed);
        assert!(client.get("/ads").await.is_lost());
        sleep(ms(1)).await;
        Err::<(), _>(io::Error::other("deadlock"))
    });
    RetryLayer::on_error().layer(handler).oneshot(()).await.unwrap_err();
    runs.into_inner()
}

#[tokio::test(start_paused = true)]
async fn rejection_that_a_handler_ignores_marks_nothing() {
    for stack in STACKS.into_iter().chain([Stack::BareBreaker]) {
        let client = rejecting(stack).await;
        assert_eq!(runs(&client).await, 3, "{stack:?}");
        assert!(!forbids_retry(&client, 503).await, "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn rejection_that_ends_a_wait_marks_nothing() {
    for stack in STACKS {
        let client = Client::new(stack, &Dependency::new(|_| DOWN));
        client.trip("/ads").await;
        let handler = context::with_deadline(ms(300), forbids_retry(&client, 503));
        let before = client.breaker().failures;
        let is_forbidden = handler.await;
        assert_eq!((client.waits(), client.breaker().failures), (1, before), "{stack:?}");
        assert!(!is_forbidden, "{stack:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn spent_attempts_mark_a_5xx_and_no_status_with_a_meaning_of_its_own() {
    for stack in STACKS {
        let client = || Client::new(stack, &Dependency::new(|_| DOWN));
        assert_eq!(runs(&client()).await, 1, "{stack:?}");
        for status in [200, 404, 408, 409, 429, 500, 503] {
            assert_eq!(
                forbids_retry(&client(), status).await,
                status >= 500,
                "{stack:?}, {status}"
            );
        }
    }
}
