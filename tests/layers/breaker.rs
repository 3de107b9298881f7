use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use testbed::{Script, Step, ms, secs};
use tokio::time::advance;
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, ErrorKind, OnError, TimeoutLayer,
    breaker::{Cooldown, State, Trip},
};

use crate::{breaker_after, breaker_with, call, feed, kind};

async fn half_open() -> CircuitBreakerLayer {
    let breaker = breaker_after(1);
    feed(&breaker, 1, Step::FAIL).await;
    advance(secs(30)).await;
    breaker
}

#[tokio::test(start_paused = true)]
async fn three_failures_in_a_row_refuse_calls_four_and_five() {
    let (breaker, search) = (breaker_after(3), Script::new([Step::FAIL]));
    for _ in 1..=3 {
        assert_eq!(kind(call(&breaker, &search).await), Some(ErrorKind::Inner));
    }
    for _ in 4..=5 {
        advance(ms(5)).await;
        let rejection = call(&breaker, &search).await.unwrap_err();
        assert_eq!(rejection.to_string(), "search is unavailable for about 30 s");
        assert!(rejection.is_rejection() && rejection.retry_after() > Some(secs(29)));
    }
    assert_eq!(search.calls(), 3);
}

#[tokio::test(start_paused = true)]
async fn state_is_half_open_after_the_cooldown_with_no_calls() {
    assert_eq!(half_open().await.state(), State::HalfOpen);
}

#[tokio::test(start_paused = true)]
async fn one_of_a_thousand_callers_probes() {
    let (breaker, script) = (half_open().await, Script::new([Step::HANG]));
    let calls: Vec<_> = (0..1000).map(|_| call(&breaker, &script)).collect();
    assert_eq!(script.calls(), 1);
    assert_eq!(breaker.snapshot().rejections, calls.len() as u64 - 1);
}

#[tokio::test(start_paused = true)]
async fn concurrent_probes_are_limited_to_the_setting() {
    let breaker = breaker_with(Trip::consecutive(1)).concurrent_probes(4).build().unwrap();
    feed(&breaker, 1, Step::FAIL).await;
    advance(secs(30)).await;
    let script = Script::new([Step::HANG]);
    let _calls: Vec<_> = (0..10).map(|_| call(&breaker, &script)).collect();
    assert_eq!(script.calls(), 4);
}

#[tokio::test(start_paused = true)]
async fn dropped_probe_lets_the_next_call_probe() {
    let breaker = half_open().await;
    drop(call(&breaker, &Script::new([Step::HANG])));
    assert_eq!(feed(&breaker, 1, Step::OK).await, 1);
}

#[tokio::test(start_paused = true)]
async fn panicking_probe_fails_and_another_follows() {
    let breaker = half_open().await;
    assert!(AssertUnwindSafe(feed(&breaker, 1, Step::PANIC)).catch_unwind().await.is_err());
    assert_eq!(breaker.state(), State::Open);
    advance(secs(30)).await;
    assert_eq!(feed(&breaker, 1, Step::OK).await, 1);
}

#[tokio::test(start_paused = true)]
async fn neutral_probe_lets_the_next_call_probe() {
    let (breaker, bulkhead) = (half_open().await, BulkheadLayer::new(1));
    let _holder = call(&bulkhead, &Script::new([Step::HANG]));
    assert_eq!(feed(&(&breaker, &bulkhead), 5, Step::OK).await, 0);
    assert_eq!(breaker.state(), State::HalfOpen);
    assert_eq!(feed(&breaker, 1, Step::OK).await, 1);
}

#[tokio::test(start_paused = true)]
async fn hung_probe_gives_up_its_place_at_the_time_limit() {
    let breaker = half_open().await;
    let _hung = call(&breaker, &Script::new([Step::HANG]));
    advance(ms(9_999)).await;
    assert_eq!(feed(&breaker, 1, Step::OK).await, 0);
    advance(ms(1)).await;
    assert_eq!(feed(&breaker, 1, Step::OK).await, 1);
}

#[tokio::test(start_paused = true)]
async fn probes_slower_than_their_time_limit_still_close_it() {
    let breaker = half_open().await;
    feed(&breaker, 2, Step::OK.after(secs(60))).await;
    assert_eq!(breaker.state(), State::HalfOpen);
    feed(&breaker, 1, Step::OK.after(secs(60))).await;
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn calls_from_before_the_trip_cannot_trip_it_again() {
    let (breaker, slow) = (breaker_after(3), Script::new([Step::FAIL.after(secs(60))]));
    let old: Vec<_> = (0..200).map(|_| call(&breaker, &slow)).collect();
    feed(&breaker, 3, Step::FAIL).await;
    advance(secs(30)).await;
    feed(&breaker, 3, Step::OK).await;
    for old in old {
        assert_eq!(kind(old.await), Some(ErrorKind::Inner));
    }
    assert_eq!((breaker.state(), breaker.snapshot().trips), (State::Closed, 1));
}

#[tokio::test(start_paused = true)]
async fn our_timeout_trips_it_from_either_side() {
    let (inside, outside, timeout) =
        (breaker_after(3), breaker_after(3), TimeoutLayer::new(secs(1)));
    assert_eq!(feed(&(&timeout, &inside), 9, Step::HANG).await, 3);
    assert_eq!(feed(&(&outside, &timeout), 9, Step::HANG).await, 3);
}

#[tokio::test(start_paused = true)]
async fn callers_that_walk_away_do_not_trip_it() {
    let layers = (TimeoutLayer::new(secs(1)), breaker_after(1));
    let walked_away =
        tokio::time::timeout(ms(500), call(&layers, &Script::new([Step::HANG]))).await;
    assert!(walked_away.is_err());
    assert_eq!(layers.1.snapshot().failures, 0);
}

#[tokio::test(start_paused = true)]
async fn full_bulkhead_inside_does_not_trip_it() {
    for queue in [0, 10] {
        let bulkhead =
            BulkheadLayer::builder(OnError::new(), 1).queue(queue, secs(5)).build().unwrap();
        let _holder = call(&bulkhead, &Script::new([Step::HANG]));
        let layers = (TimeoutLayer::new(secs(1)), breaker_after(1), bulkhead);
        assert_eq!(feed(&layers, 20, Step::OK).await, 0);
        assert_eq!(layers.1.state(), State::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn service_that_panics_trips_it() {
    let breaker = breaker_after(3);
    for _ in 0..3 {
        assert!(
            tokio::spawn(call(&breaker, &Script::new([Step::PANIC]))).await.unwrap_err().is_panic()
        );
    }
    assert_eq!(breaker.state(), State::Open);
}

#[tokio::test(start_paused = true)]
async fn service_that_fails_readiness_trips_it() {
    let (breaker, script) = (breaker_after(3), Script::new([Step::OK]));
    script.break_readiness();
    for _ in 0..3 {
        assert_eq!(kind(call(&breaker, &script).await), Some(ErrorKind::Inner));
    }
    assert_eq!(breaker.state(), State::Open);
}

/// Waits out each cooldown and fails its probe.
async fn cooldowns(breaker: &CircuitBreakerLayer, count: usize) -> Vec<std::time::Duration> {
    let mut seen = Vec::new();
    for _ in 0..count {
        seen.push(breaker.snapshot().retry_after.unwrap());
        advance(*seen.last().unwrap()).await;
        feed(breaker, 1, Step::FAIL).await;
    }
    seen
}

#[tokio::test(start_paused = true)]
async fn growing_cooldown_is_exact_and_starts_over_once_closed() {
    let cooldown = Cooldown::growing(secs(1), 2.0, secs(5));
    let breaker = breaker_with(Trip::consecutive(1)).cooldown(cooldown).probes(1).build().unwrap();
    feed(&breaker, 1, Step::FAIL).await;
    assert_eq!(cooldowns(&breaker, 5).await, [1, 2, 4, 5, 5].map(secs));
    advance(secs(5)).await;
    feed(&breaker, 1, Step::OK).await;
    feed(&breaker, 1, Step::FAIL).await;
    assert_eq!(cooldowns(&breaker, 1).await, [secs(1)]);
}

#[tokio::test(start_paused = true)]
async fn default_cooldown_follows_the_age_of_the_outage() {
    let breaker =
        breaker_with(Trip::consecutive(1)).cooldown(Cooldown::default()).seed(1).build().unwrap();
    feed(&breaker, 1, Step::FAIL).await;
    let seen = cooldowns(&breaker, 100).await;
    let mut age = secs(0);
    for cooldown in seen {
        let twentieth = (age / 20).clamp(ms(250), secs(30));
        assert!(cooldown <= secs(30));
        assert!(
            (0.83..=1.1).contains(&cooldown.div_duration_f64(twentieth)),
            "{cooldown:?} at {age:?}"
        );
        age += cooldown;
    }
}

#[tokio::test(start_paused = true)]
async fn relapse_continues_the_outage_and_a_real_recovery_ends_it() {
    for (successes, continues) in [(5, true), (500, false)] {
        let breaker =
            breaker_with(Trip::consecutive(1)).cooldown(Cooldown::default()).build().unwrap();
        feed(&breaker, 1, Step::FAIL).await;
        advance(secs(100)).await;
        feed(&breaker, successes, Step::OK).await;
        feed(&breaker, 1, Step::FAIL).await;
        assert_eq!(breaker.snapshot().retry_after > Some(secs(5)), continues);
    }
}

#[tokio::test(start_paused = true)]
async fn each_relapse_about_doubles_the_cooldown_up_to_a_third_of_the_outage() {
    let breaker =
        breaker_with(Trip::consecutive(1)).cooldown(Cooldown::default()).seed(1).build().unwrap();
    feed(&breaker, 1, Step::FAIL).await;
    let began = tokio::time::Instant::now();
    advance(secs(10)).await;
    let mut last = None;
    for _ in 0..8 {
        feed(&breaker, 5, Step::OK).await;
        feed(&breaker, 1, Step::FAIL).await;
        let cooldown = breaker.snapshot().retry_after.unwrap();
        if let Some(last) = last.replace(cooldown) {
            let longest = (last * 2).min(began.elapsed() / 3);
            assert!((0.91..=1.1).contains(&cooldown.div_duration_f64(longest)), "{cooldown:?}");
        }
        advance(cooldown).await;
    }
}

#[tokio::test(start_paused = true)]
async fn forced_states_last_until_a_reset() {
    let breaker = breaker_after(1);
    breaker.force_open();
    advance(secs(3600)).await;
    let rejection = call(&breaker, &Script::new([Step::OK])).await.unwrap_err();
    assert_eq!(rejection.to_string(), "search is unavailable");

    breaker.force_closed();
    assert_eq!(feed(&breaker, 50, Step::FAIL).await, 50);
    assert!(breaker.snapshot().forced);

    breaker.reset();
    assert_eq!(feed(&breaker, 50, Step::FAIL).await, 1);
}

#[tokio::test(start_paused = true)]
async fn dry_run_reports_and_rejects_nothing() {
    let breaker = breaker_with(Trip::consecutive(3)).dry_run(true).build().unwrap();
    assert_eq!(feed(&breaker, 10, Step::FAIL).await, 10);
    assert_eq!((breaker.state(), breaker.snapshot().rejections), (State::Open, 7));
    advance(secs(30)).await;
    feed(&breaker, 3, Step::OK).await;
    assert_eq!(breaker.state(), State::Closed);
}

#[tokio::test(start_paused = true)]
async fn snapshot_counts_rejections_apart_from_failures() {
    let (breaker, start) = (breaker_after(3), tokio::time::Instant::now());
    feed(&breaker, 10, Step::FAIL.after(secs(1))).await;
    advance(secs(12)).await;
    let open = breaker.snapshot();
    assert_eq!((open.failures, open.rejections, open.trips), (3, 7, 1));
    assert_eq!((open.tripped_at, open.open_for), (Some(start + secs(3)), secs(12)));
    assert_eq!(open.retry_after, Some(secs(18)));

    breaker.reset();
    advance(secs(5)).await;
    assert_eq!((breaker.snapshot().open_for, breaker.snapshot().total_open), (secs(0), secs(12)));
}
