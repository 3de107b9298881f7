use std::fs;

use serde_json::Value;

use crate::{Ran, assert_has, seawall};

const MINE: (&str, &str) = (
    "mine.toml",
    r#"about = "</p><script>alert(1)</script>"
    duration = "5s"
    clients = { rate = 100, arrivals = "random" }
    dependency = { latency = "10ms", spread = 0.3, capacity.workers = 4 }
    faults = [{ kind = "error", from = "1s", until = "2s" }]
    [[cases]]
    about = "<img src=x>"
    expect.policy.back = { at_most = "1s" }"#,
);
const POLICIES: (&str, &str) = ("policies.toml", "[policies.'<b>']\nbreaker.cooldown = '30s'");

fn page(ran: &Ran) -> String {
    fs::read_to_string(ran.folder.path().join("page.html")).unwrap()
}

#[test]
fn list_names_every_built_in_scenario() {
    let ran = seawall("simulate --list", &[]);
    let names: Vec<_> = ran.stdout.lines().filter_map(|line| line.split(' ').next()).collect();
    let all =
        "storm blip outage noise backlog burst chain crm brownout flap unbalanced tail replicas";
    assert_eq!(names.join(" "), all);
}

#[test]
fn terminal_gets_the_strategies_side_by_side() {
    let ran = seawall("simulate chain", &[]);
    assert_eq!(ran.code, 0);
    assert_has(&ran.words, "no protection instant retry backoff jitter policy");
    assert_has(&ran.words, "hits while down 1 243 243 243 3");
}

#[test]
fn storm_says_what_became_of_the_agents_and_not_of_their_calls() {
    let ran = seawall("simulate storm", &[]);
    assert_has(&ran.words, "callers 100 100 100 100 100");
    assert_has(&ran.words, "callers never through 100 100 0 0 0");
    assert!(!ran.words.contains("lost"), "{}", ran.stdout);
}

#[test]
fn same_seed_gives_the_same_bytes_and_another_does_not() {
    for format in ["", " --json"] {
        let run = |seed| {
            let ran = seawall(
                &format!("simulate mine.toml --runs 3 --html page.html --seed {seed}{format}"),
                &[MINE],
            );
            (page(&ran), ran.stdout)
        };
        let (first, other) = (run(7), run(8));
        assert!(first == run(7));
        assert!(first.0.split("<svg").nth(1) != other.0.split("<svg").nth(1));
    }
}

#[test]
fn policy_that_misses_an_expectation_exits_with_1() {
    let files = [MINE, POLICIES];
    assert_eq!(seawall("simulate mine.toml --config policies.toml", &files).code, 0);
    let ran = seawall("simulate mine.toml --config policies.toml --policy <b>", &files);
    assert_eq!(ran.code, 1);
    assert_has(&ran.words, "[MISSED] policy: time to recover at most 1.00 s (worst: never");
}

#[test]
fn expectation_on_a_figure_that_the_run_lacks_is_missed() {
    let text = format!("{}\nexpect.none.to_trip.at_most = '1h'", MINE.1);
    let ran = seawall("simulate mine.toml", &[(MINE.0, &text)]);
    assert_eq!(ran.code, 1);
    assert_has(&ran.words, "no such figure");
}

#[test]
fn json_has_every_run_and_the_breakers_timeline() {
    let ran = seawall("simulate mine.toml --json --runs 2 --seed 5", &[MINE]);
    let json: Value = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!((&json["seeds"], &json["passed"]), (&serde_json::json!([5, 6]), &true.into()));
    let policy = &json["cases"][0]["strategies"][4];
    assert_eq!(policy["strategy"], "policy");
    assert_eq!(policy["runs"][1]["trips"], 1.0);
    let open = policy["timeline"]["open"].as_array().unwrap();
    let steps_open: f64 = open.iter().filter_map(Value::as_f64).sum();
    let seconds_open = steps_open * policy["timeline"]["step_seconds"].as_f64().unwrap();
    assert!((0.7..=1.3).contains(&seconds_open), "{seconds_open}");
}

#[test]
fn page_keeps_the_users_text_as_text_and_loads_nothing() {
    let arguments = "simulate mine.toml --config policies.toml --policy <b> --html page.html";
    let page = page(&seawall(arguments, &[MINE, POLICIES]));
    assert_has(&page, "&lt;script&gt;alert(1)");
    assert_has(&page, "breakers not closed");
    for markup in ["<script", "<img", "<b>", "<link", "href", "url(", "@import"] {
        assert!(!page.contains(markup), "{markup}");
    }
}

#[test]
fn bad_arguments_exit_with_2_and_say_what_would_do() {
    for (arguments, advice) in [
        ("simulate strom", "the built-in scenarios are storm, blip"),
        ("simulate chain --policy crm", "--config"),
        ("simulate chain --config policies.toml --policy crm", r#"give one of ["default", "<b>"]"#),
        ("simulate chain --sweep", "cannot be used with"),
        ("simulate chain --cases 3", "cannot be used with"),
        ("simulate --sweep --family outgae", "outage, hang, brownout"),
        ("simulate --sweep --family hang,blips --export 1", "one --family"),
        ("simulate chain --runs 0", "1..=1000"),
        ("simulate chain --seed 18446744073709551615 --runs 2", "a lower --seed"),
        ("simulate chain --html no/page.html", "no/page.html cannot be written"),
    ] {
        let ran = seawall(arguments, &[POLICIES]);
        assert_eq!((ran.code, &*ran.stdout), (2, ""));
        assert_has(&ran.stderr, advice);
    }
}
