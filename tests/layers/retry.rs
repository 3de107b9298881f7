use std::{collections::HashSet, io, time::Duration};

use futures_util::future::join_all;
use testbed::{Script, Step, ms, secs};
use tokio::time::Instant;
use tower::{Layer, Service, ServiceExt};
use tower_seawall::{
    BulkheadLayer, Error, ErrorKind, OnError, RetryLayer, TimeoutLayer, Verdict,
    retry::{Backoff, Budget, Jitter},
};

use crate::{breaker_after, call, exact_retry, feed};

fn gaps(script: &Script) -> Vec<Duration> {
    script.call_times().windows(2).map(|pair| pair[1] - pair[0]).collect()
}

/// The waits of one call that fails all its attempts.
async fn waits(attempts: u32, backoff: Backoff) -> Vec<Duration> {
    let retry = exact_retry(attempts, ms(1)).backoff(backoff).budget(None).seed(7).build().unwrap();
    let script = Script::new([Step::FAIL]);
    call(&retry, &script).await.unwrap_err();
    gaps(&script)
}

fn budget(tokens: usize) -> tower_seawall::retry::BudgetBuilder {
    Budget::builder().tokens(tokens).per_second(0.0)
}

#[tokio::test(start_paused = true)]
async fn four_attempts_from_300_ms_double() {
    let backoff = Backoff::exponential(ms(300)).jitter(Jitter::None);
    assert_eq!(waits(4, backoff).await, [300, 600, 1200].map(ms));
}

#[tokio::test(start_paused = true)]
async fn constant_and_custom_backoffs_are_followed_up_to_the_cap() {
    assert_eq!(waits(3, Backoff::constant(secs(40)).jitter(Jitter::None)).await, [secs(40); 2]);
    let linear = Backoff::custom(|failures| secs(2) * failures).max(secs(5)).jitter(Jitter::None);
    assert_eq!(waits(5, linear).await, [2, 4, 5, 5].map(secs));
}

#[tokio::test(start_paused = true)]
async fn thousandth_attempt_waits_no_more_than_the_cap() {
    let waits =
        waits(1_100, Backoff::exponential(secs(1)).max(secs(30)).jitter(Jitter::None)).await;
    assert_eq!(waits[5..], [secs(30); 1_094]);
}

#[tokio::test(start_paused = true)]
async fn each_jitter_fills_its_range() {
    for (jitter, low, high) in
        [(Jitter::Full, 0, 1000), (Jitter::Equal, 500, 1000), (Jitter::Proportional, 500, 1500)]
    {
        let waits = waits(1000, Backoff::constant(secs(1)).jitter(jitter)).await;
        assert!((ms(low)..ms(low + 20)).contains(waits.iter().min().unwrap()), "{jitter:?}");
        assert!((ms(high - 20)..=ms(high)).contains(waits.iter().max().unwrap()), "{jitter:?}");
    }
    let waits = waits(1000, Backoff::exponential(secs(1)).jitter(Jitter::Decorrelated)).await;
    assert!(waits.windows(2).all(|pair| (secs(1)..=secs(10).min(pair[0] * 3)).contains(&pair[1])));
    assert!(waits.iter().any(|wait| *wait > secs(9)));
}

#[tokio::test(start_paused = true)]
async fn clients_cloned_from_one_layer_differ_at_the_cap() {
    for jitter in [Jitter::Full, Jitter::Proportional, Jitter::Equal, Jitter::Decorrelated] {
        let backoff = Backoff::exponential(secs(10)).max(secs(30)).jitter(jitter);
        let retry = exact_retry(6, ms(1)).backoff(backoff).budget(None).seed(1).build().unwrap();
        let clients: Vec<_> = (0..1000).map(|_| Script::new([Step::FAIL])).collect();
        join_all(clients.iter().map(|client| call(&retry.clone(), client))).await;
        let last: HashSet<_> = clients.iter().map(|client| gaps(client)[4]).collect();
        assert!(
            last.len() > 850 && last.iter().all(|wait| *wait <= secs(30)),
            "{jitter:?}: {}",
            last.len()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn same_seed_gives_the_same_waits() {
    assert_eq!(waits(9, Backoff::default()).await, waits(9, Backoff::default()).await);
}

#[tokio::test(start_paused = true)]
async fn no_sleep_runs_past_the_deadline() {
    let (start, layers) =
        (Instant::now(), (TimeoutLayer::new(secs(10)), exact_retry(9, secs(3)).build().unwrap()));
    let error = call(&layers, &Script::new([Step::FAIL])).await.unwrap_err();
    assert_eq!(error.downcast_ref::<io::Error>().unwrap().to_string(), "call 3 failed");
    assert_eq!(start.elapsed(), secs(9));
}

#[tokio::test(start_paused = true)]
async fn each_call_gets_its_own_attempts_from_the_first_delay() {
    let script = Script::new([Step::FAIL]);
    let mut service = exact_retry(3, secs(1)).build().unwrap().layer(script.clone());
    for _ in 0..2 {
        assert!((&mut service).oneshot(()).await.unwrap_err().gave_up());
    }
    assert_eq!(gaps(&script), [1, 2, 0, 1, 2].map(secs));
}

#[tokio::test(start_paused = true)]
async fn hundred_successes_earn_an_empty_budget_exactly_ten_retries() {
    let retry = exact_retry(1000, ms(1)).backoff(Backoff::constant(ms(1)));
    let retry = retry.budget(budget(20).per_success(0.1).build().unwrap()).build().unwrap();
    assert_eq!(feed(&retry, 1, Step::FAIL).await, 1 + 20);
    feed(&retry, 100, Step::OK).await;
    assert_eq!(feed(&retry, 1, Step::FAIL).await, 1 + 10);
}

#[tokio::test(start_paused = true)]
async fn default_budget_caps_an_outage_and_trickles_back() {
    let retry = RetryLayer::on_error();
    let script = Script::new([Step::FAIL]);
    join_all((0..1000).map(|_| call(&retry, &script))).await;
    // A token trickles in each second, while the calls wait for one.
    assert!((1000 + 100..=1000 + 102).contains(&script.calls()), "{}", script.calls());
    let left = retry.budget().unwrap().available();
    tokio::time::advance(secs(10)).await;
    assert_eq!((retry.budget().unwrap().available() - left).round(), 10.0);
}

#[tokio::test(start_paused = true)]
async fn layers_can_share_one_budget() {
    let shared = budget(3).build().unwrap();
    let [first, second] =
        [(); 2].map(|()| exact_retry(3, ms(1)).budget(shared.clone()).build().unwrap());
    assert_eq!(feed(&first, 1, Step::FAIL).await, 3);
    assert_eq!(feed(&second, 1, Step::FAIL).await, 2);
}

#[tokio::test(start_paused = true)]
async fn trip_between_attempts_returns_the_last_real_failure() {
    let retry = exact_retry(9, ms(1)).budget(budget(10).build().unwrap()).build().unwrap();
    let script = Script::new([Step::FAIL]);
    let error = call(&(&retry, breaker_after(2)), &script).await.unwrap_err();
    assert_eq!(
        (error.to_string().as_str(), error.gave_up()),
        ("search failed: call 2 failed", true)
    );
    assert_eq!((script.calls(), retry.budget().unwrap().available()), (2, 9.0));
}

#[tokio::test(start_paused = true)]
async fn rejection_is_not_retried_whatever_the_classifier_says() {
    let eager = OnError::new().classify(|_: Result<&usize, &Error>| Some(Verdict::UNSENT));
    let (start, layers) =
        (Instant::now(), (RetryLayer::builder(eager).build().unwrap(), BulkheadLayer::new(1)));
    let _holder = call(&layers.1, &Script::new([Step::HANG]));
    assert_eq!(
        call(&layers, &Script::new([Step::OK])).await.unwrap_err().kind(),
        ErrorKind::BulkheadFull
    );
    assert_eq!(start.elapsed(), secs(0));
}

#[tokio::test(start_paused = true)]
async fn readiness_error_is_not_retried() {
    let (start, script) = (Instant::now(), Script::new([Step::OK]));
    script.break_readiness();
    call(&exact_retry(3, secs(1)).build().unwrap(), &script).await.unwrap_err();
    assert_eq!(start.elapsed(), secs(0));
}

#[tokio::test(start_paused = true)]
async fn predicates_narrow_what_is_retried() {
    let protocol = OnError::new()
        .when(|error| error.downcast_ref::<io::Error>().unwrap().kind() != io::ErrorKind::NotFound)
        .idempotent_if(|sql: &&str| sql.starts_with("SELECT"));
    let retry = RetryLayer::builder(protocol).build().unwrap();
    let not_found = Step::error(io::ErrorKind::NotFound);
    for (sql, step, attempts) in
        [("SELECT", Step::FAIL, 3), ("SELECT", not_found, 1), ("INSERT", Step::FAIL, 1)]
    {
        let script = Script::new([step]);
        retry.layer(script.clone()).oneshot(sql).await.unwrap_err();
        assert_eq!(script.calls(), attempts, "{sql} {step:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn request_that_is_not_clone_supplies_its_own_copy() {
    struct Job(bool);
    let protocol = OnError::new().repeat_with(|job: &Job| job.0.then_some(Job(true)));
    let retry = RetryLayer::builder(protocol).build().unwrap();
    for (job, attempts) in [(Job(true), 3), (Job(false), 1)] {
        let script = Script::new([Step::FAIL]);
        retry.layer(script.clone()).oneshot(job).await.unwrap_err();
        assert_eq!(script.calls(), attempts);
    }
}

/// Calls a service whose first answer asks for a wait of `hint`, and returns the waits made.
async fn waits_after_hint(hint: Duration, limit: Duration) -> Vec<Duration> {
    let throttled = move |outcome: Result<&usize, &Error>| {
        (*outcome.ok()? == 1).then(|| Verdict::THROTTLED.after(hint))
    };
    let retry = RetryLayer::builder(OnError::new().classify(throttled)).build().unwrap();
    let script = Script::new([Step::OK]);
    call(&(TimeoutLayer::new(limit), retry), &script).await.unwrap();
    gaps(&script)
}

#[tokio::test(start_paused = true)]
async fn hint_is_a_floor_with_jitter_on_top() {
    let waits: HashSet<_> = join_all((0..50).map(|_| waits_after_hint(secs(5), secs(60))))
        .await
        .concat()
        .into_iter()
        .collect();
    assert!(
        waits.len() > 25 && waits.iter().all(|wait| (secs(5)..=ms(5_500)).contains(wait)),
        "{waits:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn hint_that_is_too_long_or_past_the_deadline_ends_the_retries() {
    let start = Instant::now();
    assert!(waits_after_hint(secs(61), Duration::MAX).await.is_empty());
    assert!(waits_after_hint(secs(5), secs(4)).await.is_empty());
    assert_eq!(start.elapsed(), secs(0));
}

#[tokio::test]
async fn endless_instant_retries_still_yield_to_other_tasks() {
    let retry = exact_retry(u32::MAX, Duration::ZERO).budget(None).build().unwrap();
    assert!(tokio::time::timeout(ms(20), call(&retry, &Script::new([Step::FAIL]))).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn retry_that_is_refused_after_a_wait_does_not_hide_the_attempt_that_ran() {
    let transient = OnError::new().classify(|_: Result<&usize, &Error>| Some(Verdict::TRANSIENT));
    let bulkhead = BulkheadLayer::builder(OnError::new(), 1).queue(1, secs(1)).build().unwrap();
    let first = call(
        &(RetryLayer::builder(transient).build().unwrap(), &bulkhead),
        &Script::new([Step::OK]),
    );
    let _next_in_line = call(&bulkhead, &Script::new([Step::HANG]));
    assert_eq!(first.await.unwrap(), 1);
}

#[tokio::test(start_paused = true)]
async fn retries_go_to_the_inner_service_as_it_was_last_changed() {
    let (old, new) = (Script::new([Step::OK]), Script::new([Step::FAIL]));
    let mut service = RetryLayer::on_error().layer(old.clone());
    let mut earlier_clone = service.clone();
    *service.get_mut() = new.clone();
    for _ in 0..2 {
        service.call(()).await.unwrap_err();
    }
    service.clone().call(()).await.unwrap_err();
    earlier_clone.call(()).await.unwrap();
    assert_eq!((old.calls(), new.calls()), (1, 9));
}

#[tokio::test(start_paused = true)]
async fn call_is_retried_after_its_service_is_gone_and_then_frees_the_inner_one() {
    let (script, witness) = (Script::new([Step::FAIL, Step::OK]), std::sync::Arc::new(()));
    let held = witness.clone();
    let inner = tower::ServiceExt::map_request(script.clone(), move |()| drop(held.clone()));
    // The boxed service is not `Sync`.
    let service = RetryLayer::on_error().layer(tower::util::BoxCloneService::new(inner));
    let call = service.clone().call(());
    drop(service);
    assert_eq!(tokio::spawn(call).await.unwrap().unwrap(), 2);
    assert_eq!(std::sync::Arc::strong_count(&witness), 1);
}

#[tokio::test(start_paused = true)]
async fn retries_of_one_call_go_to_one_instance() {
    let mut calls = 0;
    let counts_its_own = tower::service_fn(move |()| {
        calls += 1;
        std::future::ready(if calls < 2 { Err("too soon") } else { Ok(calls) })
    });
    let service = RetryLayer::on_error().layer(counts_its_own);
    assert_eq!(service.clone().call(()).await.unwrap(), 2);
}
