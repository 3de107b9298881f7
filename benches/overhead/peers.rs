//! The other crates, each set up to do the same job at the least cost.

use std::{
    io,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use backon::{ExponentialBuilder, Retryable};
use failsafe::futures::CircuitBreaker as _;
use recloser::{AsyncRecloser, Recloser};
use seatbelt::{RecoveryInfo, ResilienceContext, breaker::Breaker, retry::Retry, timeout::Timeout};
use tower::{
    Layer, Service, ServiceExt,
    limit::GlobalConcurrencyLimitLayer,
    load_shed::LoadShedLayer,
    retry::{
        Policy,
        backoff::{Backoff, ExponentialBackoff, ExponentialBackoffMaker, MakeBackoff},
        budget::{Budget, TpsBudget},
    },
    service_fn,
    util::rng::HasherRng,
};
use tower_resilience::{bulkhead, circuitbreaker, retry, timelimiter};

use crate::driver::{Inner, Order, RUNTIME};

pub const LIMIT: Duration = Duration::from_secs(60);
/// Longer than the whole benchmark, so that an open breaker stays open.
pub const COOLDOWN: Duration = Duration::from_secs(24 * 3600);

/// tower's retry needs a policy to be written. This one has its backoff and its budget.
#[derive(Clone)]
pub struct TowerPolicy {
    attempts_left: usize,
    backoff: ExponentialBackoff,
    budget: Arc<TpsBudget>,
}

pub fn tower_retry(attempts: usize) -> tower::retry::RetryLayer<TowerPolicy> {
    let (base, max) = (Duration::from_millis(100), Duration::from_secs(10));
    let backoff =
        ExponentialBackoffMaker::new(base, max, 1.0, HasherRng::default()).unwrap().make_backoff();
    tower::retry::RetryLayer::new(TowerPolicy {
        attempts_left: attempts,
        backoff,
        budget: Arc::default(),
    })
}

impl<Req: Clone, Res, E> Policy<Req, Res, E> for TowerPolicy {
    type Future = tokio::time::Sleep;

    fn retry(&mut self, _: &mut Req, outcome: &mut Result<Res, E>) -> Option<Self::Future> {
        if outcome.is_ok() {
            self.budget.deposit();
            return None;
        }
        self.attempts_left -= 1;
        (self.attempts_left > 0 && self.budget.withdraw()).then(|| self.backoff.next_backoff())
    }

    fn clone_request(&mut self, request: &Req) -> Option<Req> {
        Some(request.clone())
    }
}

pub fn tower_bulkhead(limit: usize) -> (LoadShedLayer, GlobalConcurrencyLimitLayer) {
    (LoadShedLayer::new(), GlobalConcurrencyLimitLayer::new(limit))
}

/// A service made of a function over an inner one, for the crates that have no `Layer`.
#[derive(Clone)]
pub struct Around<S, F>(S, F);

impl<S, F, Req, Fut, T, E> Service<Req> for Around<S, F>
where
    S: Service<Req>,
    F: FnMut(&mut S, Req) -> Fut,
    Fut: Future<Output = Result<T, E>>,
{
    type Response = T;
    type Error = E;
    type Future = Fut;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), E>> {
        self.0.poll_ready(cx).map_err(|_| unreachable!("no inner service here fails its readiness"))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Fut {
        self.1(&mut self.0, request)
    }
}

/// What the wrapped peers have in common.
pub trait Stack<Req>: Service<Req> + Clone + Send + Sync + 'static {}

impl<S: Service<Req> + Clone + Send + Sync + 'static, Req> Stack<Req> for S {}

pub fn with_recloser<S: Stack<Req>, Req: 'static>(
    inner: S,
) -> impl Stack<Req, Response = S::Response> {
    let breaker = AsyncRecloser::from(Recloser::custom().open_wait(COOLDOWN).build());
    Around(inner, move |inner: &mut S, request| breaker.call(inner.call(request)))
}

pub fn with_failsafe<S: Stack<Req>, Req: 'static>(
    inner: S,
) -> impl Stack<Req, Response = S::Response> {
    // Its cheapest rule. The default also keeps a moving average, which reads the clock.
    let rule =
        failsafe::failure_policy::consecutive_failures(12, failsafe::backoff::constant(COOLDOWN));
    let breaker = failsafe::Config::new().failure_policy(rule).build();
    Around(inner, move |inner: &mut S, request| breaker.call(inner.call(request)))
}

/// backon has no budget, and knows nothing of readiness, so each attempt readies its own clone.
pub fn with_backon<S: Stack<Req>, Req: Clone + 'static>(
    inner: S,
    attempts: usize,
) -> impl Stack<Req, Response = S::Response> {
    let backoff =
        ExponentialBuilder::new().with_jitter().with_jitter_seed(1).with_max_times(attempts - 1);
    service_fn(move |request: Req| {
        let inner = inner.clone();
        (move || inner.clone().oneshot(request.clone())).retry(backoff)
    })
}

pub fn resilience_retry<Req, Res, E>(attempts: usize) -> retry::RetryLayer<Req, Res, E> {
    let budget = retry::RetryBudgetBuilder::new().token_bucket().build().unwrap();
    retry::RetryLayer::builder().max_attempts(attempts).budget(budget).build()
}

pub fn resilience_breaker() -> circuitbreaker::CircuitBreakerLayer {
    circuitbreaker::CircuitBreakerLayer::builder().wait_duration_in_open(COOLDOWN).build().unwrap()
}

pub fn resilience_bulkhead(limit: usize) -> bulkhead::BulkheadLayer {
    bulkhead::BulkheadLayer::builder()
        .max_concurrent_calls(limit)
        .reject_when_full()
        .build()
        .unwrap()
}

pub fn resilience_timeout() -> timelimiter::TimeLimiterLayer {
    timelimiter::TimeLimiterLayer::builder().timeout_duration(LIMIT).build()
}

/// seatbelt's retry, breaker and timeout, in the order that its docs advise. It has no bulkhead or budget.
pub fn seatbelt_stack(attempts: usize) -> impl Stack<Order> {
    fn recovery(outcome: &io::Result<u64>) -> RecoveryInfo {
        if outcome.is_ok() { RecoveryInfo::never() } else { RecoveryInfo::retry() }
    }
    let _runtime = RUNTIME.enter();
    let context = ResilienceContext::<Order, io::Result<u64>>::new(tick::Clock::new_tokio());
    let retry = Retry::layer("retry", &context)
        .clone_input()
        .recovery_with(|outcome, _| recovery(outcome))
        .max_retry_attempts(attempts as u32 - 1);
    // By default it trips if a tenth of the calls fail, as they do in one row.
    let breaker = Breaker::layer("breaker", &context)
        .recovery_with(|outcome, _| recovery(outcome))
        .rejected_input_error(|_, _| io::ErrorKind::ConnectionRefused.into())
        .failure_threshold(0.5)
        .break_duration(COOLDOWN);
    let timeout = Timeout::layer("timeout", &context)
        .timeout(LIMIT)
        .timeout_error(|_| io::ErrorKind::TimedOut.into());
    (retry, breaker, timeout).layer(Inner)
}
