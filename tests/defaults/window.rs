//! After a trip under strain, calls return through a window.

use std::time::Duration;

use testbed::{ms, secs};
use tower_seawall::breaker::State;

use crate::{
    client::{Client, STACKS, Settings, lost, steadily},
    dependency::{DOWN, Dependency, OK},
};

/// The window's size every 10 ms while there is one, under 100 calls a second.
async fn windows(client: &Client, length: Duration) -> Vec<(Duration, usize)> {
    let mut sizes = Vec::new();
    steadily(100, length, |number| {
        let size = client.breaker().open.first().and_then(|open| open.window);
        sizes.extend(size.map(|size| (ms(10) * number, size)));
        client.get("/orders")
    })
    .await;
    sizes
}

#[tokio::test(start_paused = true)]
async fn window_grows_from_2_and_is_lifted_5_seconds_after_it_was_last_needed() {
    for stack in STACKS {
        let client = Client::new(stack, &Dependency::overloaded_and_then(|_| (200, ms(200))));
        let sizes = windows(&client, secs(15)).await;
        assert!(sizes[0].1 == 2 && sizes.is_sorted_by_key(|it| it.1), "{stack:?}: {sizes:?}");
        let enough = sizes.iter().find(|it| it.1 > 20).unwrap().0;
        let unneeded_for = sizes.last().unwrap().0 - enough;
        assert!((ms(4500)..ms(5100)).contains(&unneeded_for), "{stack:?}: {unneeded_for:?}");
        assert_eq!(client.breaker().state, State::Closed);
    }
}

#[tokio::test(start_paused = true)]
async fn window_shrinks_while_latency_climbs_and_grows_back() {
    for stack in STACKS {
        let latency = |at: Duration| ms(if (6..9).contains(&at.as_secs()) { 400 } else { 100 });
        let client =
            Client::new(stack, &Dependency::overloaded_and_then(move |at| (200, latency(at))));
        let sizes = windows(&client, secs(12)).await;
        let [before, during, after] =
            [6, 9, 11].map(|at| sizes.iter().find(|it| it.0 == secs(at)).unwrap().1);
        assert!(during * 2 < before && after >= 10, "{stack:?}: {before}, {during}, {after}");
    }
}

#[tokio::test(start_paused = true)]
async fn failures_close_the_window_and_open_the_breaker_again() {
    for stack in STACKS {
        let dependency = Dependency::overloaded_and_then(|at| if at < secs(6) { OK } else { DOWN });
        let client = Client::new(stack, &dependency);
        assert!(!windows(&client, secs(12)).await.is_empty());
        let hits = dependency.hits().iter().filter(|hit| hit.at > secs(7)).count();
        assert!(hits < 25, "{stack:?}: {hits}");
    }
}

#[tokio::test(start_paused = true)]
async fn dependency_that_has_become_slower_for_good_is_not_locked_out() {
    for stack in STACKS {
        // Before the probes, or only once they have set the window's measure.
        for slows_at in [secs(4), secs(6)] {
            let answer = move |at| if at < slows_at { OK } else { (200, ms(300)) };
            let client = Client::new(stack, &Dependency::overloaded_and_then(answer));
            let calls = client.load(100, secs(30)).await;
            assert_eq!(lost(&calls[2000..]), 0, "{stack:?}, {slows_at:?}");
            assert_eq!(client.breaker().state, State::Closed);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn there_is_no_window_without_strain_or_with_a_cooldown_that_the_user_set() {
    for stack in STACKS {
        let plain = Client::new(stack, &Dependency::restarting(secs(3)));
        assert_eq!(windows(&plain, secs(6)).await, [], "{stack:?}");
        let own = Settings { cooldown: Some(ms(500)), ..Settings::default() };
        let own = Client::with(own, stack, &Dependency::overloaded_and_then(|_| OK));
        assert_eq!(windows(&own, secs(6)).await, [], "{stack:?}");
        assert!(plain.breaker().trips > 0 && own.breaker().trips > 0);
    }
}
