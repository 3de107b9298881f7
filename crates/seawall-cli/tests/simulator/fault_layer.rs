use std::{io, time::Duration};

use tokio::time::{Instant, advance, timeout};
use tower_seawall::{
    Error, Protect,
    fault::{Fault, FaultLayer, InjectedError},
};

const SECOND: Duration = Duration::from_secs(1);

fn layer(faults: impl IntoIterator<Item = Fault>, seed: u64) -> FaultLayer {
    let builder = FaultLayer::builder().seed(seed);
    faults.into_iter().fold(builder, |builder, fault| builder.fault(fault)).build().unwrap()
}

/// When the inner service was called.
async fn call(layer: &FaultLayer) -> Result<Instant, Error> {
    layer.run(|| std::future::ready(io::Result::Ok(Instant::now()))).await
}

#[tokio::test(start_paused = true)]
async fn error_strikes_only_within_its_time() {
    let faults = layer([Fault::error().from(SECOND).until(SECOND * 2)], 1);
    call(&faults).await.unwrap();
    advance(SECOND).await;
    assert!(call(&faults).await.unwrap_err().downcast_ref::<InjectedError>().is_some());
    advance(SECOND).await;
    call(&faults).await.unwrap();
    assert_eq!(faults.injected(), 1);
}

#[tokio::test(start_paused = true)]
async fn delays_add_up_and_come_before_the_inner_call() {
    let (faults, start) = (layer([Fault::delay(SECOND), Fault::delay(SECOND)], 1), Instant::now());
    assert_eq!(call(&faults).await.unwrap() - start, SECOND * 2);
}

#[tokio::test(start_paused = true)]
async fn first_error_ends_the_attempt_after_the_waits_so_far() {
    let faults = layer([Fault::delay(SECOND), Fault::error_after(SECOND), Fault::hang()], 1);
    let start = Instant::now();
    call(&faults).await.unwrap_err();
    assert_eq!(start.elapsed(), SECOND * 2);
}

#[tokio::test(start_paused = true)]
async fn hang_outlasts_its_fault() {
    let faults = layer([Fault::hang().until(SECOND)], 1);
    timeout(SECOND * 3600, call(&faults)).await.unwrap_err();
    call(&faults).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn seed_decides_which_share_of_attempts_fail() {
    let mut patterns = Vec::new();
    for seed in [1, 1, 2] {
        let (faults, mut failed) = (layer([Fault::error().share(0.2)], seed), Vec::new());
        for _ in 0..2000 {
            failed.push(call(&faults).await.is_err());
        }
        assert!((340..=460).contains(&faults.injected()));
        patterns.push(failed);
    }
    assert!(patterns[0] == patterns[1] && patterns[1] != patterns[2]);
}

#[test]
fn builder_names_the_setting_that_is_wrong() {
    for (fault, field) in [
        (Fault::error().share(20.0), "fault.share"),
        (Fault::error().share(f64::NAN), "fault.share"),
        (Fault::hang().from(SECOND).until(SECOND), "fault.until"),
    ] {
        assert_eq!(FaultLayer::builder().fault(fault).build().unwrap_err().field(), field);
    }
}
