//! No file can cause a panic or a stall, or steer a terminal.

use proptest::{
    collection::vec,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};
use tower_seawall::{Policies, Policy, policy::Route};

use crate::parse;

fn route(path: &str) -> String {
    format!("[[routes]]\npath = '/'\n[[routes]]\npath = '{path}'")
}

fn parameters(count: usize) -> String {
    (0..count).map(|number| format!("/{{p{number}}}")).collect()
}

#[test]
fn route_with_too_many_parameters_is_named_and_reloads_go_on() {
    let (file, layer) =
        (tempfile::NamedTempFile::new().unwrap(), parse("[defaults]").http().unwrap());
    std::fs::write(&file, route(&parameters(26))).unwrap();
    let error = layer.reload_from(&file).unwrap_err();
    assert_eq!((error.line(), error.key()), (Some(4), Some("routes[1].path")));
    assert!(error.to_string().contains("{p25}\"; give at most 25 parameters"), "{error}");
    std::fs::write(&file, route(&parameters(25))).unwrap();
    layer.reload_from(&file).unwrap();
}

#[test]
fn no_set_of_routes_panics() {
    let piece =
        select(&["/", "/", "/", "a", "b", "{", "}", "{a}", "{b}", "{*c}", "{{", "}}", "*", "%"]);
    let config = Config {
        cases: 5000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let accepted = std::cell::Cell::new(0);
    let outcome = TestRunner::new(config).run(&vec(vec(piece, 0..6), 1..5), |paths| {
        let routes = paths.iter().map(|pieces| Route::new(format!("/{}", pieces.concat())));
        let policies = routes.fold(Policies::new(Policy::new("api")), Policies::route);
        accepted.update(|count| count + usize::from(policies.explain().is_ok()));
        Ok(())
    });
    assert!(outcome.is_ok() && accepted.get() > 100, "{outcome:?} {accepted:?}");
}

#[test]
fn what_would_cost_more_than_its_size_is_refused() {
    let rules = format!("[defaults]\nbreaker.trip = [{}]", "{ consecutive = 5 },".repeat(20_000));
    let policies: String = (0..20_000).map(|number| format!("[policies.p{number}]\n")).collect();
    for (file, complaint) in [
        (route(&"/a".repeat(400_000)), "path is 800000 bytes long; give at most 8000"),
        (format!("{rules}\n{policies}"), "breaker.trip is 20000 rules; give at most 64"),
    ] {
        let error = file.parse::<Policies>().unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn escape_character_is_refused_and_never_shown() {
    for file in [
        r#"[policies."a\u001b[2J"]"#,
        r#"[policies."a\u202eb"]"#,
        r#"defaults."\u001b[2J" = 1"#,
        r#"defaults.retry.backoff.jitter = "\u001b[2J""#,
        r#"routes = [{ path = "/", policy = "\u001b[2J" }]"#,
        r#"routes = [{ path = "/", methods = "\u001b[2J" }]"#,
    ] {
        let error = file.parse::<Policies>().unwrap_err().to_string();
        assert!(!error.contains(['\u{1b}', '\u{202e}']) && error.contains(r"\u{"), "{error:?}");
    }
}
