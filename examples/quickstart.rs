//! A reqwest client behind the four layers rides out a blip, an outage, a hang and a slow spell.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, extract::State, http::StatusCode};
use futures_util::future::join_all;
use reqwest::{Method, Request, Response, Url};
use tokio::time::{Instant, sleep};
use tower::{Service, ServiceBuilder, ServiceExt};
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, Error, Http, RetryLayer, TimeoutLayer, breaker::Trip,
    event::Event,
};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mood = Arc::new(Mutex::new(Mood::FailsNext(0)));
    let set_mood = |new| *mood.lock().unwrap() = new;
    let url: Url =
        testbed::http::serve(Router::new().fallback(crm).with_state(mood.clone())).await.parse()?;

    // `RetryLayer::http()` and `CircuitBreakerLayer::http("crm")` give the defaults. These settings
    // only make the story short, and print it.
    let retry = RetryLayer::builder(Http::new()).on_event(|event| {
        if let Event::Retrying { attempt, delay, .. } = event {
            println!(
                "    retry    attempt {attempt} failed; trying again in {} ms",
                delay.as_millis()
            );
        }
    });
    let breaker = CircuitBreakerLayer::builder(Http::new(), "crm")
        .trip(Trip::consecutive(5))
        .cooldown(Duration::from_secs(2))
        .probes(1)
        .on_change(|change| {
            println!("    breaker  {} -> {} ({})", change.from, change.to, change.reason)
        });
    let client = ServiceBuilder::new()
        .layer(retry.build()?)
        .layer(breaker.build()?)
        .layer(BulkheadLayer::http(3))
        .layer(TimeoutLayer::http(Duration::from_millis(500)))
        .service(reqwest::Client::builder().no_proxy().build()?);
    let send = |method| send(client.clone(), Request::new(method, url.clone()));

    println!("A blip: the server fails twice, and the caller never knows.");
    set_mood(Mood::FailsNext(2));
    send(Method::GET).await;

    println!("\nAn outage: the breaker trips, and later calls are refused without being sent.");
    set_mood(Mood::FailsNext(u32::MAX));
    for _ in 0..3 {
        send(Method::GET).await;
    }
    sleep(Duration::from_millis(1200)).await;
    send(Method::GET).await;

    println!("\nA probe: after the cooldown, one call goes through and finds it still down.");
    sleep(Duration::from_secs(1)).await;
    send(Method::GET).await;

    println!("\nThe recovery: the next probe succeeds.");
    set_mood(Mood::FailsNext(0));
    sleep(Duration::from_secs(2)).await;
    send(Method::GET).await;

    println!("\nA hang: the call is timed out. It is a POST, so it is not sent again.");
    set_mood(Mood::Takes(Duration::from_secs(3600)));
    send(Method::POST).await;

    println!("\nA slow spell: five calls at once meet a bulkhead of three.");
    set_mood(Mood::Takes(Duration::from_millis(300)));
    join_all((0..5).map(|_| send(Method::GET))).await;
    Ok(())
}

async fn send(client: impl Service<Request, Response = Response, Error = Error>, request: Request) {
    let (method, start) = (request.method().clone(), Instant::now());
    let outcome = match client.oneshot(request).await {
        Ok(response) => response.status().to_string(),
        Err(error) => error.to_string(),
    };
    println!(
        "  {method:<4} {:>4} ms  {outcome}",
        start.elapsed().as_millis(),
        method = method.as_str()
    );
}

#[derive(Clone, Copy)]
enum Mood {
    FailsNext(u32),
    Takes(Duration),
}

/// The flaky server.
async fn crm(State(mood): State<Arc<Mutex<Mood>>>) -> StatusCode {
    let delay = match &mut *mood.lock().unwrap() {
        Mood::FailsNext(0) => Duration::ZERO,
        Mood::FailsNext(failures) => {
            *failures -= 1;
            return StatusCode::SERVICE_UNAVAILABLE;
        }
        Mood::Takes(delay) => *delay,
    };
    sleep(delay).await;
    StatusCode::OK
}
