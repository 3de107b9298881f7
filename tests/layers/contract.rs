//! Tower's rules, and the layers together.

use std::{
    error::Error as _,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::{Context, Poll},
};

use futures_util::{FutureExt, future::join_all};
use testbed::{Script, Step, ms, secs};
use tokio::time::Instant;
use tower::{
    BoxError, Layer, Service, ServiceBuilder, ServiceExt,
    buffer::BufferLayer,
    service_fn,
    util::{BoxCloneService, MapErrLayer},
};
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, Error, ErrorKind, OnError, Protect, RetryLayer,
    TimeoutLayer,
    breaker::{State, Trip},
};

use crate::{breaker_after, breaker_with, call, exact_retry, feed, kind};

#[tokio::test(start_paused = true)]
async fn every_attempt_calls_an_instance_that_was_polled_ready() {
    let script = Script::new([Step::FAIL, Step::FAIL, Step::OK]);
    let call = call(&exact_retry(3, ms(10)).build().unwrap(), &script);
    script.unready_for(secs(1));
    assert_eq!(call.await.unwrap(), 3);
    assert_eq!(script.call_times(), [ms(0), ms(1000), ms(1020)]);
}

#[tokio::test(start_paused = true)]
async fn open_breaker_never_waits_for_the_inner_service() {
    let (breaker, script) = (breaker_after(1), Script::new([Step::OK]));
    breaker.force_open();
    script.unready_for(secs(3600));
    let outcome = breaker.layer(script).oneshot(()).now_or_never().unwrap();
    assert_eq!(kind(outcome), Some(ErrorKind::CircuitOpen));
}

#[tokio::test(start_paused = true)]
async fn small_buffer_inside_does_not_deadlock() {
    let script = Script::new([Step::FAIL, Step::FAIL, Step::OK.after(ms(5))]);
    let layers =
        (RetryLayer::on_error(), breaker_after(9), TimeoutLayer::new(secs(9)), BufferLayer::new(1));
    let mut stack = layers.layer(script);
    assert!(join_all((0..50).map(|_| stack.call(()))).await.iter().all(Result::is_ok));
}

#[derive(Clone)]
struct Four {
    retry: RetryLayer,
    breaker: CircuitBreakerLayer,
    bulkhead: BulkheadLayer,
    timeout: TimeoutLayer,
}

async fn check_order(
    order: &str,
    four: Four,
    script: Script,
    mut stack: BoxCloneService<(), usize, Error>,
) {
    let error = stack.call(()).await.unwrap_err();
    assert!(error.try_into_source::<io::Error>().is_ok(), "{order}: the error is nested");
    assert_eq!(script.calls(), 3, "{order}");

    script.set([Step::HANG]);
    let error = stack.call(()).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Timeout && error.source().is_none(), "{order}");

    let (start, calls, failures) =
        (Instant::now(), script.calls(), four.breaker.snapshot().failures);
    let holder = call(&four.bulkhead, &Script::new([Step::HANG]));
    assert_eq!(kind(stack.call(()).await), Some(ErrorKind::BulkheadFull), "{order}");
    drop(holder);
    four.breaker.force_open();
    assert_eq!(kind(stack.call(()).await), Some(ErrorKind::CircuitOpen), "{order}");
    let after = four.breaker.snapshot();
    assert_eq!(
        (start.elapsed(), script.calls(), after.failures, after.rejections),
        (secs(0), calls, failures, 1),
        "{order}"
    );
}

#[tokio::test(start_paused = true)]
async fn each_of_the_24_orders_has_one_flat_error_and_neither_retries_nor_counts_rejections() {
    macro_rules! check {
        ($($a:ident $b:ident $c:ident $d:ident,)*) => {$(
            let four = Four {
                retry: exact_retry(3, ms(10)).build().unwrap(),
                breaker: breaker_after(100),
                bulkhead: BulkheadLayer::new(1),
                timeout: TimeoutLayer::new(secs(1)),
            };
            let script = Script::new([Step::FAIL]);
            let stack = (&four.$a, &four.$b, &four.$c, &four.$d).layer(script.clone());
            check_order(stringify!($a $b $c $d), four, script, BoxCloneService::new(stack)).await;
        )*};
    }
    macro_rules! with_outermost {
        ($a:ident: $b:ident $c:ident $d:ident) => {
            check!($a $b $c $d, $a $b $d $c, $a $c $b $d, $a $c $d $b, $a $d $b $c, $a $d $c $b,);
        };
    }
    with_outermost!(retry: breaker bulkhead timeout);
    with_outermost!(breaker: retry bulkhead timeout);
    with_outermost!(bulkhead: retry breaker timeout);
    with_outermost!(timeout: retry breaker bulkhead);
}

#[tokio::test(start_paused = true)]
async fn rejection_is_recognised_after_a_foreign_layer_boxes_or_wraps_it() {
    let breaker = breaker_after(1);
    breaker.force_open();
    let boxed = MapErrLayer::new(BoxError::from);
    let wrapped = MapErrLayer::new(|error: Error| io::Error::other(error));
    let outer = (RetryLayer::on_error(), breaker_after(1));
    for error in [
        call(&(&outer, boxed, &breaker), &Script::new([Step::OK])).await.unwrap_err(),
        call(&(&outer, wrapped, &breaker), &Script::new([Step::OK])).await.unwrap_err(),
    ] {
        assert_eq!((error.kind(), error.name()), (ErrorKind::CircuitOpen, Some("search")));
    }
    assert_eq!((breaker.snapshot().rejections, outer.1.state()), (2, State::Closed));
}

#[tokio::test(start_paused = true)]
async fn closure_with_borrowed_arguments_runs_under_spawn_and_works_with_anyhow() {
    async fn lookup(id: &str, tries: &AtomicUsize) -> anyhow::Result<String> {
        anyhow::ensure!(tries.fetch_add(1, SeqCst) == 2, "not yet");
        Ok(id.to_uppercase())
    }
    let task = tokio::spawn(async {
        let layers = ServiceBuilder::new()
            .layer(RetryLayer::on_error())
            .layer(CircuitBreakerLayer::on_error("crm"))
            .layer(BulkheadLayer::new(4))
            .layer(TimeoutLayer::new(secs(1)));
        let (id, tries) = (String::from("c-17"), AtomicUsize::new(0));
        anyhow::Ok(layers.run(|| lookup(&id, &tries)).await?)
    });
    assert_eq!(task.await.unwrap().unwrap(), "C-17");
}

#[tokio::test(start_paused = true)]
async fn dropped_layer_frees_its_state() {
    let witness = Arc::new(());
    let held = witness.clone();
    let breaker =
        breaker_with(Trip::default()).on_event(move |_| drop(held.clone())).build().unwrap();
    let from_another_thread =
        std::thread::scope(|scope| scope.spawn(|| breaker.clone()).join().unwrap());
    feed(&from_another_thread, 3, Step::OK).await;
    drop((breaker, from_another_thread));
    assert_eq!(Arc::strong_count(&witness), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 16)]
async fn no_caller_is_left_asleep_through_thousands_of_half_open_rounds() {
    let breaker =
        breaker_with(Trip::consecutive(1)).cooldown(std::time::Duration::from_nanos(1)).probes(1);
    let breaker = breaker.build().unwrap();
    let bulkhead = BulkheadLayer::builder(OnError::new(), 3).queue(64, secs(3600)).build().unwrap();
    let counts = Arc::new([0; 2].map(AtomicUsize::new));
    let stack = (&breaker, &bulkhead, TimeoutLayer::new(secs(3600))).layer(service_fn(move |()| {
        let counts = counts.clone();
        async move {
            let [running, total] = &*counts;
            assert!(running.fetch_add(1, SeqCst) < 3);
            tokio::task::yield_now().await;
            running.fetch_sub(1, SeqCst);
            if total.fetch_add(1, SeqCst) % 3 == 0 { Err("down") } else { Ok(()) }
        }
    }));
    let callers = (0..32).map(|_| {
        let (mut stack, breaker) = (stack.clone(), breaker.clone());
        tokio::spawn(async move {
            while breaker.snapshot().trips < 3000 {
                let _ = stack.call(()).await;
                tokio::task::yield_now().await;
            }
        })
    });
    let finished =
        tokio::time::timeout(secs(120), join_all(callers)).await.expect("a caller is asleep");
    assert!(finished.iter().all(Result::is_ok));
    assert_eq!((bulkhead.snapshot().in_flight, bulkhead.snapshot().queued), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn rejection_that_a_handler_passes_on_does_not_say_that_the_handler_never_ran() {
    let (outer, open) = (breaker_after(9), breaker_after(1));
    open.force_open();
    let script = Script::new([Step::OK]);

    let boxed = tower::layer::layer_fn(BoxCloneService::new);
    assert!(!call(&(&outer, &open), &script).await.unwrap_err().may_have_run());
    assert!(call(&(&outer, boxed, &open), &script).await.unwrap_err().may_have_run());

    let passed_on = outer.run(|| async { call(&open, &script).await }).await.unwrap_err();
    assert!(passed_on.is_rejection() && passed_on.may_have_run());
}

#[tokio::test]
async fn every_layer_runs_under_spawn_around_a_service_whose_error_is_boxed() {
    use tower_seawall::{BoxError, FallbackLayer, HedgeLayer, LoopGuardLayer, Policy};

    let inner = || service_fn(|()| async { Ok::<_, BoxError>(7) });
    macro_rules! spawned {
        ($layer:expr) => {{
            let mut stack = $layer.layer(inner());
            tokio::spawn(async move { stack.call(()).await }).await.unwrap().unwrap()
        }};
    }
    let fallback = FallbackLayer::builder(tower_seawall::OnError::new());
    let fallback = fallback.service("replica", inner()).value("none", |_| 0).build().unwrap();
    let answers = [
        spawned!(RetryLayer::on_error()),
        spawned!(CircuitBreakerLayer::on_error("crm")),
        spawned!(BulkheadLayer::new(1)),
        spawned!(TimeoutLayer::new(secs(1))),
        spawned!(HedgeLayer::on_error(secs(1))),
        spawned!(LoopGuardLayer::new()),
        spawned!(Policy::new("crm").on_error().unwrap()),
        spawned!(fallback).value,
    ];
    assert_eq!(answers, [7; 8]);
}

#[tokio::test(start_paused = true)]
async fn call_that_is_too_late_reserves_nothing_in_the_inner_service() {
    let inner = tower::limit::ConcurrencyLimit::new(Script::new([Step::OK]), 1);
    let mut late = breaker_after(9).layer(inner);
    let mut other = late.clone();
    let refused = tower_seawall::context::with_deadline(secs(0), async { late.call(()).await });
    assert!(refused.await.unwrap_err().is_rejection());
    assert_eq!(tokio::time::timeout(secs(1), other.call(())).await.unwrap().unwrap(), 1);
}

#[tokio::test]
async fn instance_that_failed_its_readiness_is_not_used_again() {
    /// It is broken for good, and its clones are not.
    struct Broken(bool);

    impl Clone for Broken {
        fn clone(&self) -> Self {
            Self(false)
        }
    }

    impl Service<()> for Broken {
        type Response = ();
        type Error = &'static str;
        type Future = std::future::Ready<Result<(), Self::Error>>;

        fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
            Poll::Ready(if self.0 { Err("closed") } else { Ok(()) })
        }

        fn call(&mut self, (): ()) -> Self::Future {
            std::future::ready(Ok(()))
        }
    }

    let mut service = RetryLayer::on_error().layer(Broken(true));
    assert_eq!([service.call(()).await.is_ok(), service.call(()).await.is_ok()], [false, true]);
}

#[tokio::test]
async fn report_of_an_errors_chain_says_each_cause_once() {
    let cause = || anyhow::anyhow!("disk full").context("cannot save");
    let error = breaker_after(9).run(|| async { Err::<(), _>(cause()) }).await.unwrap_err();
    assert_eq!(error.to_string(), "search failed: cannot save");
    assert_eq!(format!("{:#}", anyhow::Error::new(error)), "search failed: cannot save: disk full");
}

#[tokio::test(start_paused = true)]
async fn protocol_of_ones_own_cannot_have_a_rejection_retried_or_counted() {
    use tower_seawall::{Verdict, protocol::*};

    #[derive(Clone)]
    struct Eager;
    impl Protocol for Eager {}
    impl Inspect<()> for Eager {
        fn is_idempotent(&self, (): &()) -> bool {
            true
        }
    }
    impl Repeat<()> for Eager {
        type Spare = ();
        fn keep(&self, (): &mut ()) -> Option<()> {
            Some(())
        }
        fn repeat(&self, (): &mut (), _: u32) -> Option<()> {
            Some(())
        }
    }
    impl Classify<usize> for Eager {
        type Held<H: Hold> = usize;
        fn classify(&self, _: Result<&usize, &Error>) -> Verdict {
            Verdict::UNSENT
        }
        fn carry<H: Hold>(&self, response: usize, _: Option<H>) -> usize {
            response
        }
    }

    let retry = RetryLayer::builder(Eager).build().unwrap();
    let breaker = CircuitBreakerLayer::builder(Eager, "crm").build().unwrap();
    let (start, layers) = (Instant::now(), (retry, breaker, BulkheadLayer::new(1)));
    let _holder = call(&layers.2, &Script::new([Step::HANG]));
    assert_eq!(kind(call(&layers, &Script::new([Step::OK])).await), Some(ErrorKind::BulkheadFull));
    assert_eq!((start.elapsed(), layers.1.snapshot().failures), (secs(0), 0));
}

#[tokio::test]
async fn name_cannot_steer_a_terminal_or_forge_a_line() {
    let breaker = CircuitBreakerLayer::on_error("crm\u{1b}[2J\n\u{202e}é");
    breaker.force_open();
    let error = call(&breaker, &Script::new([Step::OK])).await.unwrap_err();
    assert_eq!(error.to_string(), r"crm\u{1b}[2J\n\u{202e}é is unavailable");
}
