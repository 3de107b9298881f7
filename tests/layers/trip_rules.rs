use testbed::{Script, Step, ms, secs};
use tokio::time::{advance, timeout};
use tower_seawall::{
    CircuitBreakerLayer, OnError,
    breaker::{Reason, State, Trip, Window},
};

use crate::{breaker_with, call, feed};

const FAIL: Step = Step::FAIL.after(ms(10));

fn with(trip: Trip) -> CircuitBreakerLayer {
    breaker_with(trip).build().unwrap()
}

#[tokio::test(start_paused = true)]
async fn default_rule_trips_as_soon_after_a_million_successes_as_when_new() {
    for successes in [0, 1_000_000] {
        let breaker = CircuitBreakerLayer::on_error("search");
        feed(&breaker, successes, Step::OK).await;
        assert_eq!(feed(&breaker, 100, FAIL).await, 12);
    }
}

#[tokio::test(start_paused = true)]
async fn default_rule_ignores_one_reset_connection() {
    let breaker = with(Trip::default());
    assert_eq!(feed(&breaker, 500, Step::FAIL).await, 500);
    feed(&breaker, 20, Step::OK.after(ms(10))).await;
    assert_eq!(feed(&breaker, 11, FAIL).await, 11);
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn default_rule_needs_a_longer_run_while_failures_are_common() {
    for (failures_per_success, run) in [(1, 12 + 8), (3, 12 + 26)] {
        let breaker = with(Trip::default());
        for _ in 0..100 {
            feed(&breaker, failures_per_success, FAIL).await;
            feed(&breaker, 1, Step::OK).await;
        }
        assert_eq!(feed(&breaker, 100, FAIL).await, run);
    }
}

#[tokio::test(start_paused = true)]
async fn default_rule_counts_failures_in_a_row_however_far_apart() {
    let breaker = with(Trip::default());
    feed(&breaker, 11, FAIL).await;
    advance(secs(3600)).await;
    assert_eq!(feed(&breaker, 100, FAIL).await, 1);
}

#[tokio::test(start_paused = true)]
async fn success_ends_a_streak() {
    let breaker = with(Trip::consecutive(3));
    feed(&breaker, 2, FAIL).await;
    feed(&breaker, 1, Step::OK).await;
    assert_eq!(feed(&breaker, 9, FAIL).await, 3);
}

#[tokio::test(start_paused = true)]
async fn failures_count_only_within_their_time() {
    let breaker = with(Trip::failures(3, secs(10)));
    assert_eq!(feed(&breaker, 20, Step::FAIL.after(ms(5_001))).await, 20);
    feed(&breaker, 100, Step::OK).await;
    assert_eq!(feed(&breaker, 9, FAIL).await, 1);
}

#[tokio::test(start_paused = true)]
async fn rate_rule_trips_at_its_minimum() {
    let breaker = with(Trip::failure_rate(0.5, Window::calls(100).minimum(5)));
    assert_eq!(feed(&breaker, 6, FAIL).await, 5);
}

#[tokio::test(start_paused = true)]
async fn window_of_calls_slides() {
    let breaker = with(Trip::failure_rate(0.3, Window::calls(10)));
    feed(&breaker, 2, FAIL).await;
    feed(&breaker, 1000, Step::OK).await;
    assert_eq!(feed(&breaker, 9, FAIL).await, 3);
}

#[tokio::test(start_paused = true)]
async fn window_of_time_slides() {
    let breaker = with(Trip::failure_rate(0.5, Window::time(secs(10)).minimum(4)));
    feed(&breaker, 1000, Step::OK).await;
    advance(secs(9)).await;
    assert_eq!(feed(&breaker, 2, Step::FAIL).await, 2);
    advance(secs(1)).await;
    assert_eq!(feed(&breaker, 9, Step::FAIL).await, 2);
}

#[tokio::test(start_paused = true)]
async fn probes_further_apart_than_the_window_still_close_it() {
    let breaker = with(Trip::failure_rate(0.5, Window::time(secs(10))));
    feed(&breaker, 10, FAIL).await;
    advance(secs(30)).await;
    for _ in 0..3 {
        assert_eq!(breaker.state(), State::HalfOpen);
        feed(&breaker, 1, Step::OK).await;
        advance(secs(6)).await;
    }
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn share_of_slow_calls_trips_it_and_a_slow_probe_fails() {
    let breaker = with(Trip::slow_rate(0.5, secs(1), Window::calls(10)));
    feed(&breaker, 10, Step::OK.after(secs(1))).await;
    assert_eq!(feed(&breaker, 9, Step::OK.after(ms(1_001))).await, 5);
    advance(secs(30)).await;
    assert_eq!(feed(&breaker, 9, Step::OK.after(secs(2))).await, 1);
}

#[tokio::test(start_paused = true)]
async fn average_latency_over_its_limit_trips_it() {
    let breaker = with(Trip::average_latency(ms(200), Window::calls(4)));
    feed(&breaker, 4, Step::OK.after(ms(100))).await;
    assert_eq!(feed(&breaker, 9, Step::OK.after(ms(300))).await, 3);
}

#[tokio::test(start_paused = true)]
async fn call_dropped_past_the_slow_limit_is_a_failure() {
    let breaker = with(Trip::slow_rate(1.0, secs(1), Window::calls(100)));
    for (patience, failures) in [(ms(900), 0), (ms(1_100), 1)] {
        timeout(patience, call(&breaker, &Script::new([Step::HANG]))).await.unwrap_err();
        assert_eq!(breaker.snapshot().failures, failures);
    }
}

#[tokio::test(start_paused = true)]
async fn combined_rules_name_the_one_that_tripped() {
    let trip = Trip::consecutive(3).or(Trip::slow_rate(1.0, secs(1), Window::calls(2)));
    for (step, reason) in
        [(FAIL, Reason::ConsecutiveFailures), (Step::OK.after(secs(2)), Reason::SlowCalls)]
    {
        let breaker = with(trip.clone());
        let mut changes = breaker.subscribe();
        feed(&breaker, 3, step).await;
        assert_eq!(changes.recv().await.unwrap().reason, reason);
    }
}

#[tokio::test(start_paused = true)]
async fn errors_that_the_predicate_excuses_do_not_count() {
    let protocol = OnError::new().when(|error| !error.to_string().contains("failed"));
    let breaker = CircuitBreakerLayer::builder(protocol, "search").build().unwrap();
    assert_eq!(feed(&breaker, 100, FAIL).await, 100);
}
