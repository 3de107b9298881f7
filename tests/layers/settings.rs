use std::time::Duration;

use testbed::{Step, secs};
use tower_seawall::{
    BulkheadLayer, InvalidSetting, OnError, TimeoutLayer,
    breaker::{Cooldown, Trip, Window},
    retry::{Backoff, Budget, Jitter},
};

use crate::{breaker_with, exact_retry, feed};

const ZERO: Duration = Duration::ZERO;
const MAX: Duration = Duration::MAX;

#[test]
fn bad_setting_is_refused_by_name() {
    let trip = |trip| breaker_with(trip).build().err();
    let breaker = || breaker_with(Trip::default());
    let backoff = |backoff| exact_retry(3, ZERO).backoff(backoff).build().err();
    let bulkhead = |limit| BulkheadLayer::builder(OnError::new(), limit);
    let timeout = |limit| TimeoutLayer::builder(OnError::new(), limit);
    let cases: [(Option<InvalidSetting>, &str); 24] = [
        (trip(Trip::failure_rate(f64::NAN, Window::calls(9))), "breaker.trip.rate is NaN;"),
        (
            trip(Trip::failure_rate(50.0, Window::calls(9))),
            "breaker.trip.rate is 50.0; give a fraction",
        ),
        (trip(Trip::failure_rate(0.5, Window::calls(0))), "breaker.trip.calls is 0;"),
        (trip(Trip::failure_rate(0.5, Window::calls(usize::MAX))), "breaker.trip.calls is"),
        (trip(Trip::failure_rate(0.5, Window::time(ZERO))), "breaker.trip.within is 0;"),
        (trip(Trip::failure_rate(0.5, Window::calls(5).minimum(9))), "breaker.trip.minimum is 9;"),
        (trip(Trip::default().or(Trip::consecutive(0))), "breaker.trip.consecutive is 0;"),
        (trip(Trip::failures(0, secs(1))), "breaker.trip.failures is 0;"),
        (trip(Trip::slow_rate(0.5, ZERO, Window::calls(9))), "breaker.trip.slower_than is 0;"),
        (trip(Trip::average_latency(ZERO, Window::calls(9))), "breaker.trip.average_over is 0;"),
        (breaker().probes(0).build().err(), "breaker.probes is 0;"),
        (breaker().concurrent_probes(0).build().err(), "breaker.concurrent_probes is 0;"),
        (breaker().cooldown(ZERO).build().err(), "breaker.cooldown is 0;"),
        (
            breaker().cooldown(Cooldown::growing(secs(9), 2.0, secs(1))).build().err(),
            "breaker.cooldown.max is 1s;",
        ),
        (exact_retry(0, ZERO).build().err(), "retry.max_attempts is 0;"),
        (backoff(Backoff::default().factor(f64::NAN)), "retry.backoff.factor is NaN;"),
        (backoff(Backoff::exponential(secs(2)).max(secs(1))), "retry.backoff.max is 1s;"),
        (Budget::builder().tokens(0).build().err(), "retry.budget.tokens is 0;"),
        (Budget::builder().per_success(-1.0).build().err(), "retry.budget.per_success is -1.0;"),
        (bulkhead(0).build().err(), "bulkhead.limit is 0;"),
        (bulkhead(1).queue(5, ZERO).build().err(), "bulkhead.max_wait is 0;"),
        (BulkheadLayer::new(1).resize(0).err(), "bulkhead.limit is 0;"),
        (timeout(ZERO).build().err(), "timeout.attempt is 0;"),
        (timeout(MAX).body_idle(ZERO).build().err(), "timeout.body_idle is 0;"),
    ];
    for (error, start) in cases {
        let message = error.expect(start).to_string();
        assert!(message.starts_with(start), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn largest_settings_never_panic() {
    let trip = Trip::consecutive(usize::MAX)
        .or(Trip::failures(2, MAX))
        .or(Trip::slow_rate(1.0, MAX, Window::time(MAX).minimum(usize::MAX)))
        .or(Trip::average_latency(MAX, Window::calls(1)));
    let budget = Budget::builder().tokens(usize::MAX).per_success(f64::MAX).per_second(f64::MAX);
    for jitter in
        [Jitter::Full, Jitter::Proportional, Jitter::Equal, Jitter::Decorrelated, Jitter::None]
    {
        let backoff = Backoff::exponential(MAX).factor(f64::MAX).jitter(jitter);
        let layers = (
            exact_retry(2, ZERO)
                .backoff(backoff)
                .max_hint(MAX)
                .budget(budget.build().unwrap())
                .build()
                .unwrap(),
            breaker_with(trip.clone())
                .cooldown(Cooldown::growing(MAX, f64::MAX, MAX))
                .probes(usize::MAX)
                .concurrent_probes(usize::MAX)
                .probe_timeout(MAX)
                .build()
                .unwrap(),
            BulkheadLayer::builder(OnError::new(), usize::MAX)
                .queue(usize::MAX, MAX)
                .build()
                .unwrap(),
            TimeoutLayer::builder(OnError::new(), MAX)
                .body_idle(MAX)
                .deadline(MAX)
                .build()
                .unwrap(),
        );
        assert_eq!(feed(&layers, 2, Step::OK.after(secs(1))).await, 2);
        assert_eq!(feed(&layers, 3, Step::FAIL).await, 2);
    }
}
