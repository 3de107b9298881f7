//! The hand-written atomic protocols under loom. `.ci/loom` runs them.

use std::{
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{FutureExt, future};
use loom::{future::block_on, sync::atomic, thread};
use tokio::time::Instant;
use tower::{Layer, Service, service_fn};

use crate::{
    BulkheadLayer, CircuitBreakerLayer, OnError, Protect,
    breaker::{CircuitBreakerBuilder, State, Trip},
    hedge::traffic::Traffic,
    retry::Budget,
};

/// Explores `model` with up to this many preemptions. The runtime is for the timers, which never fire.
fn explore(preemptions: usize, model: fn()) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let (_in_runtime, runs) = (runtime.enter(), Arc::new(AtomicUsize::new(0)));
    let (mut loom, counter) = (loom::model::Builder::new(), runs.clone());
    loom.preemption_bound.get_or_insert(preemptions);
    loom.check(move || {
        counter.fetch_add(1, Relaxed);
        model();
    });
    println!("{runs:?} interleavings");
}

/// Runs `work` on this many threads, giving each its number.
fn together<T: Send + 'static>(
    threads: usize,
    work: impl Fn(usize) -> T + Clone + Send + 'static,
) -> Vec<T> {
    let spawn = |number| {
        let work = work.clone();
        thread::Builder::new().stack_size(1 << 17).spawn(move || work(number)).unwrap()
    };
    let threads: Vec<_> = (0..threads).map(spawn).collect();
    threads.into_iter().map(|thread| thread.join().unwrap()).collect()
}

fn queued(limit: usize, length: usize) -> BulkheadLayer {
    BulkheadLayer::builder(OnError::new(), limit).queue(length, Duration::MAX).build().unwrap()
}

fn assert_empty(bulkhead: &BulkheadLayer) {
    assert_eq!((bulkhead.snapshot().in_flight, bulkhead.snapshot().queued), (0, 0));
}

#[test]
fn one_slot_is_never_held_twice_and_no_waiter_is_left_asleep() {
    fn model<const QUEUE: usize>() {
        let (bulkhead, running) = (queued(1, QUEUE), Arc::new(atomic::AtomicUsize::new(0)));
        let shared = bulkhead.clone();
        let admitted = together(3, move |_| {
            let alone = || async {
                assert_eq!(running.fetch_add(1, Relaxed), 0);
                io::Result::Ok(running.fetch_sub(1, Relaxed))
            };
            block_on(shared.run(alone)).is_ok()
        });
        assert!(admitted.iter().filter(|admitted| **admitted).count() > QUEUE.min(2));
        assert_empty(&bulkhead);
    }
    explore(3, model::<0>);
    explore(2, model::<3>);
}

#[test]
fn waiter_that_is_dropped_as_it_is_served_passes_its_slot_on() {
    explore(2, || {
        let bulkhead = queued(1, 2);
        let mut service = bulkhead.layer(service_fn(|()| future::ready(io::Result::Ok(()))));
        let calls = Arc::new([(); 3].map(|()| Mutex::new(Some(service.call(())))));
        together(3, move |number| {
            let call = calls[number].lock().unwrap().take().unwrap();
            assert!(number < 2 || block_on(call).is_ok());
        });
        assert_empty(&bulkhead);
    });
}

#[test]
fn growing_the_limit_wakes_a_caller_that_is_just_arriving() {
    explore(3, || {
        let bulkhead = queued(1, 1);
        let holder = bulkhead.layer(service_fn(|()| future::pending::<io::Result<()>>())).call(());
        let shared = bulkhead.clone();
        together(2, move |number| match number {
            0 => shared.resize(2).unwrap(),
            _ => block_on(shared.run(|| future::ready(io::Result::Ok(())))).unwrap(),
        });
        drop(holder);
        assert_empty(&bulkhead);
    });
}

fn breaker(failures: usize, cooldown: Duration) -> CircuitBreakerBuilder<OnError> {
    CircuitBreakerLayer::builder(OnError::new(), "model")
        .trip(Trip::consecutive(failures))
        .cooldown(cooldown)
}

fn finish(breaker: &CircuitBreakerLayer, outcome: Result<(), &'static str>) {
    let _ = breaker.run(|| future::ready(outcome)).now_or_never().unwrap();
}

#[test]
fn half_open_breaker_admits_one_probe() {
    explore(3, || {
        let breaker = breaker(1, Duration::from_nanos(1)).build().unwrap();
        finish(&breaker, Err("down"));
        let service = breaker.layer(service_fn(|()| future::pending::<io::Result<()>>()));
        let _calls = together(3, move |_| service.clone().call(()));
        assert_eq!(breaker.snapshot().rejections, 2);
    });
}

#[test]
fn each_transition_is_announced_once_and_in_order() {
    explore(3, || {
        let changes = Arc::new(Mutex::new(Vec::new()));
        let record = changes.clone();
        let breaker = breaker(1, Duration::MAX)
            .on_change(move |change| record.lock().unwrap().push((change.from, change.to)));
        let breaker = breaker.build().unwrap();
        let shared = breaker.clone();
        together(
            3,
            move |number| if number == 0 { shared.reset() } else { finish(&shared, Err("down")) },
        );

        let (snapshot, changes) = (breaker.snapshot(), changes.lock().unwrap());
        let last = changes
            .iter()
            .try_fold(State::Closed, |state, &(from, to)| (from == state).then_some(to));
        let trips = changes.iter().filter(|(_, to)| *to == State::Open).count();
        assert_eq!((last, trips as u64), (Some(snapshot.state), snapshot.trips));
    });
}

#[test]
fn success_that_follows_a_failure_is_never_skipped() {
    explore(3, || {
        let breaker = breaker(2, Duration::MAX).build().unwrap();
        let shared = breaker.clone();
        together(2, move |number| {
            if number == 0 {
                finish(&shared, Err("down"));
            }
            finish(&shared, Ok(()));
        });
        finish(&breaker, Err("down"));
        assert_eq!(breaker.state(), State::Closed);
    });
}

#[test]
fn budget_neither_loses_nor_invents_a_token() {
    explore(3, || {
        let budget = Budget::builder().tokens(2).per_success(1.0).per_second(0.0).build().unwrap();
        assert!(budget.withdraw(Instant::now()));
        let shared = budget.clone();
        let done = together(3, move |number| {
            if number == 0 { shared.reward() } else { shared.withdraw(Instant::now()) }
        });
        let spent = done[1..].iter().filter(|paid| **paid).count();
        assert!(done[0] && spent >= 1);
        assert_eq!(budget.available(), (2 - spent) as f64);
    });
}

#[test]
fn outage_gets_one_hedge_at_most() {
    explore(3, || {
        let traffic = Arc::new(Traffic::default());
        let hedged = together(3, move |_| traffic.is_worth_hedging(traffic.begin()));
        assert_eq!(hedged.iter().filter(|hedged| **hedged).count(), 1);
    });
}
