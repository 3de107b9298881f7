//! A server stops under 100 calls a second, and comes back or does not.

use std::time::Duration;

use futures_util::future::{join, join_all};
use testbed::{ms, secs};
use tokio::time::{Instant, sleep, sleep_until};
use tower_seawall::{BoxError, Error};

use crate::{
    client::{Client, Kind, Outcome, Stack, losses, was_cut_off},
    server::Server,
};

const BETWEEN_CALLS: Duration = ms(10);
const HEALTHY: Duration = ms(500);
const RESTARTS: [Duration; 3] = [ms(150), ms(500), ms(1500)];

struct Call {
    began: Instant,
    ended: Instant,
    outcome: Outcome,
}

/// Starts calls at a steady rate for this long, and waits for them all.
async fn call_steadily(client: &Client, length: Duration) -> Vec<Call> {
    let start = Instant::now();
    let call = async |number| {
        sleep_until(start + BETWEEN_CALLS * number).await;
        let began = Instant::now();
        let outcome = (client.call)(number).await;
        Call { began, ended: Instant::now(), outcome }
    };
    join_all((0..length.div_duration_f64(BETWEEN_CALLS) as u32).map(call)).await
}

/// The outcomes of the calls before, during and after a restart.
async fn restart(kind: Kind, stack: Stack, down_for: Duration) -> Vec<Outcome> {
    let server = Server::new();
    let running = server.start();
    let client = Client::new(kind, stack, &server.port.url());
    let restart = async {
        sleep(HEALTHY).await;
        running.stop().await;
        sleep(down_for).await;
        server.start()
    };
    let (calls, _running) = join(call_steadily(&client, down_for + HEALTHY * 3), restart).await;
    if kind != Kind::Get {
        server.assert_no_call_ran_twice();
    }
    calls.into_iter().map(|call| call.outcome).collect()
}

/// Runs every restart through both stacks at once. Only `is_excused` errors may reach the caller.
async fn assert_no_loss(kind: Kind, is_excused: fn(&BoxError) -> bool) {
    let cases =
        Stack::DEFAULTS.iter().flat_map(|&stack| RESTARTS.map(|down_for| (stack, down_for)));
    let lost = join_all(cases.map(async |(stack, down_for)| {
        let outcomes = restart(kind, stack, down_for).await;
        let lost = losses(&outcomes, is_excused);
        (!lost.is_empty()).then(|| format!("{stack:?}, down for {down_for:?}: {lost:?}\n"))
    }));
    let lost: String = lost.await.into_iter().flatten().collect();
    assert!(lost.is_empty(), "calls were lost:\n{lost}");
}

#[tokio::test]
async fn bare_clients_lose_the_calls_of_a_restart() {
    for kind in [Kind::Get, Kind::Grpc] {
        let outcomes = restart(kind, Stack::Bare, RESTARTS[0]).await;
        assert!(outcomes.iter().any(Result::is_err), "{kind:?}");
        assert!(outcomes[0].is_ok(), "{kind:?}");
    }
}

#[tokio::test]
async fn restart_loses_no_get() {
    assert_no_loss(Kind::Get, |_| false).await;
}

#[tokio::test]
async fn restart_loses_no_grpc_call_and_runs_none_twice() {
    assert_no_loss(Kind::Grpc, |_| false).await;
}

#[tokio::test]
async fn restart_loses_no_unsent_post_and_runs_none_twice() {
    assert_no_loss(Kind::PostWithoutRedirects, was_cut_off).await;
}

/// Its connect error may have come after a redirect, so only a POST that was held back is safe.
#[tokio::test]
async fn restart_loses_only_the_posts_that_were_handed_to_a_client_that_follows_redirects() {
    let is_reqwests = |error: &BoxError| {
        error
            .downcast_ref::<Error>()
            .is_some_and(|it| it.downcast_ref::<reqwest::Error>().is_some())
    };
    assert_no_loss(Kind::Post, is_reqwests).await;
}

#[tokio::test]
async fn calls_fail_at_once_after_the_first_2_seconds_of_a_long_outage() {
    let check = async |(kind, stack)| {
        let server = Server::new();
        let running = server.start();
        let client = Client::new(kind, stack, &server.port.url());
        let stop = async {
            sleep(HEALTHY).await;
            running.stop().await;
            Instant::now()
        };
        let (calls, stopped) = join(call_steadily(&client, HEALTHY + secs(4)), stop).await;

        // The client learns of the outage only from the calls that fail.
        let waiting_ends = stopped + secs(2) + BETWEEN_CALLS * 25;
        let late: Vec<_> = calls.iter().filter(|call| call.began > waiting_ends).collect();
        assert!(late.len() > 50 && late.iter().all(|call| call.outcome.is_err()));
        // A probe goes to the server, and may then wait for its retry.
        let slow = late.iter().filter(|call| call.ended > call.began + ms(50)).count();
        assert!(slow * 10 <= late.len(), "{kind:?}, {stack:?}: {slow} of {} waited", late.len());
        let held = |call: &&Call| call.ended > call.began.max(waiting_ends) + secs(1);
        assert_eq!(calls.iter().filter(held).count(), 0, "{kind:?}, {stack:?}");
    };
    let cases = [Kind::Get, Kind::Grpc].map(|kind| Stack::DEFAULTS.map(|stack| (kind, stack)));
    join_all(cases.into_iter().flatten().map(check)).await;
}
