//! Finds a call's policy, and stacks that policy's layers for it.

use std::{
    borrow::Cow,
    pin::Pin,
    task::{Context, Poll},
};

use futures_util::future::Either;
use pin_project::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::{
    FormRequest, PolicyLayer,
    blueprint::{Instance, Side},
    layer::Choose,
    live::{Table, Target},
    measure::Measure,
    stack::{self, CountingAttempts, CountingCalls, Stack, Usual},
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
    Usual<S, P>: CallOnce<Req, Response = Res, Error = Error>,
    CountingAttempts<S, P>: CallOnce<Req, Response = Res, Error = Error>,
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
        let target = self.target(&table, &request);
        let now = Moment::now();
        let (timeout, total) = time_limits(target, &mut request, now);

        let stack = |instance: &Instance| {
            let monitor = target.monitor.measures().then(|| target.monitor.clone());
            let inner = Measure {
                inner: timeout.layer(self.inner.clone()),
                protocol: target.protocol.clone(),
                monitor,
            };
            stack::build(instance, inner, &target.protocol, || self.layer.cost.of(&request))
        };
        let stack = match self.key(&request).filter(|_| target.blueprint.keys.is_some()) {
            Some(key) => target.states.with(key, stack),
            None => stack(&target.unkeyed),
        };

        // The rarer stacks are boxed, so that the usual one's future does not carry their size.
        let start = || match stack {
            Stack::Usual(retry) => Either::Left(retry.call_once(request)),
            Stack::CountingAttempts(retry) => {
                Either::Right(Box::pin(Either::Left(retry.call_once(request))))
            }
            Stack::CountingCalls(mut breaker) => {
                Either::Right(Box::pin(Either::Right(breaker.call(request))))
            }
        };
        ResponseFuture { stack: total.limits.joined().install(|| clock::lend(now, start)), total }
    }
}

impl<S, P, C, K, W> PolicyService<S, P, C, K, W> {
    #[inline(always)]
    fn target<'t, Req>(&self, table: &'t Table<P>, request: &Req) -> &'t Target<P>
    where
        P: FormRequest<Req>,
        C: Choose<Req>,
    {
        let PolicyLayer { only, choose, .. } = &self.layer;
        let named = |name: Option<&str>| Some(&table.policies[*table.by_name.get(name?)?]);
        let routed = || {
            let (method, path) =
                (!table.router.is_empty()).then(|| P::method_and_path(request))??;
            Some(&table.routes[table.router.find(method, path)?])
        };
        named(P::named_policy(request))
            .or_else(|| named(only.as_ref().map(|name| &***name)))
            .or_else(|| named(choose.policy(request)))
            .or_else(routed)
            .unwrap_or(&table.policies[0])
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
        if let Some(restart) = &this.total.restart {
            restart.extend(&mut this.total.limits.head);
        }
        this.total.limits.joined().install(|| this.stack.poll(cx))
    }
}
