use std::fs;

use seawall_cli::{Family, Strategy, Sweep};
use serde_json::Value;

use crate::{assert_has, seawall};

fn json(arguments: &str, files: &[(&str, &str)]) -> Value {
    serde_json::from_str(&seawall(&format!("simulate {arguments} --json"), files).stdout).unwrap()
}

#[test]
#[cfg_attr(debug_assertions, ignore = "eight million calls; use --release")]
fn default_policy_meets_the_target_of_every_family() {
    let sweep = Sweep { strategies: vec![Strategy::Policy], ..Sweep::default() };
    let results = sweep.run(|_| {}).unwrap();
    assert_eq!(results.missed(), [], "{results}");
}

#[test]
fn cases_are_valid_and_spread_over_their_ranges() {
    let drawn = Family::ALL.iter().flat_map(|family| (1..=30).map(|case| family.draw(7, case)));
    let (mut rates, mut lengths) = (Vec::new(), Vec::new());
    for scenario in drawn {
        let file: toml::Table = scenario.text().parse().unwrap();
        let length = humantime::parse_duration(file["duration"].as_str().unwrap()).unwrap();
        lengths.push(length.as_secs_f64() - 60.0);
        let rate = scenario.cases()[0].most_calls() / length.as_secs_f64();
        if scenario.name().starts_with("overload") {
            assert!(rate >= 99.99, "{}", scenario.text());
        } else {
            rates.push(rate);
        }
    }
    // The median of a log-uniform range is its geometric mean.
    for (mut values, range, median) in
        [(rates, 4.99..=1000.01, 45.0..=110.0), (lengths, 10.0..=90.0, 43.0..=57.0)]
    {
        values.sort_by(f64::total_cmp);
        assert!(values.iter().all(|value| range.contains(value)));
        assert!(median.contains(&values[values.len() / 2]), "{values:?}");
    }
}

#[test]
fn no_protection_has_no_avoidable_loss_where_nothing_could_be_saved() {
    let families = "outage,hang,bad-route,bad-record,blips";
    let sweep = json(&format!("--sweep --family {families} --cases 2 --strategy none"), &[]);
    let families = sweep["families"].as_array().unwrap();
    assert_eq!(families.len(), 5);
    for family in families {
        assert_eq!(
            family["strategies"].to_string(),
            r#"{"none":{"load":1.0,"mean":0.0,"worst":0.0}}"#
        );
        assert_eq!(family["met"], Value::Null);
    }
}

#[test]
fn exported_case_gives_the_same_figures() {
    let sweep = json("--sweep --seed 3 --family brownout,bad-route --cases 2", &[]);
    let file = seawall("simulate --sweep --seed 3 --family bad-route --export 2", &[]).stdout;
    let alone = json("case.toml", &[("case.toml", &file)]);
    for (name, index) in [("none", 0), ("jitter", 3), ("policy", 4)] {
        let swept = &sweep["families"][1]["cases"][1]["strategies"][name];
        let alone = &alone["cases"][0]["strategies"][index]["mean"];
        let [swept_loss, loss] = [swept, alone].map(|it| it["avoidable"].as_f64().unwrap());
        assert!((swept_loss - loss * 100.0).abs() < 1e-9, "{swept_loss} and {loss}");
        assert_eq!(swept["load"], alone["fault_load"]);
    }
}

#[test]
fn same_seed_gives_the_same_bytes_and_another_draws_other_cases() {
    let run = |seed| {
        seawall(&format!("simulate --sweep --family blips --cases 1 --each --seed {seed}"), &[])
    };
    let (first, again, other) = (run(1), run(1), run(2));
    assert_eq!(first.stdout, again.stdout);
    let drawn = |text: &str| text.lines().find(|line| line.contains("calls/s")).unwrap().to_owned();
    assert_ne!(drawn(&first.stdout), drawn(&other.stdout));
}

#[test]
fn users_policy_that_misses_a_target_exits_with_1_and_its_name_stays_text() {
    let file = [("mine.toml", "[policies.'<b>']\nretry = false\nbreaker = false")];
    let run = |family| {
        let sweep = "simulate --sweep --cases 1 --config mine.toml --policy <b> --html page.html";
        seawall(&format!("{sweep} --family {family}"), &file)
    };
    assert_eq!(run("slower").code, 0);
    let ran = run("brownout");
    assert_eq!(ran.code, 1);
    assert_has(&ran.words, "MISSED");
    let page = fs::read_to_string(ran.folder.path().join("page.html")).unwrap();
    assert_has(&page, "&lt;b&gt;");
    assert_eq!(page.matches("<circle").count(), 3);
}
