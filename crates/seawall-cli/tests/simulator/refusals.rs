use seawall_cli::Scenario;

use crate::{assert_has, seawall};

const VALID: &str = "duration = '10s'\nclients.rate = 100\ndependency.latency = '10ms'\n";

fn refusal(text: &str) -> String {
    Scenario::parse("mine.toml", text).unwrap_err().to_string()
}

#[test]
fn mistake_is_refused_with_its_file_line_and_cause() {
    for (line, cause) in [
        ("durations = '1s'", "unknown field `durations`"),
        ("about = ", "string values must be quoted"),
        ("about = \"\\u001b[2J\"", "control character"),
        ("dependency.depth = 11", "a whole number from 1 to 10"),
        ("dependency.capacity = { workers = 1, concurrent = 2 }", "give workers alone"),
        ("faults = [{ kind = 'explode' }]", "unknown variant `explode`"),
        ("faults = [{ kind = 'error', from = 2 }]", "a time with its unit"),
        ("faults = [{ kind = 'error', from = '5M' }]", "to 24h"),
        ("faults = [{ kind = 'error', from = '1500us' }]", "whole milliseconds"),
        ("faults = [{ kind = 'error', share = 20 }]", "20 will not do"),
        ("faults = [{ kind = 'error', share = nan }]", "NaN will not do"),
        ("faults = [{ kind = 'error', from = '2s', until = '1s' }]", "ends before it starts"),
        ("faults = [{ kind = 'error', from = '1m' }]", "starts after"),
        ("faults = [{ kind = 'slow' }]", "takes by"),
        ("faults = [{ kind = 'capacity', factor = 0.5 }]", "needs a dependency.capacity"),
        ("faults = [{ kind = 'slow', by = '1s', median = '1s' }]", "or else median"),
        ("faults = [{ kind = 'error', status = 200 }]", "from 400 to 599"),
        ("faults = [{ kind = 'error', status = 503 }]", "needs a [requests] table"),
        ("faults = [{ kind = 'hang', status = 503 }]", "only an error takes"),
        ("faults = [{ kind = 'hang', only = 'hot_route' }]", "needs requests.hot_route"),
        ("faults = [{ kind = 'stall', only = 'writes' }]", "strikes every request"),
        ("faults = [{ kind = 'hang', lasts = '2s', every = '1s' }]", "a longer every"),
        ("faults = [{ kind = 'hang', lasts = '1ms', every = '2ms' }]", "counting each repeat"),
        ("requests.writes = 30", "a fraction from 0 to 1"),
        ("requests.hot_route = 0.5", "needs other routes"),
        ("cases = [{ seed = 2 }]", "give it at the top"),
        ("policy.retry.max_attempts = 0", "retry.max_attempts is 0"),
        ("policy.retry.tries = 2", "unknown field `tries`"),
        ("expect.policy.back = { at_most = 5 }", "this figure is a time"),
        ("expect.policy.lost = { at_most = '5s' }", "give a plain number"),
        ("expect.policy.lost_share = { at_most = 5 }", "give a fraction"),
        ("expect.policy.lost = {}", "give at_least"),
        ("expect.policy.losses = { at_most = 5 }", "unknown variant `losses`"),
        ("cases = [{ cases = [{}] }]", "cases of its own"),
    ] {
        let refusal = refusal(&format!("{VALID}{line}"));
        assert_has(&refusal, "mine.toml, line 4: ");
        assert_has(&refusal, cause);
    }
}

#[test]
fn missing_table_is_named() {
    assert_has(&refusal(""), "mine.toml has no duration");
    assert_has(&refusal("duration = '1s'"), "mine.toml has no [clients]");
    assert_has(&refusal("duration = '1s'\n[[cases]]"), "line 2: this case has no [clients]");
}

#[test]
fn scenario_past_a_limit_is_refused() {
    let huge = VALID.replace("10s", "24h").replace("100", "10000");
    assert_has(&refusal(&huge), "864,000,000 calls, and the limit is 100,000,000");
    let crowd = "clients = { count = 10000, callers = 100000, pause = '1s' }";
    assert_has(&refusal(&VALID.replace("clients.rate = 100", crowd)), "the limit is 100000");
    let faults = "[[faults]]\nkind = 'hang'\n".repeat(101);
    assert_has(&refusal(&format!("{VALID}{faults}")), "the limit is 100 faults");
    assert_has(&refusal(&format!("{VALID}{}", "[[cases]]\n".repeat(51))), "the limit is 50 cases");

    let ran = seawall("simulate big.toml", &[("big.toml", &"#".repeat(300_000))]);
    assert_has(&ran.stderr, "big.toml is over 256 KiB");
}

#[test]
fn policy_whose_retries_make_a_scenario_too_large_is_refused() {
    let files = [
        ("long.toml", &*VALID.replace("10s", "1h")),
        ("stubborn.toml", "defaults.retry.max_attempts = 1000000"),
    ];
    let ran = seawall("simulate long.toml --config stubborn.toml", &files);
    assert_eq!(ran.code, 2);
    assert_has(&ran.stderr, "attempts, and the limit is 1,000,000,000");
}
