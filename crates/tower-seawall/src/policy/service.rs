//! Finds a call's policy and key, and starts the call.

use std::{
    borrow::Cow,
    num::NonZeroU32,
    task::{Context, Poll},
};

use tower_service::Service;

use super::{
    Counts, PolicyHold, PolicyLayer, ResponseFuture,
    future::Attempts,
    gate::{PolicyGate, Usual},
    layer::Binding,
    resolved::{KeyState, Side},
    table::{Table, Target},
    time_limits::time_limits,
};
use crate::{
    BoxError, Error, Gate, OnError, Standard,
    attempt::{Attempt, Permit, Timeline, path_of},
    breaker::BreakerGate,
    closure::{Extract, NameBy},
    context::{Progress, Signal},
    driver::Call,
    keyed::Key,
    plumbing::{ByValue, Shared, inner_accessors},
    protocol::{Classify, Inspect, Profile, Protocol, ReadBody, Reading, Repeat, Subject},
    rate_limit::{Charge, Cost},
    shed::{Class, Priority, ShedGate, Shedder},
};

/// The service of a [`PolicyLayer`].
#[derive(Clone, Debug)]
pub struct PolicyService<S, P = OnError, C = Standard, K = Standard, W = Standard, U = Standard> {
    pub(super) inner: S,
    pub(super) layer: PolicyLayer<P, C, K, W, U>,
}

inner_accessors!(PolicyService<S, P, C, K, W, U>);

impl<S, R, P, C, K, W, U, Req> Service<Req> for PolicyService<S, P, C, K, W, U>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Repeat<Req> + ReadBody<Reader<S> = R> + Classify<R::Response>,
    R: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    C: NameBy<Req, &'static str>,
    K: NameBy<Req, Cow<'static, str>>,
    W: Extract<Req, u32>,
    U: Extract<Req, Option<Priority>>,
{
    type Response = P::Held<PolicyHold>;
    type Error = Error;
    type Future = FutureOf<R, P, Req>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        // The guards are dropped while the future is a value, and not yet in its place.
        let future = {
            let table = self.layer.live.table.load();
            let (target, protocol, route) = self.target(&table, &request);
            let (guard, keyed);
            let key = self.key(&request);
            let shed = self.shed_gate(&table, target, route, &request, key.as_ref());
            let state: &Shared<_> = match key.filter(|_| target.has_keys && !target.needs_profiles)
            {
                Some(key) => {
                    guard = target.states.keyed.guard();
                    keyed = target.states.keyed.get(key, &guard);
                    &keyed
                }
                None => &target.unkeyed,
            };

            if self.layer.live.gate.is_none() && !target.needs_profiles && !state.has_rare_gates() {
                self.start::<false, _, _>(state, protocol, request, None, shed)
            } else {
                self.start_general(target, state, protocol, request, shed)
            }
        };
        future.into_inner()
    }
}

/// `R` is the inner service, within its protocol's reader of bodies.
type FutureOf<R, P, Req> = ResponseFuture<
    R,
    P,
    Req,
    <R as Service<Req>>::Future,
    <P as Repeat<Req>>::Spare,
    <R as Service<Req>>::Response,
>;

impl<S: Clone, P, C, K, W, U> PolicyService<S, P, C, K, W, U> {
    /// Starts a call. Without `ALL`, it leaves out the user's gates, replicas, the rate limit and a
    /// breaker that counts whole calls.
    #[inline(always)]
    fn start<const ALL: bool, R, Req>(
        &self,
        state: &Shared<KeyState>,
        protocol: &P,
        mut request: Req,
        profile: Option<&Profile>,
        shed: Option<ShedGate>,
    ) -> ByValue<FutureOf<R, P, Req>>
    where
        P: Repeat<Req> + ReadBody<Reader<S> = R> + Classify<R::Response>,
        R: Service<Req, Error: Into<BoxError> + 'static> + Clone,
        W: Extract<Req, u32>,
        U: Extract<Req, Option<Priority>>,
    {
        let reading = profile.map_or(Reading::NOTHING, |profile| {
            let own = protocol.own_timeout(&request).unwrap_or_default();
            Reading::new(
                profile.subject,
                state.resolved.between_tokens.map(|it| it.at_least(own).limit),
            )
        });
        let wants_tokens = reading.subject == Subject::Tokens;
        let (timeout, timeline) =
            time_limits(&state.resolved, protocol, &mut request, wants_tokens);
        let gates = ByValue::new((timeout, shed));
        let service = protocol.reader(self.inner.clone(), reading);
        let attempts = Attempts { service, gate: None, total: timeline.total() };
        let (core, mut whole) = (Some(&state.core), ByValue::new(None));
        let call = Call::new(
            attempts,
            core,
            protocol.clone(),
            request,
            timeline,
            #[inline(always)]
            |Attempts { service, .. }, request, protocol, _| {
                let cost = || cost_of(self.layer.cost.extract(&request), profile);
                let label_set = state.monitor.label_set(&request, protocol);
                let quota = state.quota.as_ref().filter(|_| ALL);
                let charge = quota.map(|quota| Charge { quota: quota.clone(), cost: cost() });
                let own = self.layer.live.gate.as_ref().filter(|_| ALL).cloned();
                let key = state.clone();
                let (timeout, shed) = gates.into_inner();
                let shed = shed.map(|shed| ShedGate { upload: timeout.upload.clone(), ..shed });
                let gate = PolicyGate { own, charge, shed, state: key, label_set, timeout };
                if !ALL {
                    return Attempt::through(Usual(gate), timeline, service, request, protocol)
                        .map_gate(|usual| usual.0);
                }
                if state.counts == Counts::Calls {
                    match admit_whole(&state.breaker.gate, path_of(&request, protocol), timeline) {
                        Ok(permit) => *whole.get() = Some(permit),
                        Err(rejection) => {
                            return Attempt::refused_by(Some(gate), rejection);
                        }
                    }
                }
                Attempt::through(gate, timeline, service, request, protocol)
            },
        );
        ByValue::new(ResponseFuture { call, whole: whole.into_inner() })
    }

    #[inline(never)]
    fn start_general<R, Req>(
        &self,
        target: &Target<P>,
        state: &Shared<KeyState>,
        protocol: &P,
        request: Req,
        shed: Option<ShedGate>,
    ) -> ByValue<FutureOf<R, P, Req>>
    where
        P: Repeat<Req> + ReadBody<Reader<S> = R> + Classify<R::Response>,
        R: Service<Req, Error: Into<BoxError> + 'static> + Clone,
        W: Extract<Req, u32>,
        U: Extract<Req, Option<Priority>>,
        K: NameBy<Req, Cow<'static, str>>,
    {
        let profiled = target.needs_profiles.then(|| self.profile(target, protocol, &request));
        let (profile, protocol, state) = match &profiled {
            Some((profile, protocol, state)) => (Some(profile), *protocol, state),
            None => (None, protocol, state),
        };
        self.start::<true, _, _>(state, protocol, request, profile, shed)
    }

    /// Under a policy that is for a model, or is paced, the request's profile decides its protocol and its key.
    #[inline(never)]
    fn profile<'t, Req>(
        &self,
        target: &'t Target<P>,
        protocol: &'t P,
        request: &Req,
    ) -> (Profile, &'t P, Shared<KeyState>)
    where
        P: Repeat<Req>,
        K: NameBy<Req, Cow<'static, str>>,
    {
        let profile = protocol.profile(request);
        let route_is_silent = std::ptr::eq(protocol, target.protocol(None));
        let protocol = if profile.creates && route_is_silent {
            target.protocol(Some(false))
        } else {
            protocol
        };
        let key = match self.key(request) {
            key if self.is_keyed_by_the_user::<Req>() || profile.account.is_empty() => key,
            Some(Key(host, Some(port))) => {
                Some(Key(format!("{host}:{port} {}", profile.account).into(), None))
            }
            Some(Key(host, None)) => Some(Key(format!("{host} {}", profile.account).into(), None)),
            None => Some(Key(profile.account.as_str().into(), None)),
        };
        let keyed = &target.states.keyed;
        let state =
            key.filter(|_| target.has_keys).map(|key| keyed.get(key, &keyed.guard()).into_owned());
        (profile, protocol, state.unwrap_or_else(|| target.unkeyed.clone()))
    }
}

fn cost_of(stated: Option<u32>, profile: Option<&Profile>) -> Cost {
    match (stated, profile) {
        (None, Some(profile)) => Cost::Estimated {
            prompt: NonZeroU32::new(profile.prompt_tokens).unwrap_or(NonZeroU32::MIN),
            reserved: profile.reserved_tokens,
        },
        _ => Cost::Stated(stated.unwrap_or(1)),
    }
}

fn admit_whole(
    breaker: &BreakerGate,
    path: &str,
    mut timeline: Timeline,
) -> Result<Box<Permit<BreakerGate>>, Error> {
    let ticket = breaker.admit(path, &mut timeline)?;
    timeline.progress = Progress::Sent;
    Ok(Box::new(Permit::new(Some(breaker.clone()), Some(ticket), timeline)))
}

impl<S, P, C, K, W, U> PolicyService<S, P, C, K, W, U> {
    #[inline(always)]
    fn target<'t, Req>(
        &self,
        table: &'t Table<P>,
        request: &Req,
    ) -> (&'t Target<P>, &'t P, Option<usize>)
    where
        P: Inspect<Req>,
        C: NameBy<Req, &'static str>,
    {
        let (Binding { only, protocol, .. }, choose) = (&*self.layer.live, &self.layer.choose);
        // A route says what is safe to repeat, even if the policy is chosen in another way.
        let route = table.has_routes.then(|| protocol.route(request)).flatten();
        let host = || protocol.destination(request).server;
        let route = route.and_then(|(method, path)| table.plan.router.find(method, path, host));
        let (routed, idempotent) = route.map_or((0, None), |route| table.plan.routes[route]);
        let named = |name: Option<&str>| table.plan.by_name.get(name?).copied();
        let policy = named(protocol.policy(request))
            .or_else(|| named(only.as_deref()))
            .or_else(|| named(choose.name(request).as_deref()));
        let policy = policy.unwrap_or(routed);
        let target = table.targets[policy].get().unwrap_or_else(|| self.first_use(table, policy));
        if idempotent == Some(false) && !target.protocol(idempotent).is_idempotent(request) {
            Signal::NotIdempotent.raise();
        }
        (target, target.protocol(idempotent), route)
    }

    #[inline(always)]
    fn shed_gate<Req>(
        &self,
        table: &Table<P>,
        target: &Target<P>,
        route: Option<usize>,
        request: &Req,
        key: Option<&Key<Cow<'_, str>>>,
    ) -> Option<ShedGate>
    where
        P: Inspect<Req>,
        U: Extract<Req, Option<Priority>>,
    {
        let PolicyLayer { live, priority, .. } = &self.layer;
        if live.form.side == Side::Client || !target.unkeyed.resolved.sheds {
            return None;
        }
        let priority =
            priority.extract(request).flatten().or_else(|| table.plan.priorities[route?]);
        let class = Class::of(request, &live.protocol, priority, key.map(|key| &*key.0));
        let shedder = live.shedder.get().unwrap_or_else(|| self.new_shedder(table, target));
        Some(ShedGate { shedder: shedder.clone(), class, upload: None })
    }

    /// It reports as the layer's only policy, or else as the defaults.
    #[cold]
    fn new_shedder(&self, table: &Table<P>, target: &Target<P>) -> &Shared<Shedder>
    where
        P: Protocol,
    {
        let target = if self.layer.live.only.is_some() { target } else { self.first_use(table, 0) };
        self.layer.live.shedder.get_or_init(|| Shedder::new(target.unkeyed.core.reporter.clone()))
    }

    #[cold]
    fn first_use<'t>(&self, table: &'t Table<P>, policy: usize) -> &'t Target<P>
    where
        P: Protocol,
    {
        let (live, resolved) = (&self.layer.live, &table.plan.policies[policy]);
        // Made first, since a listener that it calls may make a call of its own.
        let states = live.policies.0.states(resolved, live.form);
        let target = Target::new(resolved, states, &live.protocol);
        table.targets[policy].get_or_init(|| target)
    }

    /// On a server, the host is whatever the caller says that it is.
    #[inline(always)]
    fn is_keyed_by_the_user<Req>(&self) -> bool
    where
        K: NameBy<Req, Cow<'static, str>>,
    {
        K::IS_GIVEN || self.layer.live.form.side == Side::Server
    }

    #[inline(always)]
    fn key<'r, Req>(&self, request: &'r Req) -> Option<Key<Cow<'r, str>>>
    where
        P: Inspect<Req>,
        K: NameBy<Req, Cow<'static, str>>,
    {
        if self.is_keyed_by_the_user::<Req>() {
            return Some(Key(self.layer.key.name(request)?, None));
        }
        self.layer.live.protocol.host(request).map(Key::of_host)
    }
}
