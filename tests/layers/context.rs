use std::io;

use testbed::{Script, Step, ms, secs};
use tokio::time::Instant;
use tower_seawall::{
    ErrorKind, Protect, RetryLayer, TimeoutLayer,
    context::{self, CallContext},
};

use crate::{breaker_after, call, exact_retry, feed, kind};

fn retry() -> RetryLayer {
    exact_retry(3, ms(10)).build().unwrap()
}

/// What a handler does when it hides the error of its own call.
fn own_failure<T, E>(outcome: Result<T, E>) -> io::Result<T> {
    outcome.map_err(|_| io::Error::other("the handler's own failure"))
}

#[tokio::test(start_paused = true)]
async fn retries_nested_in_one_stack_do_not_multiply() {
    assert_eq!(
        feed(&(retry(), retry(), TimeoutLayer::new(secs(9)), retry()), 1, Step::FAIL).await,
        3
    );
}

#[tokio::test(start_paused = true)]
async fn retries_nested_across_a_handler_do_not_multiply_and_a_later_call_still_retries() {
    let script = Script::new([Step::FAIL]);
    retry().run(|| async { own_failure(call(&retry(), &script).await) }).await.unwrap_err();
    assert_eq!(script.calls(), 3);
    assert_eq!(feed(&retry(), 1, Step::FAIL).await, 3);
}

#[tokio::test(start_paused = true)]
async fn inner_layer_with_one_attempt_leaves_the_retries_to_the_outer() {
    assert_eq!(feed(&(retry(), exact_retry(1, ms(1)).build().unwrap()), 1, Step::FAIL).await, 3);
}

#[tokio::test(start_paused = true)]
async fn rejection_stops_the_outer_retry_only_if_the_handler_returns_it() {
    let (breaker, script) = (breaker_after(1), Script::new([Step::OK]));
    breaker.force_open();
    retry().run(|| async { own_failure(call(&breaker, &script).await) }).await.unwrap_err();
    assert_eq!(breaker.snapshot().rejections, 3);
    retry().run(|| call(&breaker, &script)).await.unwrap_err();
    assert_eq!(breaker.snapshot().rejections, 3 + 1);
}

#[tokio::test(start_paused = true)]
async fn call_that_gives_up_does_not_stop_one_joined_with_it() {
    let (dead, flaky) =
        (Script::new([Step::FAIL]), Script::new([Step::FAIL.after(secs(1)), Step::OK]));
    let handler = || async { tokio::join!(call(&retry(), &dead), call(&retry(), &flaky)).1 };
    assert_eq!(retry().run(handler).await.unwrap(), 2);
    assert_eq!(dead.calls(), 3);
}

#[tokio::test(start_paused = true)]
async fn giving_up_crosses_a_spawn_only_if_the_context_is_carried() {
    for (carried, hits) in [(true, 3), (false, 9)] {
        let script = Script::new([Step::FAIL]);
        let handler = || async {
            let context = if carried { CallContext::current() } else { CallContext::default() };
            own_failure(tokio::spawn(context.scope(call(&retry(), &script))).await.unwrap())
        };
        retry().run(handler).await.unwrap_err();
        assert_eq!(script.calls(), hits);
    }
}

#[tokio::test(start_paused = true)]
async fn deadline_is_seen_only_by_its_own_future() {
    let look = || async {
        tokio::task::yield_now().await;
        context::deadline()
    };
    let start = Instant::now();
    let seen = tokio::join!(
        context::with_deadline(secs(1), look()),
        look(),
        context::with_deadline(secs(2), context::with_deadline(secs(9), look())),
        context::with_deadline(secs(3), context::detached(look())),
    );
    assert_eq!(seen, (Some(start + secs(1)), None, Some(start + secs(2)), None));
}

#[tokio::test(start_paused = true)]
async fn whole_call_deadline_ends_calls_and_starts_no_more() {
    let (start, script) = (Instant::now(), Script::new([Step::HANG]));
    let work = async {
        assert_eq!(
            kind(call(&TimeoutLayer::new(secs(9)), &script).await),
            Some(ErrorKind::Timeout)
        );
        assert!(call(&breaker_after(1), &script).await.unwrap_err().is_rejection());
    };
    context::with_deadline(secs(1), work).await;
    assert_eq!((start.elapsed(), script.calls()), (secs(1), 1));
}

#[tokio::test(start_paused = true)]
async fn panic_leaves_no_context_behind() {
    let work = context::with_deadline(secs(1), call(&retry(), &Script::new([Step::PANIC])));
    assert!(tokio::spawn(work).await.unwrap_err().is_panic());
    assert_eq!(context::deadline(), None);
}
