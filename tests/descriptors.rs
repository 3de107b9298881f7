//! Alone in its process, since it counts that process's descriptors.
#![cfg(target_os = "linux")]

use std::{io, sync::Barrier, thread};

use futures_util::FutureExt;
use testbed::secs;
use tokio::{runtime::Builder, task::yield_now};
use tower_seawall::{Protect, TimeoutLayer};

const THREADS: usize = 300;

fn open_descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

#[test]
fn pooled_timers_keep_no_dropped_runtime_open() {
    let call = || TimeoutLayer::new(secs(30)).run(|| yield_now().map(io::Result::Ok));
    let one_call = |mut runtime: Builder| {
        let runtime = runtime.enable_all().build().unwrap();
        runtime
            .block_on(async { (call().await.unwrap(), tokio::spawn(call()).await.unwrap()) })
            .1
            .unwrap();
    };
    // tokio's signal handling opens a few for good.
    one_call(Builder::new_current_thread());
    let (before, all_done, one_at_a_time) =
        (open_descriptors(), Barrier::new(THREADS + 1), std::sync::Mutex::new(()));
    let after = thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                let turn = one_at_a_time.lock();
                one_call(Builder::new_current_thread());
                one_call(Builder::new_multi_thread());
                drop(turn);
                (all_done.wait(), all_done.wait())
            });
        }
        (all_done.wait(), open_descriptors(), all_done.wait()).1
    });
    assert_eq!(after, before);
}
