//! What the gateway, nginx and HAProxy each lose when some of five replicas go wrong, on loopback.
//!
//! ```sh
//! cargo build --release --example gateway && cargo bench --bench proxies
//! ```
//!
//! nginx and haproxy must be on the PATH. Each fault takes 30 s, with the three proxies side by side.
//! The run fails if the gateway misses a target.

mod fleet;
mod proxy;

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::{join_all, try_join_all};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use testbed::secs;
use tokio::time::{Instant, sleep_until};

use crate::{
    fleet::{Fault, Fleet, REPLICAS},
    proxy::Proxy,
};

const CALLS_A_SECOND: f64 = 200.0;
const FAULT: std::ops::Range<Duration> = secs(2)..secs(12);
/// When each replica's share is counted, from 10 s after the fault.
const HEALED: std::ops::Range<Duration> = secs(22)..secs(27);

/// Percentages are of the calls made during the fault.
struct Figures {
    lost: f64,
    sent_to_first: f64,
    p99_ms: f64,
    repeated_posts: usize,
    /// The least that a replica gets once healed, as a percentage of its fair share.
    least_share: f64,
}

/// Each fault, and the most that the gateway may lose, send to the first replica, and take at p99.
const TARGETS: [(Fault, &str, [Option<f64>; 3]); 6] = [
    (Fault::Refuses, "One refuses connections", [Some(0.1), None, None]),
    (Fault::Unavailable(1), "One answers 503 at once", [Some(0.4), Some(0.7), None]),
    (Fault::Hangs, "One hangs", [Some(0.3), None, Some(200.0)]),
    (Fault::Slow, "One is ten times slower", [None, Some(2.8), None]),
    (Fault::Unavailable(4), "Four answer 503", [Some(1.5), None, None]),
    (Fault::Noise, "All fail 5% at random", [Some(3.5), None, None]),
];

#[tokio::main]
async fn main() -> Result<()> {
    let seed = std::env::var("SEED").map_or(Ok(1), |seed| seed.parse())?;
    println!(
        "| Fault | Proxy | Lost | Sent to the first | p99 | POSTs repeated | Least share after |"
    );
    println!("|---|---|---|---|---|---|---|");
    let mut missed = Vec::new();
    for (fault, name, most) in TARGETS {
        let runs = try_join_all(Proxy::ALL.map(|proxy| run(proxy, fault, seed))).await?;
        for (proxy, figures) in Proxy::ALL.iter().zip(runs) {
            let Figures { lost, sent_to_first, p99_ms, repeated_posts, least_share } = figures;
            println!(
                "| {name} | {proxy:?} | {lost:.2}% | {sent_to_first:.2}% | {p99_ms:.0} ms | {repeated_posts} | {least_share:.0}% |"
            );
            let is_over = most
                .iter()
                .zip([lost, sent_to_first, p99_ms])
                .any(|(most, it)| most.is_some_and(|most| it > most));
            if *proxy == Proxy::Gateway && (is_over || repeated_posts > 0 || least_share < 60.0) {
                missed.push(name);
            }
        }
    }
    ensure!(missed.is_empty(), "the gateway missed its targets for {missed:?}");
    Ok(())
}

async fn run(proxy: Proxy, fault: Fault, seed: u64) -> Result<Figures> {
    let mut fleet = Fleet::start(seed)?;
    let running = proxy.start(&fleet.addresses()).await?;
    let start = Instant::now();
    let (calls, ()) = tokio::join!(offer(&running.url, start, seed), async {
        sleep_until(start + FAULT.start).await;
        fleet.set(Some(fault));
        sleep_until(start + FAULT.end).await;
        fleet.set(None);
    });

    let hits = fleet.hits();
    let made_in = |span: &std::ops::Range<_>, number: usize| span.contains(&calls[number].at);
    let mut times: Vec<_> =
        calls.iter().filter(|it| FAULT.contains(&it.at)).map(|it| it.took).collect();
    times.sort();
    let percent = |count: usize| 100.0 * count as f64 / times.len() as f64;
    let count =
        |replica, span| hits.iter().filter(|it| it.0 == replica && made_in(span, it.1)).count();
    let healed: Vec<_> = (0..REPLICAS).map(|replica| count(replica, &HEALED)).collect();
    let mut posts: Vec<_> = hits.iter().map(|it| it.1).filter(|it| calls[*it].is_post).collect();
    posts.sort_unstable();
    Ok(Figures {
        lost: percent(calls.iter().filter(|it| it.is_lost && FAULT.contains(&it.at)).count()),
        sent_to_first: percent(count(0, &FAULT)),
        p99_ms: times[times.len() * 99 / 100].as_secs_f64() * 1e3,
        repeated_posts: posts.windows(2).filter(|pair| pair[0] == pair[1]).count(),
        least_share: (100 * REPLICAS * healed.iter().min().unwrap()) as f64
            / healed.iter().sum::<usize>().max(1) as f64,
    })
}

struct Call {
    at: Duration,
    took: Duration,
    is_post: bool,
    is_lost: bool,
}

/// Makes calls at random, whether or not the earlier ones have been answered. Each has its number as its path.
async fn offer(url: &str, start: Instant, seed: u64) -> Vec<Call> {
    let client = reqwest::Client::builder().no_proxy().timeout(secs(10)).build().unwrap();
    let (mut random, mut at, mut calls) =
        (Xoshiro256PlusPlus::seed_from_u64(seed), secs(0), Vec::new());
    while at < HEALED.end {
        sleep_until(start + at).await;
        let (url, is_post) = (format!("{url}/{}", calls.len()), random.random());
        let request = if is_post { client.post(url).body("order") } else { client.get(url) };
        calls.push(tokio::spawn(async move {
            let sent = Instant::now();
            let answer = async { request.send().await?.error_for_status()?.bytes().await }.await;
            Call { at, took: sent.elapsed(), is_post, is_lost: answer.is_err() }
        }));
        at += Duration::from_secs_f64(-(1.0 - random.random::<f64>()).ln() / CALLS_A_SECOND);
    }
    join_all(calls).await.into_iter().map(Result::unwrap).collect()
}
