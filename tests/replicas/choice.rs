//! Which replica a call's first attempt goes to.

use http::Method;
use testbed::{ms, secs};
use tower_seawall::{BalanceLayer, ErrorKind, Replicas};

use crate::fleet::{HEALTHY, HUNG, Mood, list, with_both_stacks};

with_both_stacks! {
    async fn healthy_replicas_share_the_calls_evenly(stack) {
        let (fleet, client) = stack.start(list("a b c d"));
        fleet.set("a", Mood::Takes(ms(13)));
        assert_eq!(client.gets(secs(4)).await, 0);
        let hits = fleet.take_hits();
        assert!(["a", "b", "c", "d"].iter().all(|it| (0.19..0.31).contains(&hits.share(it))));
        assert!((client.snapshot)().iter().all(|replica| replica.in_flight == 0));
    }

    async fn bad_replica_is_avoided_and_then_gets_its_share_back(stack) {
        let fast_and_no_failure = Mood::Answers(501);
        for mood in [Mood::Answers(503), fast_and_no_failure, HUNG, Mood::Takes(ms(100))] {
            let (fleet, client) = stack.start(list("a b c"));
            fleet.set("a", mood);
            client.load(Method::POST, secs(5)).await;
            assert!((1..20).contains(&fleet.take_hits().of("a")));

            fleet.set("a", HEALTHY);
            client.gets(secs(8)).await;
            fleet.take_hits();
            client.gets(secs(2)).await;
            assert!(fleet.take_hits().share("a") > 0.25);
        }
    }

    async fn two_failures_do_not_put_a_replica_down_and_three_do(stack) {
        let (fleet, client) = stack.start(list("a"));
        fleet.set("a", Mood::Answers(503));
        for is_down in [false, false, true] {
            client.call(Method::POST).await.unwrap();
            assert_eq!((client.snapshot)()[0].down, is_down);
        }
    }

    async fn none_is_left_out_when_all_fail_alike(stack) {
        let (fleet, client) = stack.start(list("a b c"));
        fleet.set("a b c", Mood::FailsEvery(20));
        client.gets(secs(5)).await;
        fleet.take_hits();
        assert_eq!(client.gets(secs(3)).await, 0);
        let hits = fleet.take_hits();
        assert!(["a", "b", "c"].iter().all(|host| hits.share(host) > 0.2));
    }

    async fn last_good_replica_is_found_among_many(stack) {
        let hosts = (0..40).map(|host| format!("r{host}")).collect::<Vec<_>>().join(" ");
        let (fleet, client) = stack.start(list(&format!("{hosts} good")));
        fleet.set(&hosts, Mood::Answers(503));
        fleet.set("good", Mood::Takes(ms(1)));
        client.load(Method::POST, ms(500)).await;
        assert_eq!(client.load(Method::POST, ms(500)).await, 0);
    }

    async fn open_breaker_drains_its_replica_and_costs_no_attempt(stack) {
        let (fleet, client) = stack.start(list("a b c"));
        client.breaker(0).force_open();
        client.breaker(2).force_open();
        assert_eq!(client.load(Method::POST, ms(250)).await, 0);
        assert_eq!(fleet.take_hits().0, ["b"; 50]);
    }

    async fn with_no_replica_usable_a_call_is_rejected_with_its_wait(stack) {
        let (fleet, client) = stack.start(list("a b"));
        fleet.set("a b", Mood::Answers(503));
        client.load(Method::POST, secs(5)).await;
        fleet.take_hits();
        let mut rejection = None;
        while rejection.is_none() {
            rejection = client.call(Method::POST).await.err();
        }
        let rejection = rejection.unwrap();
        assert_eq!((rejection.kind(), rejection.name()), (ErrorKind::CircuitOpen, Some("stock")));
        assert!(rejection.retry_after().is_some() && !rejection.may_have_run());
        assert!(fleet.take_hits().0.len() <= 2, "only probes are sent");
    }

    async fn dropped_call_is_no_longer_in_flight_and_no_failure(stack) {
        let (fleet, client) = stack.start(list("a"));
        fleet.set("a", HUNG);
        let mut call = Box::pin(client.get());
        assert!(futures_util::poll!(&mut call).is_pending());
        assert_eq!((client.snapshot)()[0].in_flight, 1);
        drop(call);
        assert_eq!((client.snapshot)().iter().map(|it| (it.in_flight, it.failures)).next(), Some((0, 0)));
    }
}

#[test]
fn empty_list_or_bad_url_is_an_error_when_the_layer_is_built() {
    let error = |replicas| BalanceLayer::http("stock", replicas).unwrap_err().to_string();
    assert!(error(Replicas::list([""; 0])).starts_with("replicas is []; give at least one URL"));
    for url in [
        "",
        "10.0.0.1:80",
        "http://",
        "http://:80",
        "htp://a",
        "http://a/v1",
        "http://a?b",
        "http://a#b",
        "http://a:0",
        "http://a:70000",
        "http://a:",
        "http://a b",
        "http://a\n.b",
    ] {
        let expected = format!("replicas is {url:?}; give a scheme, host and port");
        assert!(error(Replicas::list([url])).starts_with(&expected), "{url}");
        assert!(error(list("a").backup(Replicas::list([url]))).starts_with(&expected));
    }
    assert!(!error(Replicas::list(["http://me:secret@a"])).contains("secret"));
    assert!(error(Replicas::dns("a/b")).starts_with("replicas.dns is"));
    assert!(error(Replicas::dns("a").refresh(ms(5))).starts_with("replicas.refresh is 5ms"));
}

#[test]
fn spellings_of_one_url_are_one_replica() {
    let urls = ["http://a:81", " HTTP://A:81/ ", "http://[::1]:81"];
    let snapshot = BalanceLayer::http("stock", Replicas::list(urls)).unwrap().snapshot();
    assert!(snapshot.iter().map(|it| &*it.name).eq(["http://[::1]:81", "http://a:81"]));
}
