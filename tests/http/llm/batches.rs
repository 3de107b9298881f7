//! A batch of 3,000 chat calls, 64 at once, against a provider's quota. To see the figures:
//!
//!     cargo test --release --test http batches -- --include-ignored --nocapture

use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use testbed::ms;
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};
use tower_seawall::Policy;

use super::{
    provider::{
        Format::{self, *},
        LATENCY, OUTPUT_TOKENS, Provider, input_tokens,
    },
    script::{Api, CHAT, Reply, TOKEN, post, text},
};

const CALLS: usize = 3000;
const AT_ONCE: usize = 64;
const AMPLE: f64 = 1e9;

#[derive(Debug)]
struct Outcome {
    lost: usize,
    refused: usize,
    /// The shortest possible time, as a share of the time taken.
    pace: f64,
}

impl Outcome {
    fn is_on_target(&self) -> bool {
        self.lost == 0 && self.refused * 50 <= CALLS && self.pace >= 0.9
    }
}

async fn run(policy: Policy, format: Format, limits: [f64; 2], others: f64, seed: u64) -> Outcome {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut call = || {
        let text = "x".repeat(random.random_range(400..=4000));
        (format!(r#"{{"model":"m","messages":"{text}"}}"#), ms(random.random_range(0..30)))
    };
    let calls: Vec<_> = (0..CALLS).map(|_| call()).collect();
    let tokens = calls.iter().map(|(body, _)| input_tokens(body) + OUTPUT_TOKENS).sum();

    // The time to be given all that is needed, and the time that the callers take at best.
    let to_make =
        |share: f64| (share * CALLS as f64 / AT_ONCE as f64).ceil() * LATENCY.as_secs_f64();
    let to_be_given = |needed: f64, limit: f64| {
        let each_minute = limit * (1.0 - others);
        let windows = (needed / each_minute).ceil() - 1.0;
        match format.has_windows() {
            true => windows * 60.0 + to_make(1.0 - windows * each_minute / needed),
            false => (needed - limit) / each_minute * 60.0 + LATENCY.as_secs_f64(),
        }
    };
    let best =
        to_be_given(CALLS as f64, limits[0]).max(to_be_given(tokens, limits[1])).max(to_make(1.0));

    let (provider, start) = (Provider::new(format, limits, others), Instant::now());
    let policy = policy.seed(seed).http().unwrap();
    let outcomes = stream::iter(calls).map(async |(body, lag)| {
        let client = policy.layer(service_fn(|request| provider.clone().answer(request, lag)));
        let response = client.oneshot(post(CHAT, &body)).await.ok()?;
        response.status().is_success().then_some(response.collect().await.ok()?)
    });
    let lost = outcomes
        .buffer_unordered(AT_ONCE)
        .filter(|it| std::future::ready(it.is_none()))
        .count()
        .await;
    Outcome { lost, refused: provider.refused(), pace: best / start.elapsed().as_secs_f64() }
}

/// Runs each of these quotas of requests and tokens, with that share spent by others, in every format.
async fn meets_its_targets(cases: &[([f64; 2], f64)]) {
    let mut misses = Vec::new();
    for format in [OpenAi, Anthropic, Azure, AzureWindow, AzureBare, GitHub, Ietf, IetfRenamed] {
        for (seed, &(limits @ [requests, tokens], others)) in (0..).zip(cases) {
            let in_requests = [requests.min(tokens / 800.0).round(), AMPLE];
            let limits = if format.counts_tokens() { limits } else { in_requests };
            let outcome = run(Policy::llm("model"), format, limits, others, seed).await;
            println!("{format:?} {limits:?}, others {others}: {outcome:.3?}");
            misses.extend((!outcome.is_on_target()).then_some((format, limits, others, outcome)));
        }
    }
    assert!(misses.is_empty(), "{misses:?}");
}

#[tokio::test(start_paused = true)]
async fn batch_keeps_to_its_quota_in_every_format() {
    meets_its_targets(&[([500.0, AMPLE], 0.0)]).await;
}

#[tokio::test(start_paused = true)]
async fn batch_keeps_to_a_quota_that_it_shares() {
    meets_its_targets(&[([AMPLE, 200e3], 0.5)]).await;
}

#[tokio::test(start_paused = true)]
#[ignore = "takes minutes, unless it is built with --release"]
async fn batch_keeps_to_quotas_drawn_at_random() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut draw = || f64::from(random.random_range(100..2000));
    let drawn = (0..22).map(|_| [draw(), 1000.0 * draw()]);
    let quotas = [[500.0, AMPLE], [AMPLE, 200e3], [1200.0, 900e3]].into_iter().chain(drawn);
    meets_its_targets(&quotas.flat_map(|it| [(it, 0.0), (it, 0.5)]).collect::<Vec<_>>()).await;
}

#[tokio::test(start_paused = true)]
async fn batch_loses_nothing_with_only_the_waits_in_geminis_refusals() {
    for requests in [60.0, 500.0] {
        let outcome = run(Policy::llm("model"), Gemini, [requests, AMPLE], 0.0, 1).await;
        println!("Gemini {requests}: {outcome:.3?}");
        assert!(outcome.lost == 0 && outcome.pace >= 0.9, "{outcome:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn batch_misses_its_targets_without_pacing() {
    let outcome = run(Policy::llm("model").pace(false), OpenAi, [500.0, AMPLE], 0.0, 1).await;
    println!("Unpaced: {outcome:.3?}");
    assert!(!outcome.is_on_target());
}

#[tokio::test(start_paused = true)]
async fn batch_that_is_started_all_at_once_waits_for_slots() {
    let api = Api::llm([Reply::json(200, "{").after(ms(1500), "}")]);
    let start = Instant::now();
    let unread = futures_util::future::join_all((0..CALLS).map(|_| api.chat())).await;
    assert!(start.elapsed() < ms(10_000), "{:?}", start.elapsed());
    for response in unread {
        assert_eq!(text(response).await, "{}");
    }
    assert_eq!(api.hits(), CALLS);
}

#[tokio::test(start_paused = true)]
async fn waiting_calls_take_the_slots_of_streams_that_are_left_unread() {
    let api = Api::llm([Reply::events(&[]).after(ms(1500), TOKEN).after(ms(10), TOKEN)]);
    let start = Instant::now();
    let unread = futures_util::future::join_all((0..CALLS).map(|_| api.stream())).await;
    // The slots come back after a minute, twice.
    assert!((120..130).contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());
    for response in unread {
        assert_eq!(text(response).await, TOKEN.repeat(2));
    }
}
