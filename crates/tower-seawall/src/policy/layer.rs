//! The policy layer.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use arc_swap::ArcSwap;
use tower_layer::Layer;

use super::{
    InvalidPolicy, Policies, PolicyService, PolicySnapshot, form::Form, resolved::Side,
    table::Table,
};
use crate::{
    CircuitBreakerLayer, Gate, OnError, Standard,
    attempt::AnyGate,
    plumbing::{Shared, opaque_debug},
    protocol::Protocol,
    shed::{Priority, Shedder},
};

/// Runs each call through its policy. Make one from a [`Policy`](super::Policy) or [`Policies`].
///
/// A call's policy is the first of these that exists: the one that its `UsePolicy` extension names,
/// the layer's [only](Self::only) one, the one that [your function](Self::choose_by) names, its
/// route's, and the defaults. Clones, and the services that they make, share all state.
#[derive(Clone)]
pub struct PolicyLayer<P = OnError, C = Standard, K = Standard, W = Standard, U = Standard> {
    pub(super) live: Shared<Binding<P>>,
    pub(super) choose: C,
    pub(super) key: K,
    pub(super) cost: W,
    pub(super) priority: U,
}

opaque_debug!(PolicyLayer<P, C, K, W, U>);

/// What ties a layer and its clones to their policies.
#[derive(Clone)]
pub(super) struct Binding<P> {
    pub(super) table: Arc<ArcSwap<Table<P>>>,
    pub(super) policies: Policies,
    pub(super) form: Form,
    pub(super) protocol: P,
    /// All of a server's policies share it, since they share its threads.
    pub(super) shedder: Arc<OnceLock<Shared<Shedder>>>,
    pub(super) only: Option<Arc<str>>,
    pub(super) gate: Option<Shared<AnyGate>>,
}

impl<P: Protocol + Send + Sync + 'static> PolicyLayer<P> {
    pub(super) fn new(policies: Policies, protocol: P, side: Side) -> Result<Self, InvalidPolicy> {
        let form = Form { side, family: P::FAMILY };
        let table = policies.0.add_layer(form)?;
        let (shedder, only, gate) = Default::default();
        Ok(Self {
            live: Shared::new(Binding { table, policies, form, protocol, shedder, only, gate }),
            choose: Standard,
            key: Standard,
            cost: Standard,
            priority: Standard,
        })
    }
}

impl<P: Protocol, C, K, W, U> PolicyLayer<P, C, K, W, U> {
    /// Chooses each call's policy by name. `None`, or a name that no policy has, leaves it to the
    /// routes and the defaults.
    pub fn choose_by<Req, F>(self, choose: F) -> PolicyLayer<P, F, K, W, U>
    where
        F: Fn(&Req) -> Option<&str> + Clone,
    {
        let Self { live, priority, key, cost, .. } = self;
        PolicyLayer { live, choose, key, cost, priority }
    }

    /// Keeps a separate breaker, bulkhead, budget and rate limit for each key, such as a tenant or a tool, in
    /// place of each host. Calls whose key is `None` share one state. A server sheds the keys that send the
    /// most before the others.
    ///
    /// Keys appear in snapshots and events, so do not key on a secret.
    pub fn key_by<Req, F>(self, key: F) -> PolicyLayer<P, C, F, W, U>
    where
        F: Fn(&Req) -> Option<Cow<'_, str>> + Clone,
    {
        let Self { live, priority, choose, cost, .. } = self;
        PolicyLayer { live, choose, key, cost, priority }
    }

    /// Says what each request takes from a policy's rate limit, such as an LLM's tokens, in place of 1.
    pub fn cost_by<Req, F>(self, cost: F) -> PolicyLayer<P, C, K, F, U>
    where
        F: Fn(&Req) -> u32 + Clone,
    {
        let Self { live, priority, choose, key, .. } = self;
        PolicyLayer { live, choose, key, cost, priority }
    }

    /// Says how soon a server [sheds](crate::shed) each call. `None` leaves it to the routes.
    ///
    /// A caller can write any header, so read one only if a proxy of your own sets it.
    pub fn priority_by<Req, F>(self, priority: F) -> PolicyLayer<P, C, K, W, F>
    where
        F: Fn(&Req) -> Option<Priority> + Clone,
    {
        let Self { live, choose, key, cost, .. } = self;
        PolicyLayer { live, choose, key, cost, priority }
    }

    /// Adds a [gate of your own](crate::attempt), which is asked about each attempt before the breaker
    /// is. Reloads keep it. A ticket that has a size costs each attempt an allocation.
    #[must_use]
    pub fn gate(self, gate: impl Gate + Send + Sync + 'static) -> Self {
        let gate = match &self.live.gate {
            Some(earlier) => AnyGate::new((AnyGate::clone(earlier), gate)),
            None => AnyGate::new(gate),
        };
        let live = Binding { gate: Some(Shared::new(gate)), ..Binding::clone(&self.live) };
        Self { live: Shared::new(live), ..self }
    }

    /// A layer that shares this one's state and reloads, and always uses the policy `name`. That is
    /// how one file serves many clients. From then on, a reload that lacks that policy is refused.
    pub fn only(&self, name: &str) -> Result<Self, InvalidPolicy>
    where
        Self: Clone,
    {
        self.policies().0.pin(name, self.live.form)?;
        let live = Binding { only: Some(name.into()), ..Binding::clone(&self.live) };
        Ok(Self { live: Shared::new(live), ..self.clone() })
    }

    /// The policies that this layer was made from, which can be reloaded and forced.
    pub fn policies(&self) -> &Policies {
        &self.live.policies
    }

    /// Short for [`Policies::reload`], so it reaches the other layers of the same policies too.
    pub fn reload(&self, policies: impl Into<Policies>) -> Result<(), InvalidPolicy> {
        self.policies().reload(policies)
    }

    /// Short for [`Policies::reload_from`].
    #[cfg(feature = "config")]
    pub fn reload_from(&self, path: impl AsRef<std::path::Path>) -> Result<(), super::FileError> {
        self.policies().reload_from(path)
    }

    /// Short for [`Policies::snapshot`].
    pub fn snapshot(&self) -> Vec<PolicySnapshot> {
        self.policies().snapshot()
    }

    /// The breakers of the policy `name` in layers of this form, each with its key, so that you can
    /// watch or force one. To force them all, use [`Policies::force_open`].
    ///
    /// The first has no key. While it is forced open, it also takes the calls of every key that is new.
    /// Those of its replicas come last, each with the replica's name. Force one open to drain it.
    pub fn breakers(&self, name: &str) -> Vec<(Option<String>, CircuitBreakerLayer)> {
        let states = self.policies().0.states_of(name, self.live.form);
        states.map(|states| states.breakers()).unwrap_or_default()
    }
}

impl<P, C, K, W, U> AsRef<Policies> for PolicyLayer<P, C, K, W, U> {
    fn as_ref(&self) -> &Policies {
        &self.live.policies
    }
}

impl<S, P: Clone, C: Clone, K: Clone, W: Clone, U: Clone> Layer<S> for PolicyLayer<P, C, K, W, U> {
    type Service = PolicyService<S, P, C, K, W, U>;

    fn layer(&self, inner: S) -> Self::Service {
        PolicyService { inner, layer: self.clone() }
    }
}
