//! Finds a call's policy and key, and starts the call.

use std::{
    borrow::Cow,
    task::{Context, Poll},
};

use tower_service::Service;

use super::{
    Counts, PolicyHold, PolicyLayer, ResponseFuture,
    future::Attempts,
    gate::PolicyGate,
    live::{Table, Target},
    resolved::Side,
    time_limits::time_limits,
};
use crate::{
    BoxError, Error, Gate, OnError, Standard,
    attempt::{Attempt, Permit, Timeline},
    breaker::BreakerGate,
    closure::{Extract, NameBy},
    context::{Progress, Signal},
    driver::Call,
    keyed::Key,
    plumbing::inner_accessors,
    protocol::{Classify, Inspect, Repeat},
    rate_limit::Charge,
};

/// The service of a [`PolicyLayer`].
#[derive(Clone, Debug)]
pub struct PolicyService<S, P = OnError, C = Standard, K = Standard, W = Standard> {
    pub(super) inner: S,
    pub(super) layer: PolicyLayer<P, C, K, W>,
}

inner_accessors!(PolicyService<S, P, C, K, W>);

impl<S, P, C, K, W, Req> Service<Req> for PolicyService<S, P, C, K, W>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Repeat<Req> + Classify<S::Response>,
    C: NameBy<Req, &'static str>,
    K: NameBy<Req, Cow<'static, str>>,
    W: Extract<Req, u32>,
{
    type Response = P::Held<PolicyHold>;
    type Error = Error;
    type Future = ResponseFuture<S, P, Req, S::Future, P::Spare, S::Response>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let table = self.layer.live.table.load();
        let (target, protocol) = self.target(&table, &request);
        let (guard, keyed);
        let state: &crate::plumbing::Shared<_> =
            match self.key(&request).filter(|_| target.resolved.keys.is_some()) {
                Some(key) => {
                    guard = target.states.keyed.guard();
                    keyed = target.states.keyed.get(key, &guard);
                    &keyed
                }
                None => &target.unkeyed,
            };

        let (timeout, timeline) = time_limits(&target.resolved, protocol, &mut request);
        let cost = || self.layer.cost.extract(&request).unwrap_or(1).into();
        let charge = state.quota.clone().map(|quota| Charge { quota, cost: cost() });
        let gate =
            PolicyGate { own: self.layer.gate.clone(), state: state.clone(), charge, timeout };
        let attempts = Attempts { service: self.inner.clone(), gate, total: timeline.total };

        let mut whole = None;
        let call = Call::new(
            attempts,
            protocol.clone(),
            request,
            timeline.deadline,
            |attempts, request, protocol| {
                if state.counts == Counts::Calls {
                    match admit_whole(&state.breaker.gate, timeline) {
                        Ok(permit) => whole = Some(permit),
                        Err(rejection) => return Attempt::refused(rejection),
                    }
                }
                Attempt::start(
                    &mut attempts.service,
                    request,
                    protocol,
                    Some(Cow::Borrowed(&attempts.gate)),
                    timeline,
                )
            },
        );
        ResponseFuture { call, whole }
    }
}

#[cold]
fn admit_whole(
    breaker: &BreakerGate,
    mut timeline: Timeline,
) -> Result<Box<Permit<BreakerGate>>, Error> {
    let ticket = breaker.admit(&mut timeline)?;
    timeline.progress = Progress::Sent;
    Ok(Box::new(Permit::new(breaker.clone(), ticket, timeline)))
}

impl<S, P, C, K, W> PolicyService<S, P, C, K, W> {
    #[inline(always)]
    fn target<'t, Req>(&self, table: &'t Table<P>, request: &Req) -> (&'t Target<P>, &'t P)
    where
        P: Inspect<Req>,
        C: NameBy<Req, &'static str>,
    {
        let (PolicyLayer { only, choose, .. }, protocol) = (&self.layer, &self.layer.live.protocol);
        // A route says what is safe to repeat, even if the policy is chosen in another way.
        let route = (!table.router.is_empty()).then(|| protocol.route(request)).flatten();
        let route = route.and_then(|(method, path)| table.router.find(method, path));
        let (routed, idempotent) = route.map_or((0, None), |route| table.routes[route]);
        let named = |name: Option<&str>| table.by_name.get(name?).copied();
        let policy = named(protocol.policy(request))
            .or_else(|| named(only.as_ref().map(|name| &***name)))
            .or_else(|| named(choose.name(request).as_deref()));
        let target = &table.policies[policy.unwrap_or(routed)];
        if idempotent == Some(false) && !target.protocol(idempotent).is_idempotent(request) {
            Signal::NotIdempotent.raise();
        }
        (target, target.protocol(idempotent))
    }

    #[inline(always)]
    fn key<'r, Req>(&self, request: &'r Req) -> Option<Key<Cow<'r, str>>>
    where
        P: Inspect<Req>,
        K: NameBy<Req, Cow<'static, str>>,
    {
        // On a server, the host is whatever the caller says that it is.
        if K::IS_GIVEN || self.layer.live.side == Side::Server {
            return Some(Key(self.layer.key.name(request)?, None));
        }
        self.layer.live.protocol.host(request).map(Key::of_host)
    }
}
