//! Retry, breaker, bulkhead and timeout from each library, with 3 attempts, 1,024 slots and 1 s an
//! attempt. No stack retries its own breaker's rejections.

use std::{sync::Arc, time::Duration};

use futures_util::TryFutureExt;
use recloser::{AsyncRecloser, Recloser};
use seawall_cli::{Link, Request};
use tower::{
    BoxError, Service, ServiceBuilder, ServiceExt,
    retry::{
        Policy,
        backoff::{Backoff, ExponentialBackoff, ExponentialBackoffMaker, MakeBackoff},
        budget::{Budget, TpsBudget},
    },
    service_fn,
};
use tower_resilience::{bulkhead, circuitbreaker, retry, timelimiter};
use tower_seawall::{BulkheadLayer, CircuitBreakerLayer, Error, RetryLayer, TimeoutLayer};

const ATTEMPTS: usize = 3;
const SLOTS: usize = 1024;
const TIMEOUT: Duration = Duration::from_secs(1);

/// A peer's breaker and retry: as they come, or set for these very scenarios.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Setup {
    Defaults,
    Tuned,
}

/// A tuned peer waits as long as our shortest cooldown.
const TUNED_COOLDOWN: Duration = Duration::from_millis(250);

pub(crate) type Stack = fn(Link) -> Link;

pub(crate) const STACKS: [(&str, Stack); 5] = [
    ("tower + recloser", |link| tower_and_recloser(link, Setup::Defaults)),
    ("tower + recloser, tuned", |link| tower_and_recloser(link, Setup::Tuned)),
    ("tower-resilience", |link| tower_resilience(link, Setup::Defaults)),
    ("tower-resilience, tuned", |link| tower_resilience(link, Setup::Tuned)),
    ("tower-seawall", seawall),
];

fn into_link<S>(service: S) -> Link
where
    S: Service<Request, Response = (), Error: Into<BoxError>, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
{
    Link::new(move |request| {
        service.clone().oneshot(request).map_err(|error| Error::new(error.into()))
    })
}

fn seawall(link: Link) -> Link {
    let layers = ServiceBuilder::new()
        .layer(RetryLayer::on_error())
        .layer(CircuitBreakerLayer::on_error("dependency"))
        .layer(BulkheadLayer::new(SLOTS))
        .layer(TimeoutLayer::new(TIMEOUT));
    into_link(layers.service(link))
}

fn tower_resilience(link: Link, setup: Setup) -> Link {
    let mut retry = retry::RetryLayer::builder()
        .max_attempts(ATTEMPTS)
        .retry_on(|error| !matches!(error, circuitbreaker::CircuitBreakerError::OpenCircuit));
    let mut breaker = circuitbreaker::CircuitBreakerLayer::builder();
    if setup == Setup::Tuned {
        let jitter = retry::ExponentialRandomBackoff::new(Duration::from_millis(100), 0.5);
        let budget = retry::RetryBudgetBuilder::new().token_bucket().max_tokens(200);
        retry = retry.backoff(jitter.unwrap()).budget(budget.build().unwrap());
        // Short enough to find an outage quickly, and long enough to ride out a burst.
        breaker = breaker
            .sliding_window_type(circuitbreaker::SlidingWindowType::TimeBased)
            .sliding_window_duration(Duration::from_millis(150))
            .minimum_number_of_calls(12)
            .failure_rate_threshold(0.8)
            .wait_duration_in_open(TUNED_COOLDOWN);
    }
    let bulkhead = bulkhead::BulkheadLayer::builder().max_concurrent_calls(SLOTS);
    let layers = ServiceBuilder::new()
        .layer(retry.build())
        .layer(breaker.build().unwrap())
        .layer(bulkhead.reject_when_full().build().unwrap())
        .layer(timelimiter::TimeLimiterLayer::builder().timeout_duration(TIMEOUT).build());
    into_link(layers.service(link))
}

fn tower_and_recloser(link: Link, setup: Setup) -> Link {
    let breaker = AsyncRecloser::from(match setup {
        Setup::Defaults => Recloser::default(),
        Setup::Tuned => Recloser::custom()
            .closed_len(30)
            .error_rate_closed(0.85)
            .open_wait(TUNED_COOLDOWN)
            .half_open_len(1)
            .build(),
    });
    let attempt = ServiceBuilder::new().load_shed().concurrency_limit(SLOTS).timeout(TIMEOUT);
    let attempt = into_link(attempt.service(link));
    let guarded = service_fn(move |request| {
        // Lazy, so that a call which the breaker rejects is never sent.
        breaker.call(attempt.clone().oneshot(request))
    });
    let budget = Arc::new(match setup {
        Setup::Defaults => TpsBudget::default(),
        Setup::Tuned => TpsBudget::new(Duration::from_secs(10), 10, 1.0),
    });
    let retries = Retries { left: ATTEMPTS - 1, backoff: None, budget };
    into_link(ServiceBuilder::new().retry(retries).service(guarded).map_err(|error| match error {
        recloser::Error::Inner(error) => error,
        recloser::Error::Rejected => Error::new("the breaker is open"),
    }))
}

/// tower's default backoff and its budget, which it leaves its users to put together.
#[derive(Clone)]
struct Retries {
    left: usize,
    backoff: Option<ExponentialBackoff>,
    budget: Arc<TpsBudget>,
}

impl Policy<Request, (), recloser::Error<Error>> for Retries {
    type Future = tokio::time::Sleep;

    fn retry(
        &mut self,
        _: &mut Request,
        outcome: &mut Result<(), recloser::Error<Error>>,
    ) -> Option<Self::Future> {
        match outcome {
            Ok(()) => self.budget.deposit(),
            Err(recloser::Error::Inner(_)) if self.left > 0 && self.budget.withdraw() => {
                self.left -= 1;
                // A shared maker would clone its generator, and give every call the same jitter.
                let fresh = || ExponentialBackoffMaker::default().make_backoff();
                return Some(self.backoff.get_or_insert_with(fresh).next_backoff());
            }
            Err(_) => {}
        }
        None
    }

    fn clone_request(&mut self, request: &Request) -> Option<Request> {
        Some(*request)
    }
}
