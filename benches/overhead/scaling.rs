//! The cost of a call as windows, keys and routes grow.

use std::borrow::Cow;

use http::{Request, Response, Uri};
use http_body_util::Empty;
use testbed::WaitOnce;
use tower::{Layer, service_fn};
use tower_seawall::{
    CircuitBreakerLayer, OnError, Policies, Policy,
    breaker::{Trip, Window},
    policy::Route,
};

use crate::{
    Cases,
    driver::{Inner, Load, Order, drive},
};

/// Spreads calls over `count` things, in an order that a processor cannot foresee.
fn pick(number: u64, count: usize) -> usize {
    (number.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize % count
}

pub fn add(cases: &mut Cases) {
    let order = |number| (Order { number, waits: true, fails: false }, true);
    for (name, window) in [
        ("10 calls:", Window::calls(10)),
        ("a million calls:", Window::calls(1_000_000)),
        ("an hour:", Window::time(testbed::secs(3600))),
    ] {
        let breaker = CircuitBreakerLayer::builder(OnError::new(), "bench")
            .trip(Trip::failure_rate(0.5, window));
        cases.add(
            "Breaker with a rate rule, by window",
            name,
            drive(breaker.build().unwrap().layer(Inner), Load::ONE, order),
        );
    }

    let policy = || Policy::new("bench").metrics(false);
    for (load, threads) in [(Load::ONE, ""), (Load { threads: 2, ..Load::ONE }, ", 2 threads")] {
        for (name, count) in [("10:", 10), ("1,000:", 1000)] {
            let keys: &[_] =
                (0..count).map(|key| format!("tenant-{key:04}")).collect::<Vec<_>>().leak();
            let layer = policy()
                .on_error()
                .unwrap()
                .key_by(move |order: &Order| Some(Cow::from(&keys[pick(order.number, count)])));
            cases.add(
                format!("Policy, by number of keys{threads}"),
                name,
                drive(layer.layer(Inner), load, order),
            );
        }
    }

    for (name, count) in [("none:", 0), ("10:", 10), ("1,000:", 1000)] {
        let path = |route: usize, id| {
            format!("/api/v{}/{:x}/{id}", route % 3, pick(route as u64 + 1, 1 << 30))
        };
        let routes = (0..count)
            .map(|route| Route::new(path(route, "{id}")).methods(["GET"]).policy("routed"));
        let policies = routes
            .fold(Policies::new(policy()).policy(policy().renamed("routed")), Policies::route);
        let uris: &[_] = (0..count.max(10))
            .map(|route| Uri::from_static(path(route, "42").leak()))
            .collect::<Vec<_>>()
            .leak();
        let inner = service_fn(|_| {
            WaitOnce::new(std::io::Result::Ok(Response::new(Empty::<bytes::Bytes>::new())), true)
        });
        let request = move |number| {
            (Request::get(uris[pick(number, uris.len())].clone()).body(()).unwrap(), true)
        };
        cases.add(
            "HTTP Policy, by number of routes",
            name,
            drive(policies.http().unwrap().layer(inner), Load::ONE, request),
        );
    }
}
