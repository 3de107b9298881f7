//! The layers against simple reference models, under random orders of calls, results, drops and time.
//!
//! `SEAWALL_SEED=7 cargo test --test properties` draws other cases.

mod breaker;
mod budget;
mod bulkhead;
mod cancellation;
mod quota;
mod replay;
mod stale;
mod writes;

use std::pin::Pin;

use futures_util::FutureExt;
use proptest::{
    strategy::Strategy,
    test_runner::{Config, RngSeed, TestRunner},
};
use tokio::{runtime::Builder, task::coop::unconstrained};

const CASES: u32 = 400;

/// Checks `property` on seeded cases, each on a paused clock of its own, and shrinks a failure.
fn check<S: Strategy>(cases: S, property: impl AsyncFn(S::Value)) {
    run(CASES, cases, |case| {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(unconstrained(property(case)));
    });
}

fn run<S: Strategy>(count: u32, cases: S, property: impl Fn(S::Value)) {
    let seed =
        std::env::var("SEAWALL_SEED").map_or(1, |seed| seed.parse().expect("a whole number"));
    println!("SEAWALL_SEED={seed}");
    let config = Config {
        cases: count,
        rng_seed: RngSeed::Fixed(seed),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&cases, |case| {
        property(case);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("with SEAWALL_SEED={seed}: {failure}"));
}

fn poll_once<F: Future + ?Sized>(future: &mut Pin<Box<F>>) -> Option<F::Output> {
    future.as_mut().now_or_never()
}
