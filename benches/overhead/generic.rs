//! Each layer, the four stacked, and `Policy`, on any service.

use futures_util::FutureExt;
use tower::{Layer, ServiceExt};
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, OnError, Policy, RetryLayer, TimeoutLayer, breaker::Trip,
};

use crate::{
    Cases,
    driver::{Inner, Load, Order, RUNTIME, drive},
    peers::*,
};

/// Enough for every load.
const SLOTS: usize = 32_768;

#[derive(Clone, Copy, PartialEq)]
enum Path {
    Ready,
    Waits,
    /// One call in five fails, and is not retried, since a backoff would be all that was measured.
    Failing,
    /// The breaker is open.
    Rejected,
}

struct Row<'a> {
    cases: &'a mut Cases,
    name: String,
    path: Path,
    load: Load,
}

impl Row<'_> {
    fn add<S: Stack<Order>>(&mut self, contender: &'static str, mut stack: S) {
        let path = self.path;
        if path == Path::Rejected {
            let failure = Order { number: 0, waits: false, fails: true };
            RUNTIME.block_on(async {
                for _ in 0..300 {
                    (&mut stack).oneshot(failure).map(drop).await;
                }
            });
        }
        let order = move |number| {
            let fails = path == Path::Failing && number % 5 == 0;
            (Order { number, waits: path != Path::Ready, fails }, !fails && path != Path::Rejected)
        };
        self.cases.add(&self.name, contender, drive(stack, self.load, order));
    }

    fn attempts(&self) -> usize {
        if matches!(self.path, Path::Failing | Path::Rejected) { 1 } else { 3 }
    }

    fn trip(&self) -> Trip {
        if self.path == Path::Rejected { Trip::consecutive(12) } else { Trip::default() }
    }

    fn our_retry(&self) -> RetryLayer {
        RetryLayer::builder(OnError::new()).max_attempts(self.attempts() as u32).build().unwrap()
    }

    fn our_breaker(&self) -> CircuitBreakerLayer {
        CircuitBreakerLayer::builder(OnError::new(), "bench")
            .trip(self.trip())
            .cooldown(COOLDOWN)
            .build()
            .unwrap()
    }

    fn retry(&mut self) {
        self.add("seawall", self.our_retry().layer(Inner));
        self.add("tower", tower_retry(self.attempts()).layer(Inner));
        self.add("backon", with_backon(Inner, self.attempts()));
        self.add("tower-resilience", resilience_retry(self.attempts()).layer(Inner));
    }

    fn breaker(&mut self) {
        self.add("seawall", self.our_breaker().layer(Inner));
        self.add("recloser", with_recloser(Inner));
        self.add("failsafe", with_failsafe(Inner));
        self.add("tower-resilience", resilience_breaker().layer(Inner));
    }

    fn bulkhead(&mut self) {
        self.add("seawall", BulkheadLayer::new(SLOTS).layer(Inner));
        self.add("tower", tower_bulkhead(SLOTS).layer(Inner));
        self.add("tower-resilience", resilience_bulkhead(SLOTS).layer(Inner));
    }

    fn timeout(&mut self) {
        self.add("seawall", TimeoutLayer::new(LIMIT).layer(Inner));
        self.add("tower", tower::timeout::TimeoutLayer::new(LIMIT).layer(Inner));
        self.add("tower-resilience", resilience_timeout().layer(Inner));
    }

    fn four(&mut self) {
        if self.path != Path::Rejected {
            self.add("no layers", Inner);
        }
        let attempts = self.attempts();
        let four = (
            self.our_retry(),
            self.our_breaker(),
            BulkheadLayer::new(SLOTS),
            TimeoutLayer::new(LIMIT),
        );
        self.add("seawall", four.layer(Inner));
        let policy = Policy::new("bench")
            .retry(|retry| retry.max_attempts(attempts as u32))
            .breaker(|breaker| breaker.trip(self.trip()).cooldown(COOLDOWN))
            .bulkhead(|bulkhead| bulkhead.limit(SLOTS));
        self.add("Policy", policy.clone().metrics(false).on_error().unwrap().layer(Inner));
        self.add("Policy with metrics", policy.on_error().unwrap().layer(Inner));

        let inner =
            || (tower_bulkhead(SLOTS), tower::timeout::TimeoutLayer::new(LIMIT)).layer(Inner);
        self.add("tower + recloser", tower_retry(attempts).layer(with_recloser(inner())));
        self.add("tower + failsafe", tower_retry(attempts).layer(with_failsafe(inner())));
        self.add("backon + failsafe + tower", with_backon(with_failsafe(inner()), attempts));
        let resilience = (
            resilience_retry(attempts),
            resilience_breaker(),
            resilience_bulkhead(SLOTS),
            resilience_timeout(),
        );
        self.add("tower-resilience", resilience.layer(Inner));
        self.add("seatbelt", seatbelt_stack(attempts));
    }
}

/// Sends metrics to a real Prometheus recorder, which is drained as a scrape would drain it.
fn record_metrics() {
    let builder =
        metrics_exporter_prometheus::PrometheusBuilder::new().set_buckets(&[0.001, 0.01, 0.1, 1.0]);
    let handle = builder.unwrap().install_recorder().unwrap();
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(std::time::Duration::from_secs(1));
            handle.run_upkeep();
        }
    });
}

pub fn add(cases: &mut Cases) {
    record_metrics();
    let two = Load { threads: 2, ..Load::ONE };
    let conditions = [
        ("ready at once", Path::Ready, Load::ONE),
        ("waits", Path::Waits, Load::ONE),
        ("waits, 2 threads", Path::Waits, two),
        ("waits, cloned for each call", Path::Waits, Load { clones: true, ..Load::ONE }),
        ("waits, cloned for each call, 2 threads", Path::Waits, Load { clones: true, ..two }),
        ("waits, 10,000 in flight", Path::Waits, Load { in_flight: 10_000, ..Load::ONE }),
        ("waits, 64 tasks in turn", Path::Waits, Load { tasks: Some(64), ..Load::ONE }),
        ("1 in 5 fails", Path::Failing, Load::ONE),
        ("rejected", Path::Rejected, Load::ONE),
    ];
    let subjects: [(_, fn(&mut Row<'_>), _); 5] = [
        ("Four layers", |row| row.four(), true),
        ("Retry", |row| row.retry(), false),
        ("Breaker", |row| row.breaker(), true),
        ("Bulkhead", |row| row.bulkhead(), false),
        ("Timeout", |row| row.timeout(), false),
    ];
    for (subject, add_contenders, has_breaker) in subjects {
        for (condition, path, load) in
            conditions.into_iter().filter(|(_, path, _)| has_breaker || *path != Path::Rejected)
        {
            add_contenders(&mut Row { cases, name: format!("{subject}, {condition}"), path, load });
        }
    }

    fn full<S: Stack<Order, Future: 'static>>(
        cases: &mut Cases,
        contender: &'static str,
        mut stack: S,
    ) {
        let order = |number| Order { number, waits: true, fails: false };
        RUNTIME.block_on(async {
            let mut holder = Box::pin(stack.ready().await.ok().unwrap().call(order(0)));
            assert!((&mut holder).now_or_never().is_none());
            std::mem::forget(holder);
        });
        cases.add(
            "Bulkhead, rejected",
            contender,
            drive(stack, Load::ONE, move |number| (order(number), false)),
        );
    }
    full(cases, "seawall", BulkheadLayer::new(1).layer(Inner));
    full(cases, "tower", tower_bulkhead(1).layer(Inner));
    full(cases, "tower-resilience", resilience_bulkhead(1).layer(Inner));
}
