//! The model, against figures that can be worked out on paper.

use seawall_cli::{Metric, Scenario, Strategy};

use crate::figure;

fn steady(rest: &str) -> String {
    format!("duration = '10s'\nclients.rate = 100\ndependency.latency = '10ms'\n{rest}")
}

const OUTAGE: &str = "faults = [{ kind = 'error', from = '2s', until = '5s' }]\n";

#[test]
fn outage_with_no_protection_loses_exactly_its_calls() {
    let of = |metric| figure(&steady(OUTAGE), Strategy::None, metric);
    assert_eq!([Metric::Calls, Metric::Hits, Metric::Lost].map(of), [1000.0, 300.0, 300.0]);
    assert_eq!([Metric::Back, Metric::P99, Metric::Goodput].map(of), [0.0, 0.01, 69.9]);
}

#[test]
fn calls_that_hang_for_ever_are_lost_and_never_recover() {
    let text = steady(&OUTAGE.replace("error", "hang"));
    assert_eq!(figure(&text, Strategy::None, Metric::Lost), 300.0);
    assert_eq!(figure(&text, Strategy::None, Metric::Back), f64::INFINITY);
}

#[test]
fn stalled_worker_answers_its_first_call_when_the_stall_ends() {
    let text = steady("dependency.capacity.workers = 2\n") + &OUTAGE.replace("error", "stall");
    assert!((3.0..=3.012).contains(&figure(&text, Strategy::None, Metric::P999)));
}

#[test]
fn dependency_slows_in_proportion_above_its_concurrency() {
    let text = "duration = '20s'
        clients = { callers = 40, pause = '1ms' }
        dependency = { latency = '50ms', capacity.concurrent = 10 }";
    assert!((0.195..=0.2).contains(&figure(text, Strategy::None, Metric::P50)));
    assert!((0.98..=1.02).contains(&figure(text, Strategy::None, Metric::CapacityUsed)));
}

#[test]
fn excess_arrivals_fail_and_past_the_collapse_all_do() {
    let lost = |capacity| {
        let text = steady(&format!("dependency.capacity = {{ per = '100ms', {capacity} }}"));
        figure(&text, Strategy::None, Metric::Lost)
    };
    assert_eq!(lost("serves = 10"), 0.0);
    assert_eq!(lost("serves = 4, collapse = 10"), 600.0);
    assert_eq!(lost("serves = 4, collapse = 9"), 996.0);
}

#[test]
fn random_arrivals_keep_the_rate_and_spread_keeps_the_median() {
    let text = "duration = '100s'
        clients = { rate = 100, arrivals = 'random' }
        dependency = { latency = '100ms', spread = 0.5 }";
    let of = |metric| figure(text, Strategy::None, metric);
    assert!((9_700.0..=10_300.0).contains(&of(Metric::Calls)));
    assert!((0.097..=0.103).contains(&of(Metric::P50)));
    // The 99th percentile of a normal distribution is 2.33 deviations up.
    assert!((0.3..=0.34).contains(&of(Metric::P99)));
}

#[test]
fn posts_are_not_retried_and_their_loss_is_not_avoidable() {
    let of = |writes, metric| {
        let fault = "faults = [{ kind = 'error', status = 503, share = 0.5 }]";
        figure(&steady(&format!("requests.writes = {writes}\n{fault}")), Strategy::Jitter, metric)
    };
    assert_eq!(of(1, Metric::FaultLoad), 1.0);
    assert!((1.65..=1.85).contains(&of(0, Metric::FaultLoad)));
    assert!(of(0, Metric::Avoidable).abs() < 0.05 && of(1, Metric::Avoidable).abs() < 0.05);
}

#[test]
fn status_decides_whether_a_get_is_retried() {
    let attempts = |status| {
        let text = format!("requests = {{}}\nfaults = [{{ kind = 'error', status = {status} }}]");
        figure(&steady(&text), Strategy::Jitter, Metric::Attempts)
    };
    assert_eq!([attempts(500), attempts(503)], [1000.0, 3000.0]);
}

#[test]
fn fault_strikes_only_the_requests_that_it_names() {
    for only in ["writes", "hot_route", "hot_record"] {
        for kind in ["'error', status = 500", "'hang'"] {
            let text = steady(&format!(
                "requests = {{ routes = 4, {only} = 0.7 }}
                faults = [{{ kind = {kind}, only = '{only}' }}]"
            ));
            assert!((650.0..=750.0).contains(&figure(&text, Strategy::None, Metric::Lost)));
            assert_eq!(figure(&text, Strategy::None, Metric::Avoidable), 0.0);
        }
    }
}

#[test]
fn repeating_fault_strikes_once_in_each_period() {
    let text = steady(&OUTAGE.replace(" }", ", lasts = '100ms', every = '1s' }"));
    assert_eq!(figure(&text, Strategy::None, Metric::Lost), 30.0);
}

#[test]
fn slower_median_replaces_the_usual_one() {
    let text = steady("faults = [{ kind = 'slow', median = '700ms' }]");
    assert_eq!(figure(&text, Strategy::None, Metric::P50), 0.7);
}

#[test]
fn queue_grows_by_the_excess_unless_it_sheds_at_a_fifth_of_the_cost() {
    let of = |capacity, metric| {
        figure(&steady(&format!("dependency.capacity = {{ {capacity} }}")), Strategy::None, metric)
    };
    assert!((9.9..=10.1).contains(&of("rate = 50", Metric::P999)));
    // Of 100 attempts, 50 answers and 50 refusals cost as much as 60 answers.
    assert!((490.0..=500.0).contains(&of("rate = 60, shed_after = '100ms'", Metric::Lost)));
}

#[test]
fn callers_time_to_get_through_runs_from_its_first_call() {
    let text = "duration = '10s'
        clients = { callers = 4, pause = '90ms', until_success = true }
        dependency.latency = '10ms'
        faults = [{ kind = 'error', until = '1s' }]";
    let of = |metric| figure(text, Strategy::None, metric);
    let figures =
        [Metric::Callers, Metric::NeverThrough, Metric::AttemptsPerCaller, Metric::ThroughP99];
    assert_eq!(figures.map(of), [4.0, 0.0, 11.0, 1.01]);
}

#[test]
fn seeding_turns_on_no_pattern_that_is_off() {
    let text = steady(OUTAGE) + "policy = { retry = false, breaker = false }";
    assert_eq!(figure(&text, Strategy::Policy, Metric::Hits), 300.0);
}

#[test]
fn rate_limit_holds_the_load_to_its_rate() {
    let text = steady("policy.rate_limit = { rate = 20, per = '1s', burst = 5 }");
    assert!((200.0..=205.0).contains(&figure(&text, Strategy::Policy, Metric::Attempts)));
}

#[test]
fn memory_does_not_grow_with_the_number_of_calls() {
    let peak = |duration| {
        let text = steady("faults = [{ kind = 'error', share = 0.1 }]").replace("10s", duration);
        let scenario = Scenario::parse("test", &text).unwrap();
        let run = || drop(scenario.cases()[0].simulate(Strategy::Policy, 1));
        allocation_counter::measure(run).bytes_max
    };
    let (short, long) = (peak("20s"), peak("2000s"));
    println!("{short} bytes for 2,000 calls, and {long} for 200,000");
    // A longer scenario can hold longer latencies, for which the histograms need a few more rows.
    assert!(long < short + 150_000, "{short} bytes, and then {long}");
}
