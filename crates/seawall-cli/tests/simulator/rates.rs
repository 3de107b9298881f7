//! The default breaker at rates that its numbers were not chosen for.

use seawall_cli::Scenario;

use crate::{SEEDS, assert_holds};

const TIMEOUT_MS: u32 = 1000;
const LATENCY_MS: u32 = 10;
const PROBES: u32 = 3;

fn scenario(name: &str, rate: u32, duration_ms: u32, rest: &str) -> Scenario {
    let text = format!(
        r#"duration = "{duration_ms}ms"
        clients.rate = {rate}
        dependency.latency = "{LATENCY_MS}ms"
        policy.timeout.attempt = "{TIMEOUT_MS}ms"
        {rest}"#
    );
    Scenario::parse(&format!("{name} at {rate} a second"), &text).unwrap()
}

fn assert_trips_and_returns_in_time(rate: u32) {
    let gap_ms = 1000_u32.div_ceil(rate);
    let to_trip = TIMEOUT_MS + (15_000 / rate).max(150);
    // An outage that is over before the breaker must have tripped would prove nothing.
    for outage_ms in [3_000, 20_000].into_iter().filter(|outage| *outage > to_trip) {
        for kind in ["error", "hang"] {
            // A probe that was sent just before the end of a hang takes its whole timeout.
            let hung_probe = if kind == "hang" { TIMEOUT_MS } else { 0 };
            let probes = hung_probe + PROBES * gap_ms.max(LATENCY_MS);
            let (back, until) = ((outage_ms / 5).max(500 + probes), 1000 + outage_ms);
            let rest = format!(
                r#"faults = [{{ kind = "{kind}", from = "1s", until = "{until}ms" }}]
                expect.policy.to_trip.at_most = "{to_trip}ms"
                expect.policy.back.at_most = "{back}ms""#
            );
            let name = format!("{outage_ms} ms of {kind}s");
            assert_holds(&scenario(&name, rate, until + back + back / 4, &rest), SEEDS);
        }
    }
}

fn assert_ignores_noise(rate: u32) {
    for share in [0.05, 0.2] {
        let rest = format!(
            r#"faults = [{{ kind = "error", share = {share} }}]
            expect.policy.trips.at_most = 0"#
        );
        assert_holds(&scenario(&format!("noise of {share}"), rate, 50_000, &rest), SEEDS);
    }
}

#[test]
fn breaker_trips_and_returns_in_time_from_1_call_a_second_to_200() {
    [1, 10, 200].into_iter().for_each(assert_trips_and_returns_in_time);
}

#[test]
#[cfg_attr(debug_assertions, ignore = "14 million calls; use --release")]
fn breaker_trips_and_returns_in_time_up_to_10_000_calls_a_second() {
    [1_000, 10_000].into_iter().for_each(assert_trips_and_returns_in_time);
}

#[test]
fn breaker_ignores_noise_at_low_rates() {
    [1, 10].into_iter().for_each(assert_ignores_noise);
}

#[test]
#[cfg_attr(debug_assertions, ignore = "22 million calls; use --release")]
fn breaker_ignores_noise_up_to_10_000_calls_a_second() {
    [1_000, 10_000].into_iter().for_each(assert_ignores_noise);
}
