//! The standard order.

use futures_util::future::Either;

use super::{Counts, blueprint::Instance, measure::Measure};
use crate::{
    breaker::CircuitBreaker, bulkhead::Bulkhead, hedge::Hedge, rate_limit::Metered, retry::Retry,
    timeout::Timeout,
};

pub(super) type Timed<S, P> = Measure<Timeout<S, P>, P>;
type Attempt<S, P> = Bulkhead<Timed<S, P>, P>;

/// What is inside the retry with no hedge or rate limit to pass through, as in most policies.
pub(super) type Guarded<S, P> = CircuitBreaker<Attempt<S, P>, P>;
pub(super) type Usual<S, P> = Retry<Guarded<S, P>, P>;
pub(super) type CountingAttempts<S, P> =
    Retry<Hedge<CircuitBreaker<Metered<Attempt<S, P>, P>, P>, P>, P>;
pub(super) type CountingCalls<S, P> =
    CircuitBreaker<Retry<Hedge<Metered<Attempt<S, P>, P>, P>, P>, P>;

impl Instance {
    /// Whether [`guard`](Self::guard) and the retry are all of its layers.
    #[inline(always)]
    pub(super) fn is_usual(&self) -> bool {
        self.blueprint.counts == Counts::Attempts && self.hedge.is_none() && self.bucket.is_none()
    }

    #[inline(always)]
    pub(super) fn guard<S, P: Clone>(&self, inner: Timed<S, P>, protocol: &P) -> Guarded<S, P> {
        self.breaker.wrap(self.bulkhead.wrap(inner, protocol.clone()), protocol.clone())
    }

    /// Stacks all of its layers for one call.
    pub(super) fn stack<S, P: Clone>(
        &self,
        inner: Timed<S, P>,
        protocol: &P,
        cost: impl FnOnce() -> u32,
    ) -> Either<CountingAttempts<S, P>, CountingCalls<S, P>> {
        let Self { retry, hedge, breaker, bucket, bulkhead, blueprint, .. } = self;
        let protocol = || protocol.clone();
        let charge = bucket.clone().map(|bucket| (bucket, cost()));
        let metered = Metered::new(bulkhead.wrap(inner, protocol()), protocol(), charge);
        match blueprint.counts {
            Counts::Attempts => {
                let hedged =
                    Hedge::with(hedge.as_ref(), breaker.wrap(metered, protocol()), protocol());
                Either::Left(retry.wrap(hedged, protocol()))
            }
            Counts::Calls => {
                let hedged = Hedge::with(hedge.as_ref(), metered, protocol());
                Either::Right(breaker.wrap(retry.wrap(hedged, protocol()), protocol()))
            }
        }
    }
}
