//! The story of the `agent` example.

#[path = "../../examples/agent/servers.rs"]
mod servers;
#[path = "../../examples/agent/story.rs"]
mod story;
#[path = "../../examples/agent/tools.rs"]
mod tools;

use std::{collections::HashSet, time::Duration};

use serde_json::json;
use story::Scene;
use testbed::ms;
use tower_seawall::event::{Event, State};

fn states(scene: &Scene) -> Vec<State> {
    let state = |event: &Event| match event {
        Event::StateChanged(change) => Some(change.to),
        _ => None,
    };
    scene.events.iter().filter_map(state).collect()
}

fn retries(scene: &Scene) -> Vec<(u32, Duration)> {
    let retry = |event: &Event| match *event {
        Event::Retrying { attempt, delay, .. } => Some((attempt, delay)),
        _ => None,
    };
    scene.events.iter().filter_map(retry).collect()
}

/// Each result's reason if the tool was unavailable, and otherwise its first key.
fn outline(scene: &Scene) -> Vec<&str> {
    let results = scene.results.iter();
    results
        .map(|result| match result["unavailable"]["reason"].as_str() {
            Some(reason) => reason,
            None if result.get("stale").is_some() => "stale",
            None => result.as_object().unwrap().keys().next().unwrap(),
        })
        .collect()
}

#[tokio::test]
async fn the_agent_rides_out_an_outage_of_its_crm() {
    let [healthy, outage, open, still_down, recovery, stuck] = story::tell().await.unwrap();
    let record = json!({ "customer": 17, "plan": "harbour" });
    assert_eq!(outline(&healthy), ["result", "result"]);
    assert_eq!(healthy.results[0]["result"], record);

    // The bulkhead turns three lookups away, so search has a worker and answers before the rest.
    let [full, late] = ["bulkhead_full", "timeout"];
    assert_eq!(outline(&outage), [full, full, full, "free_workers", "result", late, late, late]);
    assert_eq!(outage.results[3]["free_workers"], 1);

    // Three calls of four attempts each, at growing and jittered delays, open the breaker.
    let delays = retries(&outage);
    assert_eq!((delays.len(), outage.crm_hits), (9, 12));
    for (attempt, delay) in &delays {
        let longest = ms(20 << attempt);
        assert!((longest / 2..=longest).contains(delay), "{delay:?} after attempt {attempt}");
    }
    assert!(delays.iter().collect::<HashSet<_>>().len() > 3);
    assert_eq!(states(&outage), [State::Open]);
    assert!(matches!(outage.events.last(), Some(Event::StateChanged(_))));

    assert_eq!((outline(&open), open.crm_hits), (vec!["stale", "circuit_open", "result"], 0));
    assert_eq!(open.results[0]["result"], record);
    assert!(open.results[0]["stale"]["age_ms"].as_u64().unwrap() >= 1_000);
    let unavailable = &open.results[1]["unavailable"];
    assert_eq!(unavailable["message"], "crm is unavailable for about 2 s");
    assert_eq!((&unavailable["tool"], &unavailable["retryable"]), (&json!("crm"), &json!(true)));

    assert_eq!((outline(&still_down), still_down.crm_hits), (vec![late, "circuit_open"], 4));
    assert_eq!(states(&still_down), [State::HalfOpen, State::Open]);

    assert_eq!(recovery.results, [json!({ "result": record })]);
    assert_eq!(states(&recovery), [State::HalfOpen, State::Closed]);

    assert_eq!(outline(&stuck), ["error", "error", "error", "loop_detected", "result"]);
    assert_eq!(stuck.crm_hits - retries(&stuck).len(), 4);
    assert_eq!(states(&stuck), []);
}
