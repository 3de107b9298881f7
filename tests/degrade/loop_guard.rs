//! The loop guard.

use std::{
    io::{
        self,
        ErrorKind::{NotFound, PermissionDenied},
    },
    sync::Arc,
    time::Duration,
};

use axum::response::IntoResponse;
use futures_util::future::join_all;
use serde_json::json;
use testbed::{Logs, Script, Step, ms, secs};
use tokio::time::advance;
use tower::{Layer, Service, ServiceExt, service_fn, util::MapErr};
use tower_seawall::{CircuitBreakerLayer, Error, ErrorKind, LoopGuardLayer};

use crate::call;

const MISSING: Step = Step::error(NotFound);

/// Follows `steps`, without the call's number in the text of an error.
fn tool(steps: impl IntoIterator<Item = Step>) -> MapErr<Script, fn(io::Error) -> io::Error> {
    MapErr::new(Script::new(steps), |error| error.kind().into())
}

/// Makes the calls in turn, and says which were refused.
async fn refusals<S: Service<Req, Error = Error> + Clone, Req>(
    service: &S,
    requests: impl IntoIterator<Item = Req>,
) -> Vec<usize> {
    let mut refused = Vec::new();
    for (place, request) in (1..).zip(requests) {
        if call(service, request).await.is_err_and(|error| error.kind() == ErrorKind::LoopDetected)
        {
            refused.push(place);
        }
    }
    refused
}

#[tokio::test(start_paused = true)]
async fn the_fourth_try_is_refused_with_a_message_that_holds_no_arguments() {
    let logs = Logs::capture(tracing::Level::TRACE);
    let guard = LoopGuardLayer::builder().name("crm").cooldown(secs(30)).build().unwrap();
    let stack = guard.layer(service_fn(|key| async move { Err::<(), _>(format!("no {key}")) }));
    assert_eq!(refusals(&stack, ["secret"; 3]).await, [0; 0]);

    let refusal = tokio::spawn(stack.oneshot("secret")).await.unwrap().unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "crm gave the same error 3 times for the same arguments, so that call is refused for about 30 s"
    );
    assert!(refusal.is_rejection() && refusal.gave_up());
    assert!(logs.text().contains("loop_detected"));
    assert!(!format!("{} {refusal:?}", logs.text()).contains("secret"));

    let response = refusal.into_response();
    assert_eq!(
        (response.status().as_u16(), response.headers()["retry-after"].as_bytes()),
        (429, &b"30"[..])
    );
}

#[tokio::test(start_paused = true)]
async fn only_the_repeated_call_is_refused_even_between_others() {
    let stack = LoopGuardLayer::new().layer(tool([MISSING]));
    assert_eq!(refusals(&stack, [0, 1, 0, 2, 0, 3, 0, 4]).await, [7]);
}

#[tokio::test(start_paused = true)]
async fn a_success_or_another_error_is_progress() {
    for progress in [Step::OK, Step::error(PermissionDenied)] {
        let stack = LoopGuardLayer::new().layer(tool([MISSING, MISSING, progress, MISSING]));
        assert_eq!(refusals(&stack, [(); 7]).await, [7]);
    }
}

#[tokio::test(start_paused = true)]
async fn after_the_cooldown_one_call_goes_and_decides() {
    let stack = LoopGuardLayer::new().layer(tool([MISSING, MISSING, MISSING, MISSING, Step::OK]));
    assert_eq!(refusals(&stack, [(); 4]).await, [4]);
    advance(secs(59)).await;
    assert_eq!(call(&stack, ()).await.unwrap_err().retry_after(), Some(secs(1)));
    advance(secs(1)).await;
    assert_eq!(refusals(&stack, [(); 2]).await, [2]);
    advance(secs(60)).await;
    assert_eq!(call(&stack, ()).await.unwrap(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_late_failure_does_not_prolong_the_cooldown() {
    let stack = LoopGuardLayer::new().layer(tool([MISSING.after(secs(10)), MISSING.after(ms(1))]));
    join_all([(); 4].map(|()| call(&stack, ()))).await;
    assert_eq!(call(&stack, ()).await.unwrap_err().retry_after(), Some(secs(50) + ms(1)));
}

#[tokio::test(start_paused = true)]
async fn rejections_neither_count_nor_clear() {
    let breaker = CircuitBreakerLayer::on_error("crm");
    let stack = LoopGuardLayer::new().layer(breaker.layer(tool([MISSING])));
    refusals(&stack, [(); 2]).await;
    breaker.force_open();
    assert_eq!(refusals(&stack, [(); 5]).await, [0; 0]);
    breaker.reset();
    assert_eq!(refusals(&stack, [(); 2]).await, [2]);
    assert_eq!(call(&stack, ()).await.unwrap_err().name(), Some("crm"));
}

#[tokio::test(start_paused = true)]
async fn json_that_differs_only_in_key_order_is_the_same_call() {
    let stack = LoopGuardLayer::new().layer(tool([MISSING]));
    let texts = [
        r#"{"a":1,"b":{"c":[1,2],"d":null}}"#,
        r#"{"b":{"d":null,"c":[1,2]},"a":1}"#,
        r#" { "b": {"c": [1, 2], "d": null}, "a": 1 }"#,
        r#"{"a":1,"b":{"c":[2,1],"d":null}}"#,
        r#"{"a":1,"b":{"d":null,"c":[1,2]}}"#,
    ];
    assert_eq!(refusals(&stack, texts.map(|text| ("search", text))).await, [5]);
    let values = [json!({"a": 1, "b": 2}), json!({"b": 2, "a": 1})];
    assert_eq!(refusals(&stack, values.iter().cycle().take(4)).await, [4]);
}

#[tokio::test(start_paused = true)]
async fn numbers_too_long_for_a_float_and_broken_json_stay_distinct() {
    let stack = LoopGuardLayer::new().layer(tool([MISSING]));
    let long = (0..5).map(|last| format!(r#"{{"id":1000000000000000000000000{last}}}"#));
    let broken = (0..5).map(|last| format!(r#"{{"id":{last}"#));
    assert_eq!(refusals(&stack, long.chain(broken)).await, [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn each_run_or_conversation_can_have_its_own_count() {
    let guard = LoopGuardLayer::builder().by(|&(chat, _id): &(char, u32)| chat).build().unwrap();
    let stack = guard.layer(tool([MISSING]));
    assert_eq!(refusals(&stack, "aaabab".chars().zip(0..)).await, [5]);
    assert_eq!(refusals(&guard.layer(tool([MISSING])), [('a', 9)]).await, [1]);
    assert_eq!(refusals(&guard.fresh().layer(tool([MISSING])), [('a', 9); 4]).await, [4]);
}

#[tokio::test(start_paused = true)]
async fn an_error_inside_a_response_can_count() {
    let guard =
        LoopGuardLayer::builder().errors_in(|status: &u16| (*status >= 400).then_some(*status));
    let stack =
        guard.build().unwrap().layer(service_fn(|status| async move { Ok::<u16, Error>(status) }));
    assert_eq!(refusals(&stack, [200, 404].repeat(4)).await, [8]);
}

#[tokio::test(start_paused = true)]
async fn arguments_are_not_kept() {
    let (stack, arguments) = (LoopGuardLayer::new().layer(tool([MISSING])), Arc::new("secret"));
    assert_eq!(refusals(&stack, vec![arguments.clone(); 4]).await, [4]);
    assert_eq!(Arc::strong_count(&arguments), 1);
}

#[tokio::test(start_paused = true)]
async fn extreme_settings_work_and_senseless_ones_are_refused_by_name() {
    let guard = LoopGuardLayer::builder;
    for capacity in [1, usize::MAX] {
        let extreme = guard().repeats(2).cooldown(Duration::MAX).capacity(capacity);
        let stack = extreme.build().unwrap().layer(tool([MISSING]));
        assert_eq!(refusals(&stack, [0, 1, 1, 1]).await, [4]);
    }
    for (builder, field) in [
        (guard().repeats(1), "loop_guard.repeats"),
        (guard().cooldown(Duration::ZERO), "loop_guard.cooldown"),
        (guard().capacity(0), "loop_guard.capacity"),
    ] {
        assert_eq!(builder.build().unwrap_err().field(), field);
    }
}
