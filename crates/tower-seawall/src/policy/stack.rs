//! The standard order.

use super::{Counts, blueprint::Instance, measure::Measure};
use crate::{
    breaker::CircuitBreaker, bulkhead::Bulkhead, hedge::Hedge, rate_limit::Metered, retry::Retry,
    timeout::Timeout,
};

type Timed<S, P> = Measure<Timeout<S, P>, P>;
type Attempt<S, P> = Bulkhead<Timed<S, P>, P>;

pub(super) type Usual<S, P> = Retry<CircuitBreaker<Attempt<S, P>, P>, P>;
pub(super) type CountingAttempts<S, P> =
    Retry<Hedge<CircuitBreaker<Metered<Attempt<S, P>, P>, P>, P>, P>;
pub(super) type CountingCalls<S, P> =
    CircuitBreaker<Retry<Hedge<Metered<Attempt<S, P>, P>, P>, P>, P>;

pub(super) enum Stack<S, P> {
    /// With no hedge or rate limit to pass through, as most policies are.
    Usual(Usual<S, P>),
    CountingAttempts(CountingAttempts<S, P>),
    CountingCalls(CountingCalls<S, P>),
}

/// Stacks one key's layers for one call.
#[inline(always)]
pub(super) fn build<S, P: Clone>(
    instance: &Instance,
    inner: Timed<S, P>,
    protocol: &P,
    cost: impl FnOnce() -> u32,
) -> Stack<S, P> {
    let Instance { retry, hedge, breaker, bucket, bulkhead, blueprint, .. } = instance;
    let protocol = || protocol.clone();
    let attempt = bulkhead.wrap(inner, protocol());
    if blueprint.counts == Counts::Attempts && hedge.is_none() && bucket.is_none() {
        return Stack::Usual(retry.wrap(breaker.wrap(attempt, protocol()), protocol()));
    }

    let metered = Metered::new(attempt, protocol(), bucket.clone().map(|bucket| (bucket, cost())));
    match blueprint.counts {
        Counts::Attempts => {
            let hedged = Hedge::with(hedge.as_ref(), breaker.wrap(metered, protocol()), protocol());
            Stack::CountingAttempts(retry.wrap(hedged, protocol()))
        }
        Counts::Calls => {
            let hedged = Hedge::with(hedge.as_ref(), metered, protocol());
            Stack::CountingCalls(breaker.wrap(retry.wrap(hedged, protocol()), protocol()))
        }
    }
}
