//! The default cooldown probes by what is at stake.

use std::time::Duration;

use futures_util::future::join_all;
use testbed::{ms, secs};

use crate::{
    client::{Client, STACKS, Settings, Stack, lost},
    dependency::{BROKEN, Dependency, OK},
};

/// The times between probes at `rate` calls a second, once the outage is `age` old.
async fn gaps(settings: Settings, stack: Stack, age: Duration, rate: u32) -> Vec<Duration> {
    let dependency = Dependency::new(|_| BROKEN);
    let client = Client::with(settings, stack, &dependency);
    client.trip("/orders").await;
    client.until(age).await;
    client.load(rate, secs(800) / rate).await;
    let probes = Vec::from_iter(dependency.hits().into_iter().filter(|hit| hit.at >= age));
    assert!(probes.len() > 3, "{stack:?}");
    probes.windows(2).map(|pair| pair[1].at - pair[0].at).collect()
}

#[tokio::test(start_paused = true)]
async fn probe_follows_40_rejections() {
    for stack in STACKS {
        let gaps = gaps(Settings::default(), stack, secs(600), 100).await;
        assert!(gaps.iter().all(|&gap| gap == ms(410)), "{stack:?}: {gaps:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn probes_are_at_least_50_ms_apart() {
    for stack in STACKS {
        let gaps = gaps(Settings::default(), stack, secs(600), 2000).await;
        assert!(gaps.iter().all(|gap| (ms(50)..ms(65)).contains(gap)), "{stack:?}: {gaps:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn few_calls_probe_within_a_tenth_of_the_outages_age_and_30_seconds() {
    for (age, range) in [(secs(10), ms(250)..=secs(1)), (secs(86_400), secs(25)..=secs(30))] {
        let client = Client::new(Stack::Policy, &Dependency::new(|_| BROKEN));
        client.trip("/orders").await;
        client.until(age).await;
        client.post("/orders").await;
        assert!(range.contains(&client.breaker().retry_after.unwrap()), "{:?}", client.breaker());
    }
}

#[tokio::test(start_paused = true)]
async fn cooldown_that_the_user_set_is_exact() {
    for stack in STACKS {
        let settings = Settings { cooldown: Some(ms(995)), ..Settings::default() };
        let gaps = gaps(settings, stack, secs(600), 100).await;
        assert!(gaps.iter().all(|&gap| gap == secs(1)), "{stack:?}: {gaps:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn bare_breaker_probes_one_call_at_a_time_and_needs_three_successes() {
    let client =
        Client::new(Stack::BareBreaker, &Dependency::phases([(ms(0), BROKEN), (secs(1), OK)]));
    client.trip("/orders").await;
    client.until(secs(1)).await;
    for rejected in [9, 9, 9, 0] {
        assert_eq!(lost(&join_all((0..10).map(|_| client.get("/orders"))).await), rejected);
    }
}
