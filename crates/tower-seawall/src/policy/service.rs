//! Finds a call's policy, and stacks that policy's layers for it.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::Either;
use pin_project::pin_project;
use tokio::time::Instant;
use tower_layer::Layer;
use tower_service::Service;

use super::{
    Counts, FormRequest, PolicyLayer,
    blueprint::{Instance, Side, TimeLimit},
    keys::Key,
    layer::{Choose, KeyBy},
    live::{Table, Target},
    measure::Measure,
};
use crate::{
    Error, OnError, Standard, TimeoutLayer,
    breaker::CircuitBreaker,
    bulkhead::Bulkhead,
    context::{Deadline, Limits},
    plumbing::{after, clock, inner_accessors, opaque_debug},
    retry::{CallOnce, Retry},
    timeout::{Restart, Timeout, Upload},
};

/// The progress of a body that is in memory cannot be seen, so the default limits allow it this pace.
const SLOW_UPLOAD_BYTES_PER_SECOND: usize = 256 * 1024;

type Attempt<S, P> = Bulkhead<Measure<Timeout<S, P>, P>, P>;
type CountingAttempts<S, P> = Retry<CircuitBreaker<Attempt<S, P>, P>, P>;
type CountingCalls<S, P> = CircuitBreaker<Retry<Attempt<S, P>, P>, P>;
type FutureOf<S, Req> = <S as Service<Req>>::Future;

/// The service of a [`PolicyLayer`].
#[derive(Clone, Debug)]
pub struct PolicyService<S, P = OnError, C = Standard, K = Standard> {
    pub(super) inner: S,
    pub(super) layer: PolicyLayer<P, C, K>,
}

inner_accessors!(PolicyService<S, P, C, K>);

impl<S, P, C, K, Req, Res> Service<Req> for PolicyService<S, P, C, K>
where
    S: Clone,
    P: FormRequest<Req>,
    C: Choose<Req>,
    K: KeyBy<Req>,
    CountingAttempts<S, P>: CallOnce<Req, Response = Res, Error = Error>,
    CountingCalls<S, P>: Service<Req, Response = Res, Error = Error>,
{
    type Response = Res;
    type Error = Error;
    type Future =
        ResponseFuture<FutureOf<CountingAttempts<S, P>, Req>, FutureOf<CountingCalls<S, P>, Req>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let table = self.layer.live.table.load();
        let target = self.target(&table, &request);
        let now = Instant::now();
        let (timeout, total) = time_limits(target, &mut request, now);

        let stack = |Instance { retry, breaker, bulkhead }: &Instance| {
            let protocol = || target.protocol.clone();
            let monitor = target.monitor.measures().then(|| target.monitor.clone());
            let measured =
                Measure { inner: timeout.layer(self.inner.clone()), protocol: protocol(), monitor };
            let attempt = bulkhead.wrap(measured, protocol());
            match target.blueprint.counts {
                Counts::Attempts => {
                    Either::Left(retry.wrap(breaker.wrap(attempt, protocol()), protocol()))
                }
                Counts::Calls => {
                    Either::Right(breaker.wrap(retry.wrap(attempt, protocol()), protocol()))
                }
            }
        };
        let stack = match self.key(&request).filter(|_| target.blueprint.keys.is_some()) {
            Some(key) => target.states.with(key, stack),
            None => stack(&target.unkeyed),
        };

        let start = || match stack {
            Either::Left(retry) => Either::Left(retry.call_once(request)),
            Either::Right(mut breaker) => Either::Right(breaker.call(request)),
        };
        ResponseFuture { stack: total.limits.join(|| clock::lend(now, start)), total }
    }
}

impl<S, P, C, K> PolicyService<S, P, C, K> {
    #[inline]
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

    #[inline]
    fn key<'r, Req>(&self, request: &'r Req) -> Option<Key<std::borrow::Cow<'r, str>>>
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

/// The total timeout. It needs no timer of its own, since each layer inside stops at the context's
/// deadline.
struct Total {
    limits: Limits,
    restart: Option<Box<Restart>>,
}

/// The attempt's timeout, and the total.
#[inline]
fn time_limits<P: FormRequest<Req>, Req>(
    target: &Target<P>,
    request: &mut Req,
    now: Instant,
) -> (TimeoutLayer<P>, Total) {
    let Target { protocol, blueprint, .. } = target;
    let goes_once = || blueprint.retry.plan.max_attempts == 1 || !protocol.is_idempotent(request);
    let total = blueprint.total;
    let attempt =
        blueprint.attempt.filter(|attempt| !(attempt.is_default && total.is_some() && goes_once()));

    let has_default = [attempt, total].iter().flatten().any(|limit| limit.is_default);
    let upload = if has_default { P::watch_upload(request) } else { Upload::InMemory(0) };
    let length = |TimeLimit { limit, is_default }| match upload {
        Upload::InMemory(bytes @ SLOW_UPLOAD_BYTES_PER_SECOND..) if is_default => {
            limit.saturating_add(Duration::from_secs((bytes / SLOW_UPLOAD_BYTES_PER_SECOND) as u64))
        }
        _ => limit,
    };
    let restart = |limit: Option<TimeLimit>, lifted_past| match (&upload, limit?) {
        (Upload::Streaming(progress), TimeLimit { limit, is_default: true }) => {
            Some(Restart { progress: progress.clone(), limit, lifted_past })
        }
        _ => None,
    };

    let mut timeout =
        TimeoutLayer::with_defaults(protocol.clone(), attempt.map_or(Duration::MAX, length));
    timeout.idle = blueprint.idle;
    timeout.restart =
        restart(attempt, total.map_or(usize::MAX, |_| protocol.replay_bytes())).map(Arc::new);
    let limits = Limits {
        head: total.map(|total| after(now, length(total))),
        whole: blueprint.deadline.map(|limit| Deadline::local(after(now, limit))),
    };
    (timeout, Total { limits, restart: restart(total, usize::MAX).map(Box::new) })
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

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<A::Output> {
        let this = self.project();
        if let Some(restart) = &this.total.restart {
            restart.extend(&mut this.total.limits.head);
        }
        this.total.limits.join(|| this.stack.poll(cx))
    }
}
