//! Nanoseconds for a call that chooses a replica, beside one host and beside tower's balancer.

#[path = "overhead/driver.rs"]
mod driver;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tower::{
    Layer, Service,
    balance::p2c,
    discover::ServiceList,
    load::{CompleteOnResponse, PeakEwmaDiscover},
};
use tower_seawall::{BalanceLayer, CircuitBreakerLayer, Policy, Replicas, balance::Connect};

use crate::driver::{Inner, Load, Order, RUNTIME, drive, finish, time};

const ROUNDS: usize = 15;
const CALLS: u64 = 200_000;

/// The contenders take turns, and each time is the median of its rounds.
fn main() {
    println!(
        "| Replicas | Threads | Breaker, one host | `BalanceLayer` | `Policy`, one host | `Policy` | tower |"
    );
    println!("|---|---|---|---|---|---|---|");
    let order = |number| (Order { number, waits: true, fails: false }, true);
    let policy = || Policy::new("bench").metrics(false);
    for (count, threads) in [(3, 1), (3, 2), (1000, 1), (1000, 2)] {
        let (load, each) = (Load { threads, ..Load::ONE }, Connect::new(|_| Ok(Inner)));
        let replicas = Replicas::list((1..=count).map(|port| format!("http://bench:{port}")));
        let balance = BalanceLayer::on_error("bench", replicas.clone()).unwrap();
        let mut contenders: [Box<dyn FnMut(u64) -> Duration>; 5] = [
            Box::new(drive(CircuitBreakerLayer::on_error("bench").layer(Inner), load, order)),
            Box::new(drive(balance.layer(each.clone()), load, order)),
            Box::new(drive(policy().on_error().unwrap().layer(Inner), load, order)),
            Box::new(drive(
                policy().replicas(replicas).on_error().unwrap().layer(each),
                load,
                order,
            )),
            Box::new(towers(count, threads)),
        ];
        let rounds = [(); ROUNDS].map(|()| contenders.each_mut().map(|run| run(CALLS)));
        print!("| {count} | {threads} |");
        for contender in 0..contenders.len() {
            let mut times = rounds.map(|round| round[contender]);
            times.sort();
            print!(" {} |", times[ROUNDS / 2].as_nanos() / u128::from(CALLS));
        }
        println!();
    }
}

/// tower's balancer cannot be cloned, so threads share it behind a lock. That is cheaper than the
/// `Buffer` that it is usually given.
fn towers(count: usize, threads: usize) -> impl FnMut(u64) -> Duration {
    let (_runtime, second) = (RUNTIME.enter(), testbed::secs(1));
    let services = ServiceList::new::<Order>(vec![Inner; count]);
    let measured = PeakEwmaDiscover::new::<Order>(
        services,
        testbed::ms(1),
        second,
        CompleteOnResponse::default(),
    );
    let shared = Arc::new(Mutex::new(p2c::Balance::new(measured)));
    move |calls| {
        time(threads, || {
            let shared = shared.clone();
            move |cx: &mut std::task::Context<'_>| {
                for number in 0..calls {
                    let mut balance = shared.lock().unwrap();
                    finish(std::future::poll_fn(|cx| balance.poll_ready(cx)), cx).unwrap();
                    let call = balance.call(Order { number, waits: true, fails: false });
                    drop(balance);
                    finish(call, cx).unwrap();
                }
            }
        })
    }
}
