//! Errors as results for a model.

use std::time::Duration;

use serde_json::json;
use testbed::{Script, Step, ms, secs};
use tower::{Layer, Service, ServiceExt};
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, Error, ErrorKind, LoopGuardLayer, OnError, RetryLayer,
    TimeoutLayer, ToolUnavailable, breaker::Trip, context,
};

use crate::call;

#[tokio::test(start_paused = true)]
async fn an_open_breaker_says_how_long_to_wait_and_a_tools_own_error_is_left_alone() {
    let breaker = CircuitBreakerLayer::builder(OnError::new(), "internal-name");
    let breaker = breaker.trip(Trip::consecutive(1)).cooldown(secs(30)).build().unwrap();
    let stack = breaker.layer(Script::new([Step::FAIL]));
    assert_eq!(ToolUnavailable::of("search", &call(&stack, ()).await.unwrap_err()), None);

    let result = ToolUnavailable::of("search", &call(&stack, ()).await.unwrap_err()).unwrap();
    let expected = json!({
        "tool": "search",
        "reason": "circuit_open",
        "retry_after_ms": 30_000,
        "retryable": true,
        "may_have_run": false,
        "message": "search is unavailable for about 30 s",
    });
    assert_eq!(serde_json::to_value(&result).unwrap(), expected);
    assert_eq!(serde_json::from_value::<ToolUnavailable>(expected).unwrap(), result);
}

#[tokio::test(start_paused = true)]
async fn each_result_says_whether_another_try_can_help_and_whether_the_tool_may_have_run() {
    fn check<T>(outcome: Result<T, Error>, expected: (ErrorKind, bool, bool)) -> String {
        let result = ToolUnavailable::of("search", &outcome.err().unwrap()).unwrap();
        assert_eq!((result.reason, result.retryable, result.may_have_run), expected);
        assert_eq!(serde_json::to_value(result.reason).unwrap(), result.reason.as_str());
        result.to_string()
    }
    let mut bulkhead = BulkheadLayer::new(1).layer(Script::new([Step::HANG]));
    let _holder = bulkhead.call(());
    check(call(&bulkhead, ()).await, (ErrorKind::BulkheadFull, true, false));

    let timeout = TimeoutLayer::new(ms(5)).layer(Script::new([Step::HANG]));
    check(call(&timeout, ()).await, (ErrorKind::Timeout, true, true));
    let late = context::with_deadline(Duration::ZERO, call(&timeout, ())).await;
    check(late, (ErrorKind::Timeout, false, false));

    let retry = RetryLayer::on_error().layer(Script::new([Step::FAIL]));
    assert_eq!(check(call(&retry, ()).await, (ErrorKind::Inner, true, true)), "search failed");

    let guard =
        LoopGuardLayer::new().layer(ServiceExt::<()>::map_err(Script::new([Step::FAIL]), |_| "no"));
    for _ in 0..3 {
        call(&guard, ()).await.unwrap_err();
    }
    check(call(&guard, ()).await, (ErrorKind::LoopDetected, false, false));
}
