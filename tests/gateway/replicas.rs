//! Several upstreams.

use axum::extract::Request;
use testbed::http::{Upstream, closed_port};

use crate::process::{Gateway, client, until};

async fn echo_target() -> Upstream {
    Upstream::start(async |_, request: Request| {
        format!("http://{}{}", request.headers()["host"].to_str().unwrap(), request.uri())
    })
    .await
}

#[tokio::test]
async fn writes_are_spread_over_the_live_upstreams_and_none_is_lost_or_repeated() {
    let live = [echo_target().await, echo_target().await];
    let upstreams = format!("{}/v1 {} {}", closed_port(), live[0].url("/v1"), live[1].url("/v1/"));
    let gateway = Gateway::start("[defaults]", &upstreams).await;
    for _ in 0..60 {
        let response = client().post(format!("{}/a?b", gateway.url)).body("order").send().await;
        let seen = response.unwrap().error_for_status().unwrap().text().await.unwrap();
        assert!(live.iter().any(|upstream| upstream.url("/v1/a?b") == seen), "{seen}");
    }
    assert!(live.iter().all(|upstream| upstream.hits() > 0));
    assert_eq!(live[0].hits() + live[1].hits(), 60);
}

#[cfg(unix)]
#[tokio::test]
async fn reload_keeps_the_upstreams_and_their_state_unless_the_file_has_replicas() {
    let (live, other) = (echo_target().await, echo_target().await);
    let gateway =
        Gateway::start("[defaults]", &format!("{} {}", closed_port(), live.url(""))).await;
    let failures = async || {
        let replicas = gateway.snapshot().await[0]["replicas"].as_array().unwrap().clone();
        replicas.iter().map(|replica| replica["failures"].as_u64().unwrap()).sum::<u64>()
    };
    until(async || gateway.get("/").await.status() == 200 && failures().await > 0).await;

    gateway.reload("[defaults]\nbulkhead.limit = 7");
    until(async || gateway.snapshot().await[0]["keys"][0]["bulkhead"]["limit"] == 7).await;
    assert!(failures().await > 0);

    gateway.reload(&format!("[defaults]\nreplicas = ['{}']", other.url("")));
    until(async || gateway.get("/").await.text().await.unwrap() == other.url("/")).await;
}
