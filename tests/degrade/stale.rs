//! The last good answer of any service.

use std::{
    hash::{Hash, Hasher},
    io::{self, ErrorKind::NotFound},
    time::Duration,
};

use testbed::{Script, Step, ms, secs};
use tokio::time::advance;
use tower::Layer;
use tower_seawall::{FallbackLayer, OnError, fallback::Stale};

use crate::call;

macro_rules! stack {
    ($protocol:expr, $stale:expr, $script:expr) => {
        FallbackLayer::builder($protocol)
            .stale("stale", $stale)
            .build()
            .unwrap()
            .layer($script.clone())
    };
}

#[tokio::test(start_paused = true)]
async fn the_latest_answer_is_served_only_on_failure_with_its_age_until_it_is_too_old() {
    let script = Script::new([Step::OK, Step::OK, Step::FAIL]);
    let stack = stack!(OnError::new(), Stale::public().max_age(secs(60)), script);
    call(&stack, "a").await.unwrap();
    assert!(call(&stack, "a").await.unwrap().degraded.is_none());

    advance(secs(60)).await;
    let stale = call(&stack, "a").await.unwrap();
    assert_eq!((stale.value, stale.degraded.unwrap().age()), (2, Some(secs(60))));
    assert_eq!(
        call(&stack, "b").await.unwrap_err().to_string(),
        "the service failed: call 4 failed"
    );

    advance(ms(1)).await;
    call(&stack, "a").await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn two_users_never_get_each_others_answers_even_if_their_hashes_collide() {
    #[derive(PartialEq, Eq)]
    struct User(&'static str);
    impl Hash for User {
        fn hash<H: Hasher>(&self, _: &mut H) {}
    }
    let script = Script::new([Step::OK, Step::OK, Step::OK, Step::FAIL]);
    let stale = Stale::per_caller(|user: &Option<&'static str>| user.map(User)).by(|_: &_| "inbox");
    let stack = stack!(OnError::new(), stale, script);
    for user in [Some("ada"), Some("bob"), None] {
        call(&stack, user).await.unwrap();
    }

    for (user, own) in
        [(Some("ada"), Some(1)), (Some("bob"), Some(2)), (Some("eve"), None), (None, None)]
    {
        assert_eq!(call(&stack, user).await.ok().map(|answer| answer.value), own);
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_has_gone_is_not_served_again() {
    let script = Script::new([Step::OK, Step::error(NotFound), Step::FAIL]);
    let protocol = OnError::new()
        .when(|error| error.downcast_ref::<io::Error>().is_none_or(|io| io.kind() != NotFound));
    let stack = stack!(protocol, Stale::public(), script);
    for is_ok in [true, false, false] {
        assert_eq!(call(&stack, ()).await.is_ok(), is_ok);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_is_not_answered_with_an_earlier_success() {
    let script = Script::new([Step::OK, Step::FAIL]);
    let stack = stack!(OnError::new().idempotent_if(|_: &()| false), Stale::public(), script);
    call(&stack, ()).await.unwrap();
    call(&stack, ()).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_write_outdates_the_answer_that_is_kept_and_the_read_that_is_under_way() {
    let script = Script::new([Step::OK, Step::OK.after(secs(1)), Step::OK, Step::FAIL]);
    let protocol = OnError::new().idempotent_if(|(verb, _): &(&str, &str)| *verb == "read");
    let stack =
        stack!(protocol, Stale::public().by(|(_, record): &(&str, &'static str)| *record), script);
    call(&stack, ("read", "a")).await.unwrap();
    tokio::try_join!(call(&stack, ("read", "a")), call(&stack, ("write", "a"))).unwrap();
    call(&stack, ("read", "a")).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn only_the_most_recent_entries_are_kept() {
    let script = Script::new([Step::OK]);
    let stack = stack!(OnError::new(), Stale::public().max_entries(10), script);
    for key in 0..1_000 {
        call(&stack, key).await.unwrap();
    }
    script.set([Step::FAIL]);
    for key in 0..1_000 {
        assert_eq!(call(&stack, key).await.is_ok(), key >= 990, "key {key}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_largest_settings_work_and_zero_is_refused_by_name() {
    let script = Script::new([Step::OK, Step::FAIL]);
    let largest = Stale::public().max_age(Duration::MAX).max_entries(usize::MAX);
    let stack = stack!(OnError::new(), largest.max_bytes(usize::MAX).max_body(usize::MAX), script);
    for _ in 0..2 {
        assert_eq!(call(&stack, ()).await.unwrap().value, 1);
    }

    for (stale, field) in [
        (Stale::public().max_age(Duration::ZERO), "stale.max_age"),
        (Stale::public().max_entries(0), "stale.max_entries"),
        (Stale::public().max_body(0), "stale.max_body"),
        (Stale::public().max_bytes(0), "stale.max_bytes"),
    ] {
        let built = FallbackLayer::builder(OnError::new()).stale("stale", stale).build();
        assert_eq!(built.unwrap_err().field(), field);
    }
}
