//! Finds a call's policy, and stacks that policy's layers for it.

use std::{
    borrow::Cow,
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::future::Either;
use pin_project::pin_project;
use tower_service::Service;

use super::{
    FormRequest, PolicyLayer,
    blueprint::Side,
    layer::Choose,
    live::{Table, Target},
    measure::Measure,
    stack::{CountingAttempts, CountingCalls, Guarded, Usual},
    time_limits::{Total, time_limits},
};
use crate::{
    Error, OnError, Standard,
    plumbing::{
        clock::{self, Moment},
        inner_accessors,
        keyed::{Key, KeyBy},
        opaque_debug,
    },
    rate_limit::Cost,
    retry::CallOnce,
};

type FutureOf<S, Req> = <S as Service<Req>>::Future;

/// The service of a [`PolicyLayer`].
#[derive(Clone, Debug)]
pub struct PolicyService<S, P = OnError, C = Standard, K = Standard, W = Standard> {
    pub(super) inner: S,
    pub(super) layer: PolicyLayer<P, C, K, W>,
}

inner_accessors!(PolicyService<S, P, C, K, W>);

impl<S, P, C, K, W, Req, Res> Service<Req> for PolicyService<S, P, C, K, W>
where
    S: Clone,
    P: FormRequest<Req>,
    C: Choose<Req>,
    K: KeyBy<Req>,
    W: Cost<Req>,
    Usual<S, P>: CallOnce<Guarded<S, P>, P, Req, Response = Res, Error = Error>,
    CountingAttempts<S, P>: Service<Req, Response = Res, Error = Error>,
    CountingCalls<S, P>: Service<Req, Response = Res, Error = Error>,
{
    type Response = Res;
    type Error = Error;
    type Future = ResponseFuture<
        FutureOf<Usual<S, P>, Req>,
        Pin<Box<Either<FutureOf<CountingAttempts<S, P>, Req>, FutureOf<CountingCalls<S, P>, Req>>>>,
    >;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let table = self.layer.live.table.load();
        let (target, protocol) = self.target(&table, &request);
        let (guard, keyed);
        let instance = match self.key(&request).filter(|_| target.blueprint.keys.is_some()) {
            Some(key) => {
                guard = target.states.keyed.guard();
                keyed = target.states.keyed.get(key, &guard);
                &keyed
            }
            None => &target.unkeyed,
        };

        let now = Moment::now();
        let (timeout, total) = time_limits(&target.blueprint, protocol, &mut request, now);
        let inner = Measure {
            inner: timeout.wrap(self.inner.clone()),
            protocol: protocol.clone(),
            monitor: target.monitor.measures().then(|| target.monitor.clone()),
        };
        let _guards = (total.limits.joined().enter(), clock::lend(now));
        let stack = if instance.is_usual() {
            let guarded = instance.guard(inner, protocol);
            Either::Left(Usual::call_once(&instance.retry, guarded, protocol.clone(), request))
        } else {
            // The rarer stacks are boxed, so that the usual one's future does not carry their size.
            Either::Right(Box::pin(
                match instance.stack(inner, protocol, || self.layer.cost.of(&request)) {
                    Either::Left(mut stack) => Either::Left(stack.call(request)),
                    Either::Right(mut stack) => Either::Right(stack.call(request)),
                },
            ))
        };
        ResponseFuture { stack, total }
    }
}

impl<S, P, C, K, W> PolicyService<S, P, C, K, W> {
    #[inline(always)]
    fn target<'t, Req>(&self, table: &'t Table<P>, request: &Req) -> (&'t Target<P>, &'t P)
    where
        P: FormRequest<Req>,
        C: Choose<Req>,
    {
        let PolicyLayer { only, choose, .. } = &self.layer;
        // A route says what is safe to repeat, even if the policy is chosen in another way.
        let route = (!table.router.is_empty()).then(|| P::method_and_path(request)).flatten();
        let route = route.and_then(|(method, path)| table.router.find(method, path));
        let (routed, idempotent) = route.map_or((0, None), |route| table.routes[route]);
        let named = |name: Option<&str>| table.by_name.get(name?).copied();
        let policy = named(P::named_policy(request))
            .or_else(|| named(only.as_ref().map(|name| &***name)))
            .or_else(|| named(choose.policy(request)));
        let target = &table.policies[policy.unwrap_or(routed)];
        (target, target.protocol(idempotent))
    }

    #[inline(always)]
    fn key<'r, Req>(&self, request: &'r Req) -> Option<Key<Cow<'r, str>>>
    where
        P: FormRequest<Req>,
        K: KeyBy<Req>,
    {
        // On a server, the host is whatever the caller says that it is.
        if K::IS_GIVEN || self.layer.live.side == Side::Server {
            return Some(Key(self.layer.key.key(request)?, None));
        }
        P::host(request).map(|(host, port)| Key(host.into(), port))
    }
}

/// The future of [`PolicyService`].
#[pin_project]
#[must_use = "futures do nothing unless awaited"]
pub struct ResponseFuture<A, B> {
    #[pin]
    stack: Either<A, B>,
    total: Total,
}

opaque_debug!(ResponseFuture<A, B>);

impl<A: Future, B: Future<Output = A::Output>> Future for ResponseFuture<A, B> {
    type Output = A::Output;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<A::Output> {
        let this = self.project();
        if let Some(upload) = &this.total.upload {
            this.total.limits.head = upload.extend_total(this.total.limits.head);
        }
        let _guard = this.total.limits.joined().enter();
        match this.stack.as_pin_mut() {
            Either::Left(usual) => usual.poll(cx),
            Either::Right(other) => other.poll(cx),
        }
    }
}
