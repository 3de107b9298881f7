//! An agent's tools, each behind its own layers.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tower::{ServiceBuilder, ServiceExt, util::BoxCloneSyncService};
use tower_seawall::{
    BoxError, BulkheadLayer, CircuitBreakerLayer, Error, FallbackLayer, LoopGuardLayer, OnError,
    RetryLayer, TimeoutLayer, ToolUnavailable,
    breaker::Trip,
    event::Event,
    fallback::{Answer, Stale},
    retry::{Backoff, Jitter},
};

/// The tools share this many workers, so a slow tool could starve the others.
pub(crate) const WORKERS: usize = 4;
const COOLDOWN: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ToolCall {
    pub(crate) user: &'static str,
    pub(crate) tool: &'static str,
    /// JSON text, as a model writes it.
    pub(crate) arguments: String,
}

type Tool = BoxCloneSyncService<ToolCall, Answer<Value>, Error>;

pub(crate) struct Tools {
    crm: Tool,
    search: Tool,
    pub(crate) workers: Arc<Semaphore>,
}

impl Tools {
    pub(crate) fn new(
        crm_url: String,
        search_url: String,
        on_event: impl Fn(&Event) + Clone + Send + Sync + 'static,
    ) -> Result<Self, BoxError> {
        let workers = Arc::new(Semaphore::new(WORKERS));
        let client = reqwest::Client::builder().no_proxy().build()?;
        let protocol = OnError::new().when(is_outage);
        // One guard for this run, across all its tools.
        let guard = LoopGuardLayer::new();

        let tool = |name: &'static str, url: String, timeout| -> Result<Tool, BoxError> {
            let stale = Stale::per_caller(|call: &ToolCall| Some(call.user));
            let fallback = FallbackLayer::builder(protocol).name(name).stale("stale", stale);
            let breaker = CircuitBreakerLayer::builder(protocol, name)
                .trip(Trip::consecutive(3))
                .cooldown(COOLDOWN)
                .probes(1)
                .on_event(on_event.clone());
            let retry = RetryLayer::builder(protocol)
                .max_attempts(4)
                .backoff(Backoff::exponential(Duration::from_millis(40)).jitter(Jitter::Equal))
                .on_event(on_event.clone());
            let (client, workers) = (client.clone(), workers.clone());
            let service = ServiceBuilder::new()
                .layer(guard.clone())
                .layer(fallback.build()?)
                // Around the retry, the breaker counts whole calls and not attempts.
                .layer(breaker.build()?)
                .layer(BulkheadLayer::new(WORKERS - 1))
                .layer(retry.build()?)
                .layer(TimeoutLayer::new(timeout))
                .service_fn(move |call| fetch(client.clone(), workers.clone(), url.clone(), call));
            Ok(Tool::new(service))
        };
        Ok(Self {
            crm: tool("crm", crm_url, Duration::from_millis(250))?,
            search: tool("search", search_url, Duration::from_secs(5))?,
            workers,
        })
    }

    /// Makes one call, and returns what the model reads.
    pub(crate) async fn call(&self, call: ToolCall) -> Value {
        let name = call.tool;
        let tool = match name {
            "crm" => self.crm.clone(),
            "search" => self.search.clone(),
            _ => return json!({ "error": format!("there is no tool named {name}") }),
        };
        match tool.oneshot(call).await {
            Ok(Answer { value, degraded: None, .. }) => json!({ "result": value }),
            Ok(Answer { value, degraded: Some(degraded), .. }) => json!({
                "result": value,
                "stale": {
                    "age_ms": degraded.age().map(|age| age.as_millis()),
                    "because": degraded.cause().to_string(),
                },
            }),
            Err(error) => match ToolUnavailable::of(name, &error) {
                Some(unavailable) => json!({ "unavailable": unavailable }),
                None => json!({ "error": error.to_string() }),
            },
        }
    }
}

/// Bad arguments and a 404 are the model's mistakes, and say nothing against the tool.
fn is_outage(error: &Error) -> bool {
    let is_mistake = |status: reqwest::StatusCode| matches!(status.as_u16(), 400 | 404 | 422);
    error
        .downcast_ref::<reqwest::Error>()
        .is_some_and(|error| !error.status().is_some_and(is_mistake))
}

async fn fetch(
    client: reqwest::Client,
    workers: Arc<Semaphore>,
    url: String,
    call: ToolCall,
) -> Result<Value, BoxError> {
    let arguments: Value = serde_json::from_str(&call.arguments)?;
    let key = arguments["key"].as_str().ok_or("`key` must be a string")?;
    let mut url = reqwest::Url::parse(&url)?;
    url.path_segments_mut().or(Err("the tool's URL has no path"))?.pop_if_empty().push(key);

    let _worker = workers.acquire().await?;
    let response = client.get(url).header("x-user", call.user).send().await?;
    Ok(response.error_for_status().map_err(reqwest::Error::without_url)?.json().await?)
}
