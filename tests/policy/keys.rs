use futures_util::FutureExt;
use testbed::{Script, Step, Waits, http::Upstream, secs};
use tower::{Layer, Service, ServiceExt};
use tower_seawall::{ErrorKind, Policy, breaker::Trip, policy::PolicySnapshot};

use crate::{call, itself, kind, over_http, request};

fn brittle() -> Policy {
    Policy::new("tools")
        .no_retry()
        .breaker(|breaker| breaker.trip(Trip::consecutive(1)).cooldown(secs(3600)))
        .bulkhead(|bulkhead| bulkhead.limit(1))
}

fn keys(snapshot: Vec<PolicySnapshot>) -> Vec<String> {
    snapshot[0].keys.iter().filter_map(|key| key.key.clone()).collect()
}

#[tokio::test]
async fn one_of_ten_hosts_trips_and_nine_keep_working() {
    let (client, layer) =
        (reqwest::Client::builder().no_proxy().build().unwrap(), brittle().http().unwrap());
    let mut hosts = Vec::new();
    for status in [503].into_iter().chain([200; 9]) {
        hosts.push(Upstream::statuses(&[status]).await);
    }
    for host in hosts.iter().cycle().take(50) {
        let _ =
            layer.layer(client.clone()).oneshot(client.get(host.url("/")).build().unwrap()).await;
    }
    assert_eq!(
        hosts.iter().map(Upstream::hits).collect::<Vec<_>>(),
        [1, 5, 5, 5, 5, 5, 5, 5, 5, 5]
    );
}

#[tokio::test]
async fn host_is_a_key_only_on_a_client_and_never_holds_credentials() {
    for (layer, expected) in [
        (brittle().http(), &["crm.test:81"][..]),
        (brittle().http_server(), &[]),
        (brittle().no_keys().http(), &[]),
    ] {
        let layer = layer.unwrap();
        layer
            .layer(over_http(&Script::new([Step::OK])))
            .oneshot(request("GET", "http://me:secret@crm.test:81/"))
            .await
            .unwrap();
        assert_eq!(keys(layer.snapshot()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn flood_of_keys_keeps_the_cap_and_resets_no_open_breaker_or_busy_bulkhead() {
    let (layer, healthy) = (brittle().on_error().unwrap().key_by(itself), Script::new([Step::OK]));
    call(&layer, &Script::new([Step::FAIL]), "open".to_owned()).await.unwrap_err();
    let _holder = call(&layer, &Script::new([Step::HANG]), "busy".to_owned());
    for key in 0..100_000 {
        call(&layer, &healthy, key.to_string()).await.unwrap();
    }
    assert_eq!(keys(layer.snapshot()).len(), 1000);
    assert_eq!(kind(call(&layer, &healthy, "open".to_owned()).await), Some(ErrorKind::CircuitOpen));
    assert_eq!(
        kind(call(&layer, &healthy, "busy".to_owned()).await),
        Some(ErrorKind::BulkheadFull)
    );
}

#[tokio::test(start_paused = true)]
async fn key_in_steady_use_outlasts_a_flood() {
    let policy =
        brittle().breaker(|breaker| breaker.trip(Trip::consecutive(100))).keys(10, secs(600));
    let (layer, failing) = (policy.on_error().unwrap().key_by(itself), Script::new([Step::FAIL]));
    for key in 0..200 {
        let _ = call(&layer, &failing, "steady".to_owned()).await;
        call(&layer, &Script::new([Step::OK]), key.to_string()).await.unwrap();
    }
    assert_eq!(failing.calls(), 100);
}

#[tokio::test(start_paused = true)]
async fn new_keys_share_one_state_when_no_key_can_be_forgotten() {
    let (layer, hang) = (
        brittle().keys(2, secs(600)).on_error().unwrap().key_by(itself),
        Script::new([Step::HANG]),
    );
    let _calls = ["a", "b", "c", "d"].map(|key| call(&layer, &hang, key.to_owned()));
    assert_eq!((hang.calls(), keys(layer.snapshot())), (3, vec!["a".to_owned(), "b".to_owned()]));
}

#[tokio::test(start_paused = true)]
async fn idle_keys_are_forgotten() {
    let (layer, healthy) = (brittle().on_error().unwrap().key_by(itself), Script::new([Step::OK]));
    for key in ["old", "older"] {
        call(&layer, &healthy, key.to_owned()).await.unwrap();
    }
    tokio::time::advance(secs(600)).await;
    call(&layer, &healthy, "new".to_owned()).await.unwrap();
    assert_eq!(keys(layer.snapshot()), ["new"]);
}

#[tokio::test(start_paused = true)]
async fn long_keys_are_stored_short_and_stay_apart() {
    let (layer, script) = (brittle().on_error().unwrap().key_by(itself), Script::new([Step::FAIL]));
    for end in ["a", "b", "a"] {
        call(&layer, &script, "é".repeat(100_000) + end).await.unwrap_err();
    }
    assert_eq!(script.calls(), 2);
    assert!(keys(layer.snapshot()).iter().all(|key| key.len() <= 150));
}

#[tokio::test]
async fn million_distinct_keys_leave_memory_flat_at_the_cap() {
    let mut service = Policy::new("tools").on_error().unwrap().key_by(itself).layer(Waits);
    let mut flood = |keys: std::ops::Range<u32>| {
        allocation_counter::measure(|| {
            keys.for_each(|key| drop(service.call(key.to_string()).now_or_never()))
        })
    };
    let at_the_cap = flood(0..1000).bytes_current;
    let growth = flood(1000..1_000_000).bytes_max as i64;
    println!("{at_the_cap} bytes at the cap, and at most {growth} more");
    assert!(growth < at_the_cap / 4, "{at_the_cap} bytes at the cap grew by {growth}");
}

#[tokio::test]
async fn host_has_one_key_however_it_is_spelled() {
    let (layer, script) = (brittle().http().unwrap(), Script::new([Step::OK]));
    for url in [
        "http://crm.test",
        "http://CRM.Test:80",
        "https://crm.test.:443",
        "http://crm.test:443",
        "http://[::1]",
        "http://[0:0::0001]:80",
    ] {
        layer.layer(over_http(&script)).oneshot(request("GET", url)).await.unwrap();
    }
    assert_eq!(keys(layer.snapshot()), ["[::1]", "crm.test", "crm.test:443"]);
}
