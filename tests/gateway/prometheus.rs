//! A real Prometheus, with the shipped alert rules, watches the gateway.

use std::{
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering::SeqCst},
    },
};

use http::StatusCode;
use serde_json::Value;
use testbed::http::{Upstream, listen};

use crate::process::{Gateway, client, until};

#[tokio::test]
#[ignore = "needs `prometheus` on the PATH"]
async fn alerts_fire_in_an_outage_and_the_breakers_clears_after_it() {
    let status = Arc::new(AtomicU16::new(200));
    let answer = status.clone();
    let upstream = Upstream::start(move |_, _| {
        std::future::ready(StatusCode::from_u16(answer.load(SeqCst)).unwrap())
    })
    .await;
    let file =
        "[defaults]\nretry.budget = { tokens = 2, per_second = 0 }\nbreaker.cooldown = '200ms'";
    let gateway = Gateway::start(file, &upstream.url("")).await;

    // The rules as shipped, except that they do not wait for minutes.
    let folder = tempfile::tempdir().unwrap();
    let rules = include_str!("../../docs/prometheus/alerts.yml")
        .lines()
        .filter(|line| !line.trim().starts_with("for:"));
    std::fs::write(folder.path().join("alerts.yml"), rules.collect::<Vec<_>>().join("\n")).unwrap();
    let config = serde_json::json!({
        "global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
        "rule_files": ["alerts.yml"],
        "scrape_configs": [{"job_name": "gateway", "static_configs": [{"targets": [gateway.admin.strip_prefix("http://")]}]}],
    });
    std::fs::write(folder.path().join("prometheus.yml"), config.to_string()).unwrap();
    let address = listen().await.1;
    let _prometheus = tokio::process::Command::new("prometheus")
        .args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            &format!("--web.listen-address={address}"),
        ])
        .current_dir(folder.path())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();

    // Sends the gateway a request too, so that traffic flows throughout.
    let has = async |query: &str| {
        gateway.get("/").await;
        let url = reqwest::Url::parse_with_params(
            &format!("http://{address}/api/v1/query"),
            [("query", query)],
        );
        let Ok(response) = client().get(url.unwrap()).send().await else { return false };
        response.json::<Value>().await.is_ok_and(|answer| answer["data"]["result"][0].is_object())
    };
    let firing =
        |alert| format!(r#"ALERTS{{alertname="{alert}", alertstate="firing", policy="default"}}"#);

    until(async || {
        has(r#"http_client_request_duration_count{http_response_status_code="200"} > 0"#).await
    })
    .await;
    assert!(!has("ALERTS").await);

    status.store(503, SeqCst);
    until(async || has(&firing("SeawallBreakerOpen")).await).await;
    until(async || has(&firing("SeawallRetryBudgetSpent")).await).await;

    status.store(200, SeqCst);
    until(async || !has(&firing("SeawallBreakerOpen")).await).await;
    assert_eq!(gateway.get("/").await.status(), 200);
}
