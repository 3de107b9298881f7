use seawall_cli::{Metric, Scenario, Strategy};

use crate::{SEEDS, assert_holds};

macro_rules! targets {
    ($($(#[$attribute:meta])* $test:ident: $name:literal,)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $test() {
            assert_holds(&Scenario::built_in($name).unwrap(), SEEDS);
        }
    )*};
}

targets! {
    storm_never_ends_with_instant_retry_and_comes_in_waves_without_jitter: "storm",
    blip_costs_little_more_than_itself: "blip",
    outage_gets_few_hits_and_a_quick_return: "outage",
    noise_loses_few_calls_and_causes_no_trip: "noise",
    backlog_drains_only_behind_a_breaker: "backlog",
    burst_is_covered_by_retries_without_a_trip: "burst",
    chain_of_five_stacks_makes_three_hits: "chain",
    slow_tool_does_not_starve_its_neighbour: "crm",
    brownout_loses_little_more_than_three_attempts_must: "brownout",
    flapping_dependency_causes_few_and_ever_longer_trips: "flap",
    hedging_cuts_the_tail_and_adds_nothing_to_an_outage: "tail",
    faulty_replicas_cost_few_calls_and_get_their_share_back: "replicas",
    #[cfg_attr(debug_assertions, ignore = "seven million calls; use --release")]
    adaptive_limit_keeps_goodput_and_latency: "unbalanced",
}

#[test]
fn default_budget_and_breaker_lose_no_call_to_noise_that_bare_retries_would_save() {
    let noise = Scenario::built_in("noise").unwrap();
    let lost = |seed| noise.cases()[1].simulate(Strategy::Policy, seed).figure(Metric::Lost);
    // Three attempts lose 0.2³ of 200,000 calls: 1,600, with a standard deviation of 40.
    let lost: f64 = SEEDS.map(|seed| lost(seed).unwrap()).sum();
    assert!(lost <= 1600.0 + 3.0 * 40.0, "{lost}");
}

#[test]
fn storm_with_jitter_is_over_in_about_12_seconds_and_590_attempts() {
    let storm = Scenario::built_in("storm").unwrap();
    let runs: Vec<_> =
        SEEDS.map(|seed| storm.cases()[0].simulate(Strategy::Jitter, seed)).collect();
    let mean = |metric| runs.iter().map(|run| run.figure(metric).unwrap()).sum::<f64>() / 20.0;
    let (finished, attempts) = (3.0 + mean(Metric::Back), mean(Metric::Attempts));
    assert!((11.0..=13.0).contains(&finished), "{finished}");
    assert!((580.0..=600.0).contains(&attempts), "{attempts}");
}
