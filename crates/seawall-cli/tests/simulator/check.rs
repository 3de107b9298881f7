use std::time::Duration;

use seawall_cli::{Metric, Strategy};
use tower_seawall::Policies;

use crate::{Ran, assert_has, figure, seawall};

fn check(arguments: &str, defaults: &str) -> Ran {
    seawall(arguments, &[("policy.toml", &format!("[defaults]\n{defaults}"))])
}

#[test]
fn each_policy_is_explained_with_its_routes_time_load_and_trip() {
    let file = r#"
        [policies.crm]
        timeout = { attempt = "500ms", total = "10s" }
        retry = { max_attempts = 4, backoff.base = "300ms" }
        breaker = { trip.consecutive = 3, cooldown = "30s" }
        bulkhead = { limit = 8, queue = 16, max_wait = "50ms" }
        [[routes]]
        path = "/crm/{id}"
        methods = "GET"
        policy = "crm""#;
    let ran = check("check policy.toml --strict", file);
    assert_eq!(ran.code, 0);
    for words in [
        "It takes GET /crm/{id}.",
        "at most 4.3s for a response's head, or 10s if",
        "multiply the load by 4.",
        "after 3 failed attempts in a row. It stays open for 30s.",
        "Up to 8 calls may be in flight. 16 more may wait, for up to 50ms.",
    ] {
        assert_has(&ran.words, words);
    }
}

#[test]
fn wait_for_a_restart_is_explained_only_where_calls_may_wait() {
    let words = |settings| check("check policy.toml", settings).words;
    let by_default = words("timeout.attempt = '1s'");
    assert_has(&by_default, "at most 5.3s for a response's head");
    assert_has(&by_default, "Those that the breaker refuses wait too");
    assert_has(&words("breaker.cooldown = '1s'"), "None waits for the breaker.");
    for settings in ["retry = false", "breaker.cooldown = '1s'\nretry.backoff.jitter = 'equal'"] {
        assert!(!words(settings).contains("come back"), "{settings}");
    }
}

#[test]
fn adaptive_limit_hedge_and_rate_limit_are_explained() {
    let file = r#"
        bulkhead = { limit = 20, adaptive = { min = 1, max = 1000 } }
        hedge = { percentile = 0.98 }
        rate_limit = { rate = 100, per = "1s", burst = 10, max_wait = "50ms" }"#;
    let ran = check("check policy.toml", file);
    for words in [
        "starts at 20, and follows latency and overload between 1 and 1000",
        "slower than 98% of recent ones",
        "Retries and hedges can multiply the load by 6.",
        "100 tokens every 1s, and save up 10 for a burst",
        "waits for up to 50ms",
    ] {
        assert_has(&ran.words, words);
    }
}

#[test]
fn each_risky_setting_gets_its_one_warning() {
    for (setting, warning) in [
        ("breaker.trip.consecutive = 1", "threshold of 1"),
        ("breaker.trip = { rate = 0.5, calls = 100, minimum = 2 }", "threshold of 1"),
        ("retry.backoff.jitter = 'none'", "no jitter"),
        ("retry.budget = false", "no budget"),
        ("timeout = false", "no timeout"),
    ] {
        let ran = check("check policy.toml", setting);
        assert_has(&ran.words, warning);
        assert_has(&ran.words, "with 1 warning.");
        assert_eq!((ran.code, check("check policy.toml --strict", setting).code), (0, 1));
    }
}

#[test]
fn invalid_file_exits_with_2_and_names_the_line() {
    let ran = check("check policy.toml", "timeout.attempt = 5");
    assert_eq!(ran.code, 2);
    assert_has(&ran.stderr, "policy.toml, line 2, defaults.timeout.attempt");
}

#[test]
fn longest_call_is_what_the_real_layers_take() {
    let policy = "{ timeout.attempt = '200ms', retry.backoff = { base = '50ms', jitter = 'none' }, \
                  breaker.cooldown = '1s' }";
    let policies: Policies = format!("defaults = {policy}").parse().unwrap();
    assert_eq!(policies.explain().unwrap()[0].longest_call, Some(Duration::from_millis(750)));

    // The first two attempts hang, and the third answers with a millisecond to spare.
    let scenario = format!(
        "duration = '1s'\nclients.rate = 1\ndependency.latency = '199ms'\npolicy = {policy}
        faults = [{{ kind = 'hang', until = '500ms' }}]"
    );
    assert_eq!(figure(&scenario, Strategy::Policy, Metric::P50), 0.749);
}

#[test]
fn endless_retries_are_explained_without_overflow() {
    let file = "timeout.total = false\nretry.max_attempts = 4294967295\nhedge.after = '1s'";
    assert_has(&check("check policy.toml", file).words, "multiply the load by 8589934590.");
}
