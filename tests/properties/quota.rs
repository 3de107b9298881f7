//! What the dependency receives keeps to the rate, whatever waits, is refused, is dropped or reloads.

use std::{
    io,
    sync::{Arc, Mutex},
};

use proptest::prelude::*;
use testbed::{ms, secs};
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt, service_fn, util::Either};
use tower_seawall::{BulkheadLayer, OnError, Policy, RateLimitLayer, rate_limit::Rate};

use crate::check;

#[test]
fn sends_keep_to_the_rate_and_every_token_comes_back() {
    // The gap before it, its cost, its latency, and its caller's patience.
    let call = (0..300u64, 0..4u32, 0..1500u64, 1..4000u64);
    let settings =
        (3..12u32, prop::option::of(3..6u32), 0..3000u64, 1..4usize, 1..8usize, any::<bool>());
    check((settings, prop::collection::vec(call, 1..60)), async |(settings, calls)| {
        let (tokens, burst, max_wait, slots, queue, is_policy) = settings;
        let rate = Rate::per_second(tokens).max_wait(ms(max_wait));
        let rate = burst.map_or(rate, |burst| rate.burst(burst));
        let policy = Policy::new("crm")
            .rate_limit(rate)
            .bulkhead(|it| it.limit(slots).queue(queue, secs(2)));
        let cost = |&(cost, _): &(u32, u64)| cost;
        let layer = policy.clone().on_error().unwrap().cost_by(cost);
        let limit = RateLimitLayer::builder(OnError::new(), rate).cost_by(cost).build().unwrap();
        let bulkhead = BulkheadLayer::builder(OnError::new(), slots).queue(queue, secs(2));

        let sends = Arc::new(Mutex::new(Vec::new()));
        let record = sends.clone();
        let dependency = service_fn(move |(cost, latency): (u32, u64)| {
            record.lock().unwrap().push((Instant::now(), cost));
            async move {
                sleep(ms(latency)).await;
                io::Result::Ok(())
            }
        });
        let service = match is_policy {
            true => Either::Left(layer.layer(dependency)),
            false => Either::Right((limit, bulkhead.build().unwrap()).layer(dependency)),
        };
        for (gap, cost, latency, patience) in calls {
            sleep(ms(gap)).await;
            tokio::spawn(timeout(ms(patience), service.clone().oneshot((cost, latency))));
            if gap % 7 == 0 {
                layer.reload(policy.clone()).unwrap();
            }
        }
        sleep(secs(10)).await;
        let (start, all) = (Instant::now(), burst.unwrap_or(tokens));
        service.oneshot((all, 0)).await.unwrap();
        assert_eq!(start.elapsed(), secs(0));

        let sends = sends.lock().unwrap();
        for (first, (from, _)) in sends.iter().enumerate() {
            let mut spent = 0;
            for (to, cost) in &sends[first..] {
                spent += cost;
                let millis = (*to - *from).as_millis() as u32;
                let allowed = burst
                    .map_or(tokens * (1 + millis / 1000), |burst| burst + tokens * millis / 1000);
                assert!(spent <= allowed, "{spent} tokens in {millis} ms");
            }
        }
    });
}
