//! The layers against simple reference models, under random orders of calls, results, drops and time.

mod breaker;
mod budget;
mod bulkhead;
mod cancellation;
mod replay;

use std::pin::Pin;

use futures_util::FutureExt;
use proptest::{
    strategy::Strategy,
    test_runner::{Config, RngSeed, TestRunner},
};
use tokio::task::coop::unconstrained;

const CASES: u32 = 400;

/// Checks `property` on seeded cases, each on a paused clock of its own, and shrinks a failure.
fn check<S: Strategy>(cases: S, property: impl AsyncFn(S::Value)) {
    let config = Config {
        cases: CASES,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let outcome = TestRunner::new(config).run(&cases, |case| {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(unconstrained(property(case)));
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

fn poll_once<F: Future + ?Sized>(future: &mut Pin<Box<F>>) -> Option<F::Output> {
    future.as_mut().now_or_never()
}
