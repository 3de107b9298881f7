use std::sync::{Arc, Mutex, OnceLock};

use futures_util::{FutureExt, StreamExt};
use testbed::{Logs, Step, ms, secs};
use tokio::time::{Instant, advance};
use tower_seawall::{
    CircuitBreakerLayer,
    breaker::{Reason, State, Trip},
    event::{Event, NoRetry},
};

use crate::{breaker_after, breaker_with, exact_retry, feed};

#[tokio::test(start_paused = true)]
async fn every_subscriber_and_the_callback_see_each_change() {
    let called = Arc::new(Mutex::new(Vec::new()));
    let record = called.clone();
    let breaker = breaker_with(Trip::consecutive(1))
        .on_change(move |change| record.lock().unwrap().push(change.clone()));
    let (breaker, start) = (breaker.build().unwrap(), Instant::now());

    let early = breaker.subscribe();
    feed(&breaker, 1, Step::FAIL).await;
    let late = breaker.subscribe();
    advance(secs(45)).await;
    feed(&breaker, 3, Step::OK).await;
    drop(breaker);

    let changes: Vec<_> = early.collect().await;
    let told: Vec<_> =
        changes.iter().map(|c| (&*c.name, c.from, c.to, c.reason, c.time - start)).collect();
    assert_eq!(
        told,
        [
            ("search", State::Closed, State::Open, Reason::ConsecutiveFailures, secs(0)),
            ("search", State::Open, State::HalfOpen, Reason::CooldownOver, secs(30)),
            ("search", State::HalfOpen, State::Closed, Reason::ProbesSucceeded, secs(45)),
        ]
    );
    assert_eq!(late.collect::<Vec<_>>().await, changes[1..]);
    assert_eq!(*called.lock().unwrap(), changes);
}

#[tokio::test(start_paused = true)]
async fn trip_is_logged_at_warn() {
    let logs = Logs::capture(tracing::Level::WARN);
    feed(&breaker_after(3), 9, Step::FAIL).await;
    let text = logs.text();
    assert_eq!(text.lines().count(), 1, "{text}");
    for part in [
        "WARN",
        r#"name="search""#,
        "from=closed",
        "to=open",
        "reason=consecutive_failures",
        "time=",
    ] {
        assert!(text.contains(part), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn listener_may_read_the_state_reset_the_breaker_and_panic() {
    static BREAKER: OnceLock<CircuitBreakerLayer> = OnceLock::new();
    let meddler = breaker_with(Trip::consecutive(1)).on_change(|_| {
        let breaker = BREAKER.get().unwrap();
        if breaker.state() == State::Open {
            breaker.reset();
        }
        std::panic::resume_unwind(Box::new("listener panicked"));
    });
    let breaker = BREAKER.get_or_init(|| meddler.build().unwrap());
    let changes = breaker.subscribe();
    assert_eq!(feed(breaker, 2, Step::FAIL).await, 2);
    let states: Vec<_> = changes.take(4).map(|change| change.to).collect().await;
    assert_eq!(states, [State::Open, State::Closed, State::Open, State::Closed]);
}

#[tokio::test(start_paused = true)]
async fn subscriber_that_never_reads_keeps_only_the_latest() {
    let breaker = breaker_after(1);
    let changes = breaker.subscribe();
    for _ in 0..1000 {
        assert_eq!(feed(&breaker, 1, Step::FAIL).await, 1);
        breaker.reset();
    }
    drop(breaker);
    assert_eq!(changes.count().now_or_never(), Some(64));
}

#[tokio::test(start_paused = true)]
async fn retry_reports_each_wait_and_why_it_stopped() {
    let events = Arc::new(Mutex::new(Vec::new()));
    let record = events.clone();
    let retry =
        exact_retry(2, ms(10)).on_event(move |event| record.lock().unwrap().push(event.clone()));
    let retry = retry.build().unwrap();
    feed(&retry, 5, Step::OK).await;
    feed(&retry, 1, Step::FAIL).await;
    assert!(matches!(
        events.lock().unwrap()[..],
        [Event::Retrying { attempt: 1, delay, .. }, Event::NotRetried(NoRetry::AttemptsSpent)] if delay == ms(10)
    ));
}
