//! The ladder around any service.

use std::{
    io::{self, ErrorKind::NotFound},
    sync::{Arc, Mutex},
};

use futures_util::FutureExt;
use testbed::{Logs, Script, Step, ms, secs};
use tokio::time::Instant;
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_seawall::{
    CircuitBreakerLayer, Error, ErrorKind, FallbackLayer, InvalidSetting, LoopGuardLayer, OnError,
    Protect, RetryLayer, TimeoutLayer, Verdict, context,
    event::Event,
    fallback::{Answer, Failure},
};

use crate::call;

fn rung<T>(answer: &Answer<T>) -> Option<&str> {
    answer.degraded.as_ref().map(|degraded| degraded.rung())
}

fn open_breaker() -> CircuitBreakerLayer {
    let breaker = CircuitBreakerLayer::on_error("crm");
    breaker.force_open();
    breaker
}

fn is_transient(error: &Error) -> bool {
    error.downcast_ref::<io::Error>().is_none_or(|io| io.kind() != NotFound)
}

fn io_kind(error: &Error) -> Option<io::ErrorKind> {
    error.downcast_ref().map(io::Error::kind)
}

#[tokio::test(start_paused = true)]
async fn a_timeout_runs_the_fallback_once_even_though_the_call_would_fail_later() {
    let (backup, start) = (Script::new([Step::OK]), Instant::now());
    let stack = ServiceBuilder::new()
        .layer(FallbackLayer::builder(OnError::new()).service("b", backup.clone()).build().unwrap())
        .layer(TimeoutLayer::new(ms(100)))
        .service(Script::new([Step::FAIL.after(ms(150))]));

    let degraded = call(&stack, ()).await.unwrap().degraded.unwrap();
    assert_eq!(degraded.cause().error().unwrap().kind(), ErrorKind::Timeout);
    assert_eq!((degraded.age(), start.elapsed()), (None, ms(100)));
    tokio::time::sleep(secs(1)).await;
    assert_eq!(backup.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn three_attempts_come_before_one_fallback_and_the_primarys_failure_is_returned() {
    let (primary, backup) = (Script::new([Step::FAIL]), Script::new([Step::FAIL]));
    let stack = ServiceBuilder::new()
        .layer(FallbackLayer::builder(OnError::new()).service("b", backup.clone()).build().unwrap())
        .layer(RetryLayer::on_error())
        .service(primary.clone());

    let error = call(&stack, ()).await.unwrap_err();
    assert_eq!((primary.calls(), backup.call_times()), (3, vec![primary.call_times()[2]]));
    assert!(error.gave_up());
    assert_eq!(error.try_into_source::<io::Error>().unwrap().to_string(), "call 3 failed");
}

#[tokio::test(start_paused = true)]
async fn rungs_go_in_order_and_each_sees_the_failure_before_it() {
    struct NotClone(String);
    let failing = |text: &'static str| service_fn(move |_| async move { Err::<NotClone, _>(text) });
    let fallback = FallbackLayer::builder(OnError::new())
        .service("replica", failing("lagging"))
        .value("skipped", |_| NotClone(String::new()))
        .when(|why| why.rung().is_none())
        .function("disk", |id: u32, why| async move { Err(format!("{id} after {why}").into()) })
        .value("default", |why| NotClone(why.to_string()))
        .build();
    let stack = fallback.unwrap().layer(failing("reset"));

    let answer = tokio::spawn(stack.oneshot(7)).await.unwrap().unwrap();
    assert_eq!(answer.value.0, "disk failed: 7 after replica failed: lagging");
    assert_eq!(rung(&answer), Some("default"));
    assert_eq!(answer.degraded.unwrap().cause().to_string(), "the service failed: reset");
}

#[tokio::test(start_paused = true)]
async fn the_callers_own_mistake_starts_no_fallback_and_ends_a_ladder() {
    let fallback = FallbackLayer::builder(OnError::new().when(is_transient))
        .service("replica", Script::new([Step::error(NotFound)]))
        .value("default", |_| 0);
    let stack = fallback.build().unwrap().layer(Script::new([Step::error(NotFound), Step::FAIL]));

    for name in [None, Some("replica")] {
        let error = call(&stack, ()).await.unwrap_err();
        assert_eq!((io_kind(&error), error.name()), (Some(NotFound), name));
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_that_the_classifier_calls_a_failure_starts_the_ladder() {
    let protocol = OnError::new().classify(|outcome: Result<&usize, &Error>| {
        (outcome.ok() == Some(&1)).then_some(Verdict::THROTTLED.after(secs(4)))
    });
    let fallback = FallbackLayer::builder(protocol)
        .value("wait", |why| why.retry_after().unwrap().as_secs() as usize);
    let stack = fallback.build().unwrap().layer(Script::new([Step::OK]));

    assert_eq!(call(&stack, ()).await.unwrap().value, 4);
    assert_eq!(rung(&call(&stack, ()).await.unwrap()), None);
}

#[tokio::test(start_paused = true)]
async fn a_write_goes_to_one_service_at_most() {
    let (second, third) = (Script::new([Step::error(NotFound)]), Script::new([Step::OK]));
    let fallback = FallbackLayer::builder(OnError::new().idempotent_if(|_: &()| false))
        .service("second", second.clone())
        .service("third", third.clone())
        .function("function", |(), _| async { Ok(0) })
        .build()
        .unwrap();

    call(&fallback.layer(Script::new([Step::FAIL])), ()).await.unwrap_err();
    assert_eq!(second.calls(), 0);

    let rejected = fallback.layer(open_breaker().layer(Script::new([Step::OK])));
    let error = call(&rejected, ()).await.unwrap_err();
    assert_eq!((second.calls(), third.calls()), (1, 0));
    assert_eq!((io_kind(&error), error.is_rejection()), (Some(NotFound), false));
}

#[tokio::test(start_paused = true)]
async fn a_write_that_a_rung_may_have_run_is_never_reported_as_unsent() {
    let fallback = FallbackLayer::builder(OnError::new().idempotent_if(|_: &()| false))
        .function("queue", |(), _| async { Err("hung up".into()) });
    let stack = fallback.build().unwrap().layer(open_breaker().layer(Script::new([Step::OK])));
    assert_eq!(call(&stack, ()).await.unwrap_err().to_string(), "queue failed: hung up");
}

#[tokio::test(start_paused = true)]
async fn a_rejection_gives_way_to_a_services_failure_but_not_to_a_miss() {
    let replica = Script::new([Step::FAIL]);
    let breaker = CircuitBreakerLayer::on_error("replica");
    let fallback = FallbackLayer::builder(OnError::new())
        .function("disk", |(), _| async { Err("no such file".into()) })
        .service("replica", breaker.layer(replica))
        .service("last", open_breaker().layer(Script::new([Step::OK])));
    let stack = fallback.build().unwrap().layer(open_breaker().layer(Script::new([Step::OK])));

    assert_eq!(call(&stack, ()).await.unwrap_err().to_string(), "replica failed: call 1 failed");
    breaker.force_open();
    assert_eq!(call(&stack, ()).await.unwrap_err().to_string(), "crm is unavailable");
}

#[tokio::test(start_paused = true)]
async fn the_cause_survives_a_rung_that_holds_on_to_it() {
    let held = Mutex::new(None::<Failure>);
    let fallback = FallbackLayer::builder(OnError::new()).function("holder", |(), why| {
        *held.lock().unwrap() = Some(why);
        async { Err("miss".into()) }
    });
    let stack = fallback.build().unwrap().layer(Script::new([Step::error(NotFound)]));
    assert_eq!(io_kind(&call(&stack, ()).await.unwrap_err()), Some(NotFound));
}

#[tokio::test(start_paused = true)]
async fn a_rung_is_called_only_once_it_is_ready_and_never_past_the_deadline() {
    let backup = Script::new([Step::OK]);
    backup.unready_for(secs(1));
    let fallback = FallbackLayer::builder(OnError::new())
        .service("backup", backup.clone())
        .value("default", |_| 0);
    let stack = fallback.build().unwrap().layer(Script::new([Step::FAIL.after(ms(50))]));

    assert_eq!(rung(&call(&stack, ()).await.unwrap()), Some("backup"));
    let late = context::with_deadline(ms(10), call(&stack, ())).await.unwrap();
    assert_eq!((rung(&late), backup.call_times()), (Some("default"), vec![secs(1)]));
}

#[tokio::test(start_paused = true)]
async fn every_degraded_answer_is_logged_and_reported() {
    let (logs, rungs) = (Logs::capture(tracing::Level::INFO), Arc::new(Mutex::new(Vec::new())));
    let seen = rungs.clone();
    let fallback = FallbackLayer::builder(OnError::new())
        .name("crm")
        .value("zero", |_| 0)
        .on_event(move |event| {
            if let Event::Degraded { rung, .. } = event {
                seen.lock().unwrap().push(rung.to_string());
            }
        });
    let stack = fallback.build().unwrap().layer(Script::new([Step::OK, Step::FAIL]));
    for _ in 0..3 {
        call(&stack, ()).await.unwrap();
    }
    assert_eq!(*rungs.lock().unwrap(), ["zero", "zero"]);
    assert_eq!(logs.text().matches(r#"name="crm" rung="zero""#).count(), 2);
}

/// How often a retry runs a handler that makes these calls, whose own retries are in vain, and then fails.
async fn handler_runs(bare_call_first: bool, fallback_answers: bool) -> usize {
    let runs = Script::new([Step::FAIL]);
    let fallback =
        FallbackLayer::builder(OnError::new()).value("zero", |_| 0).when(move |_| fallback_answers);
    let bare = RetryLayer::on_error().layer(Script::new([Step::FAIL]));
    let covered = fallback.build().unwrap().layer(bare.clone());
    let handler = || async {
        if bare_call_first {
            call(&bare, ()).await.unwrap_err();
        }
        assert_eq!(call(&covered, ()).await.is_ok(), fallback_answers);
        call(&runs, ()).await
    };
    RetryLayer::on_error().run(handler).await.unwrap_err();
    runs.calls()
}

#[tokio::test(start_paused = true)]
async fn an_answer_clears_its_own_give_up_mark_and_no_other() {
    assert_eq!(handler_runs(false, true).await, 3);
    assert_eq!(handler_runs(false, false).await, 1);
    assert_eq!(handler_runs(true, true).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_loop_guards_refusal_is_not_hidden() {
    let stack = ServiceBuilder::new()
        .layer(FallbackLayer::builder(OnError::new()).value("zero", |_| 0).build().unwrap())
        .layer(LoopGuardLayer::new())
        .service(service_fn(|()| async { Err::<u32, _>("always") }));
    for _ in 0..3 {
        call(&stack, ()).await.unwrap();
    }
    assert_eq!(call(&stack, ()).await.unwrap_err().kind(), ErrorKind::LoopDetected);
}

#[tokio::test(start_paused = true)]
async fn a_value_covers_a_closure_that_borrows_and_runs_only_once() {
    let fallback = FallbackLayer::builder(OnError::new()).value("zero", |_| 0).build().unwrap();
    let mut text = String::from("seven");
    let borrowed = &mut text;
    let answer = fallback.run(move || async move { borrowed.parse::<u32>() }).await.unwrap();
    assert_eq!((answer.value, rung(&answer)), (0, Some("zero")));
}

#[test]
fn a_healthy_call_allocates_nothing() {
    let echo = service_fn(|number: u32| std::future::ready(Ok::<_, io::Error>(number)));
    let fallback = FallbackLayer::builder(OnError::new())
        .service("replica", echo)
        .function("function", |number: u32, _| async move { Ok(number) })
        .value("zero", |_| 0);
    let mut stack = LoopGuardLayer::new().layer(fallback.build().unwrap().layer(echo));
    let counted = allocation_counter::measure(|| {
        assert_eq!(stack.call(7).now_or_never().unwrap().unwrap().value, 7);
    });
    assert_eq!(counted.count_total, 0);
}

#[test]
fn a_ladder_that_makes_no_sense_is_refused() {
    fn message<T>(built: Result<T, InvalidSetting>) -> String {
        built.err().unwrap().to_string()
    }
    let ladder = || FallbackLayer::builder(OnError::new());
    assert_eq!(
        message(ladder().build()),
        "fallback.rungs is []; give at least one rung, such as a default value"
    );
    assert_eq!(
        message(ladder().service("a", ()).service("a", ()).build()),
        r#"fallback.rungs is ["a", "a"]; give each rung a name of its own"#
    );
    assert_eq!(
        message(ladder().value("a", |_| 0).service("b", ()).build()),
        r#"fallback.rungs is ["a", "b"]; give "a" last, since a value always answers"#
    );
    assert_eq!(
        message(ladder().when(|_| true).value("a", |_| 0).build()),
        "fallback.when is before the first rung; give it after the rung that it is for"
    );
}
