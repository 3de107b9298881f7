//! The cost of choosing a replica, beside one host and beside tower's balancer.

use std::sync::{Arc, Mutex};

use tower::{
    Layer,
    balance::p2c,
    discover::ServiceList,
    load::{CompleteOnResponse, PeakEwmaDiscover},
};
use tower_seawall::{BalanceLayer, CircuitBreakerLayer, Policy, Replicas, balance::Connect};

use crate::{
    Cases,
    driver::{Inner, Load, Order, RUNTIME, drive, finish, time},
};

pub fn add(cases: &mut Cases) {
    let order = |number| (Order { number, waits: true, fails: false }, true);
    let policy = || Policy::new("bench").metrics(false);
    for (threads, words) in [(1, "1 thread"), (2, "2 threads")] {
        let load = Load { threads, ..Load::ONE };
        for count in [3, 1000] {
            let name = format!("Choosing among {count} replicas, {words}");
            let replicas = Replicas::list((1..=count).map(|port| format!("http://bench:{port}")));
            let (one, each) = (CircuitBreakerLayer::on_error("bench"), Connect::new(|_| Ok(Inner)));
            let balance = BalanceLayer::on_error("bench", replicas.clone()).unwrap();
            cases.add(&name, "breaker, one host", drive(one.layer(Inner), load, order));
            cases.add(&name, "BalanceLayer", drive(balance.layer(each.clone()), load, order));
            let (one, many) =
                (policy().on_error().unwrap(), policy().replicas(replicas).on_error().unwrap());
            cases.add(&name, "Policy, one host", drive(one.layer(Inner), load, order));
            cases.add(&name, "Policy", drive(many.layer(each), load, order));
            cases.add(&name, "tower", towers(count, threads));
        }
    }
}

/// tower's balancer cannot be cloned, so threads share it behind a lock. That is cheaper than the
/// `Buffer` that it is usually given.
fn towers(count: usize, threads: usize) -> impl FnMut(u64) -> std::time::Duration {
    use tower::Service;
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
