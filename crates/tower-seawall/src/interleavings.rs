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
    BulkheadLayer, CircuitBreakerLayer, ErrorKind, LoopGuardLayer, OnError, Protect,
    RateLimitLayer,
    breaker::{CircuitBreakerBuilder, State, Trip},
    driver::traffic::Traffic,
    keyed::{Factory, Key, KeyLimits, Keyed},
    rate_limit::Rate,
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
fn per_thread_counts_neither_hide_a_free_slot_nor_add_one() {
    fn model<const QUEUE: usize>() {
        let bulkhead = queued(2, QUEUE);
        bulkhead.split_count();
        let service = bulkhead.layer(service_fn(|()| future::pending::<io::Result<()>>()));
        drop([service.clone().call(()), service.clone().call(())]);

        let _calls = together(2, move |_| [service.clone().call(()), service.clone().call(())]);
        assert_eq!((bulkhead.snapshot().in_flight, bulkhead.snapshot().queued), (2, QUEUE));
    }
    explore(2, model::<0>);
    explore(1, model::<2>);

    explore(2, || {
        let bulkhead = queued(2, 0);
        bulkhead.split_count();
        let shared = bulkhead.clone();
        together(2, move |number| {
            let call = || block_on(shared.run(|| future::ready(io::Result::Ok(())))).unwrap();
            call();
            if number == 0 { shared.resize(2).unwrap() } else { call() }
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
        assert!(budget.withdraw(1, Instant::now()));
        let shared = budget.clone();
        let done = together(3, move |number| {
            if number == 0 { shared.reward(false) } else { shared.withdraw(1, Instant::now()) }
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

#[test]
fn loop_guard_refuses_a_call_whose_failures_were_counted_beside_a_success() {
    explore(3, || {
        let guard = LoopGuardLayer::builder().repeats(2).build().unwrap();
        let tool =
            guard.layer(service_fn(|fails| future::ready(if fails { Err("no") } else { Ok(()) })));
        let call = move |fails| tool.clone().call(fails).now_or_never().unwrap();
        let shared = call.clone();
        together(3, move |number| drop(shared(number > 0)));
        assert_eq!(call(true).unwrap_err().kind(), ErrorKind::LoopDetected);
    });
}

#[test]
fn rate_limit_gives_its_last_token_once_and_forgets_waiters_that_are_dropped() {
    explore(3, || {
        let hour = Duration::from_secs(3600);
        let limit = RateLimitLayer::new(Rate::new(1, hour).max_wait(3 * hour / 2));
        let service = limit.layer(service_fn(|()| future::ready(io::Result::Ok(()))));
        let start = move || service.clone().call(()).now_or_never().map(|outcome| outcome.is_ok());
        let shared = start.clone();
        let outcomes = together(3, move |_| shared());
        assert_eq!(outcomes.iter().filter(|outcome| **outcome == Some(true)).count(), 1);
        // With a debt left over, the wait would be too long, and this call would be refused.
        assert_eq!(start(), None);
    });
}

#[test]
fn keys_that_arrive_together_get_one_state_each_and_stay_within_their_bound() {
    /// Numbers the states that it makes. The calls with no key have 0.
    struct Numbers(AtomicUsize);

    impl Factory for Numbers {
        type State = usize;

        fn limits(&self, _: &usize) -> Option<KeyLimits> {
            Some(KeyLimits { max: 1, ..KeyLimits::default() })
        }

        fn make(&self, _: Option<Key>) -> usize {
            self.0.fetch_add(1, Relaxed)
        }

        fn must_stay(_: &usize, _is_idle: bool) -> bool {
            true
        }
    }

    explore(3, || {
        let keyed = Arc::new(Keyed::new(Numbers(AtomicUsize::new(0))));
        let states = together(3, move |number| {
            *keyed.get(Key(["a", "a", "b"][number].into(), None), &keyed.guard())
        });
        let [a, same, b] = states[..] else { unreachable!() };
        assert!(a == same && (a == 0) != (b == 0), "{states:?}");
    });
}
