//! The script that stands in for a model.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;
use tower_seawall::{BoxError, event::Event};

use super::{
    servers::Servers,
    tools::{ToolCall, Tools},
};

/// One part of the story.
#[cfg_attr(not(test), expect(dead_code, reason = "the story's test reads it"))]
pub(crate) struct Scene {
    /// What the model read, in the order that it arrived.
    pub(crate) results: Vec<Value>,
    pub(crate) events: Vec<Event>,
    pub(crate) crm_hits: usize,
}

struct Stage {
    servers: Servers,
    tools: Tools,
    results: Mutex<Vec<Value>>,
    events: Arc<Mutex<Vec<Event>>>,
}

/// Plays the scenes in order, and prints them.
pub(crate) async fn tell() -> Result<[Scene; 6], BoxError> {
    let stage = Stage::new().await?;
    let crm =
        |user, key: u32| stage.call(user, "crm", json!({ "key": key.to_string() }).to_string());
    let search = || stage.call("ada", "search", json!({ "key": "tides" }).to_string());

    let healthy = stage.scene("All is well", async {
        crm("ada", 17).await;
        search().await;
    });
    let healthy = healthy.await;

    stage.servers.set_crm_hanging(true);
    let outage = stage.scene("The CRM hangs, with six lookups at once", async {
        let meanwhile = async {
            // The lookups go first, and take every worker that they are allowed.
            tokio::task::yield_now().await;
            stage.note(json!({ "free_workers": stage.tools.workers.available_permits() }));
            search().await;
        };
        tokio::join!(join_all((1..=6).map(|key| crm("ada", key))), meanwhile);
    });
    let outage = outage.await;

    let mut wait = Duration::ZERO;
    let open = stage.scene("The breaker is open; only Ada has seen record 17", async {
        crm("ada", 17).await;
        wait = asked_wait(&crm("bob", 17).await);
        search().await;
    });
    let open = open.await;

    let still_down = stage.scene("After the cooldown, a probe finds the CRM still down", async {
        sleep(wait).await;
        crm("ada", 7).await;
        wait = asked_wait(&crm("ada", 8).await);
    });
    let still_down = still_down.await;

    stage.servers.set_crm_hanging(false);
    let recovery = stage.scene("The CRM is back, and the next probe closes the breaker", async {
        sleep(wait).await;
        crm("ada", 17).await;
    });
    let recovery = recovery.await;

    let stuck = stage.scene("The model repeats one bad call", async {
        let spellings = [r#"{"key":"acme","full":true}"#, r#"{"full":true,"key":"acme"}"#];
        for arguments in spellings.repeat(2) {
            stage.call("ada", "crm", arguments.to_owned()).await;
        }
        crm("ada", 18).await;
    });
    Ok([healthy, outage, open, still_down, recovery, stuck.await])
}

fn asked_wait(result: &Value) -> Duration {
    Duration::from_millis(result["unavailable"]["retry_after_ms"].as_u64().unwrap_or(0))
}

impl Stage {
    async fn new() -> Result<Self, BoxError> {
        let (servers, events) = (Servers::start().await, Arc::<Mutex<Vec<_>>>::default());
        let log = events.clone();
        let tools = Tools::new(servers.crm.url("/"), servers.search.url("/"), move |event| {
            match event {
                Event::Retrying { attempt, delay, .. } => {
                    println!("    attempt {attempt} failed; the next starts in {delay:.0?}");
                }
                Event::StateChanged(change) => println!("    {} is now {}", change.name, change.to),
                _ => return,
            }
            log.lock().unwrap().push(event.clone());
        })?;
        Ok(Self { servers, tools, results: Mutex::default(), events })
    }

    async fn scene(&self, title: &str, play: impl Future<Output = ()>) -> Scene {
        println!("\n{title}");
        let hits_before = self.servers.crm.hits();
        play.await;
        Scene {
            results: std::mem::take(&mut self.results.lock().unwrap()),
            events: std::mem::take(&mut self.events.lock().unwrap()),
            crm_hits: self.servers.crm.hits() - hits_before,
        }
    }

    async fn call(&self, user: &'static str, tool: &'static str, arguments: String) -> Value {
        let result = self.tools.call(ToolCall { user, tool, arguments: arguments.clone() }).await;
        print!("  {user}: {tool} {arguments} ->");
        self.note(result.clone());
        result
    }

    fn note(&self, result: Value) {
        println!("  {result}");
        self.results.lock().unwrap().push(result);
    }
}
