//! Where and when a call's later attempts go.

use std::collections::HashSet;

use http::{Method, Request};
use testbed::{ms, secs};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt};
use tower_seawall::{BalanceLayer, HedgeLayer, RetryLayer, balance::Connect, rate_limit::Rate};

use crate::fleet::{Client, Fleet, HEALTHY, HUNG, Mood, list, policy, with_both_stacks};

with_both_stacks! {
    async fn each_retry_goes_at_once_to_a_replica_that_the_call_has_not_tried(stack) {
        let (fleet, client) = stack.start(list("a b c"));
        fleet.set("a b c", Mood::Answers(503));
        let start = Instant::now();
        assert_eq!(client.get().await.unwrap(), 503);
        assert_eq!((fleet.take_hits().0.iter().collect::<HashSet<_>>().len(), start.elapsed()), (3, ms(0)));
    }

    async fn retry_on_the_same_replica_keeps_its_wait(stack) {
        let (fleet, client) = stack.start(list("a"));
        fleet.set("a", Mood::Asks(2));
        let start = Instant::now();
        assert_eq!(client.get().await.unwrap(), 429);
        assert!(start.elapsed() >= secs(4) && fleet.take_hits().of("a") == 3);
    }

    async fn retry_after_rests_one_replica_and_holds_back_no_other(stack) {
        // The second is longer than a retry would ever wait.
        for wait in [8, 3600] {
            let (fleet, client) = stack.start(list("a b"));
            fleet.set("a", Mood::Asks(wait));
            let start = Instant::now();
            assert_eq!(client.gets(secs(7)).await, 0);
            assert!(start.elapsed() < ms(7020) && fleet.take_hits().of("a") == 1);
        }
    }

    async fn write_that_reached_a_replica_goes_to_no_other(stack) {
        for mood in [Mood::Answers(503), Mood::Asks(1), HUNG] {
            let (fleet, client) = stack.start(list("a b c"));
            fleet.set("a b c", mood);
            assert!(!client.call(Method::POST).await.is_ok_and(|status| status == 200));
            assert_eq!(fleet.take_hits().0.len(), 1);
        }
    }

    async fn write_moves_on_from_a_replica_whose_client_cannot_be_made(stack) {
        let fleet = Fleet::default();
        let backends = fleet.clone();
        let client = stack.around(list("a b"), Connect::new(move |replica| match replica.host() {
            "a" => Err("no such certificate".into()),
            host => Ok(backends.backend(host)),
        }));
        assert_eq!(client.load(Method::POST, ms(250)).await, 0);
        assert_eq!((fleet.take_hits().of("b"), (client.snapshot)()[0].failures), (50, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn hedge_goes_to_another_replica_and_the_slow_one_is_learnt() {
    let fleet = Fleet::default();
    let client = Client::of(&policy(list("a b")).hedge(ms(50)).http().unwrap(), fleet.connect());
    fleet.set("a", HUNG);
    assert_eq!(client.gets(secs(1)).await, 0);
    let hits = fleet.take_hits();
    assert!(hits.of("b") == 200 && hits.of("a") < 8, "{hits:?}");
    assert_eq!((client.snapshot)()[0].failures, 0);
}

#[tokio::test(start_paused = true)]
async fn rate_limit_pauses_only_once_every_replica_has_asked_for_it() {
    let fleet = Fleet::default();
    let limited = policy(list("a b")).rate_limit(Rate::new(1000, secs(1)).pause_on_hint(secs(60)));
    let client = Client::of(&limited.no_retry().http().unwrap(), fleet.connect());
    fleet.set("a", Mood::Asks(30));
    assert_eq!(client.gets(secs(1)).await, 1);
    fleet.set("b", Mood::Asks(30));
    assert_eq!(client.get().await.unwrap(), 429);
    assert!(client.get().await.unwrap_err().is_rejection());
}

#[tokio::test(start_paused = true)]
async fn retry_around_a_hedge_layer_knows_what_it_has_tried() {
    let fleet = Fleet::default();
    fleet.set("a b c", Mood::Answers(503));
    let balance = BalanceLayer::http("stock", list("a b c")).unwrap();
    let stack = (RetryLayer::http(), HedgeLayer::http(ms(50)), balance).layer(fleet.connect());
    let start = Instant::now();
    assert_eq!(stack.oneshot(Request::new(())).await.unwrap().status(), 503);
    assert_eq!(
        (fleet.take_hits().0.iter().collect::<HashSet<_>>().len(), start.elapsed()),
        (3, ms(0))
    );
}

#[tokio::test(start_paused = true)]
async fn retry_inside_the_balancer_stays_with_its_replica() {
    let fleet = Fleet::default();
    fleet.set("a b", Mood::Answers(503));
    let stack = (BalanceLayer::http("stock", list("a b")).unwrap(), RetryLayer::http());
    assert_eq!(stack.layer(fleet.connect()).oneshot(Request::new(())).await.unwrap().status(), 503);
    let hits = fleet.take_hits();
    assert_eq!(hits.of(&hits.0[0]), 3);
}

#[tokio::test(start_paused = true)]
async fn restart_of_every_replica_at_once_is_waited_out() {
    let fleet = Fleet::default();
    let client = Client::of(&policy(list("a b c")).http().unwrap(), fleet.connect());
    let restart = async {
        sleep(secs(1)).await;
        fleet.set("a b c", Mood::Answers(503));
        sleep(secs(1)).await;
        fleet.set("a b c", HEALTHY);
    };
    // While earlier calls are still being answered, 10 ms at most, nothing shows that it is an outage.
    let (lost, ()) = tokio::join!(client.gets(secs(4)), restart);
    assert!(lost <= 3, "{lost}");
}
