//! Several policies, and the forms that turn them into a layer.

use std::{
    collections::{HashMap, HashSet},
    fmt, iter,
    sync::Arc,
};

use super::{
    Policy, PolicyLayer, Route,
    resolved::{Resolved, Side},
    routes::Routes,
};
use crate::{InvalidSetting, OnError, protocol::Protocol};

/// Policies by name, the routes that choose between them, and one for all other calls.
///
/// ```
/// use std::time::Duration;
/// use tower_seawall::{Policies, Policy, policy::Route};
///
/// let defaults = Policy::new("api").attempt_timeout(Duration::from_secs(2));
/// let policies = Policies::new(defaults.clone())
///     .policy(defaults.renamed("reports").bulkhead(|bulkhead| bulkhead.limit(3)))
///     .route(Route::new("/reports/{id}").methods(["GET"]).policy("reports"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Policies {
    defaults: Policy,
    named: Vec<Policy>,
    routes: Vec<Route>,
}

/// Policies that are known to be valid. The first is for calls that match no route.
pub(super) struct Plan<'a> {
    pub(super) policies: Vec<Arc<Resolved>>,
    /// Each route, and the index of its policy.
    pub(super) routes: Vec<(&'a Route, usize)>,
    pub(super) router: Routes,
}

impl Policies {
    /// Starts with the policy for calls that match no route.
    pub fn new(defaults: Policy) -> Self {
        Self { defaults, named: Vec::new(), routes: Vec::new() }
    }

    /// Adds a policy, which has its own state.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.named.push(policy);
        self
    }

    /// Adds a route.
    pub fn route(mut self, route: Route) -> Self {
        self.routes.push(route);
        self
    }

    /// Every policy, starting with the one for calls that match no route.
    pub fn iter(&self) -> impl Iterator<Item = &Policy> {
        iter::once(&self.defaults).chain(&self.named)
    }

    #[cfg(feature = "balance")]
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Policy> {
        iter::once(&mut self.defaults).chain(&mut self.named)
    }

    pub(super) fn plan(&self, side: Side) -> Result<Plan<'_>, InvalidPolicy> {
        #[cfg(feature = "balance")]
        self.limit_replicas()?;
        let mut names = HashMap::new();
        let mut policies = Vec::new();
        for policy in self.iter() {
            let in_policy =
                |setting| InvalidPolicy { place: Place::Policy(policy.name.clone()), setting };
            if names.insert(policy.name(), policies.len()).is_some() {
                let advice = "each policy a name of its own";
                return Err(in_policy(InvalidSetting::new("name", policy.name(), advice)));
            }
            policies.push(Arc::new(Resolved::new(policy.clone(), side).map_err(in_policy)?));
        }

        let in_route = |index, setting| InvalidPolicy { place: Place::Route(index), setting };
        let routes = self.routes.iter().enumerate().map(|(index, route)| {
            let name = route.policy.as_deref().unwrap_or(self.defaults.name());
            let policy = names.get(name).ok_or_else(|| in_route(index, self.unknown(name)))?;
            Ok((route, *policy))
        });
        let routes = routes.collect::<Result<_, _>>()?;
        let router =
            Routes::new(&self.routes).map_err(|(index, setting)| in_route(index, setting))?;
        Ok(Plan { policies, routes, router })
    }

    fn unknown(&self, name: &str) -> InvalidSetting {
        let known: Vec<_> = self.iter().map(Policy::name).take(20).collect();
        let advice = format!("the name of a policy, such as one of {}", known.join(", "));
        InvalidSetting::new("policy", name, advice)
    }

    /// Refuses these policies unless they include every one of `names`.
    pub(super) fn require_all(&self, names: &HashSet<Arc<str>>) -> Result<(), InvalidPolicy> {
        match names.iter().find(|name| self.iter().all(|policy| policy.name != **name)) {
            Some(name) => Err(InvalidPolicy::missing(name)),
            None => Ok(()),
        }
    }
}

impl From<Policy> for Policies {
    fn from(policy: Policy) -> Self {
        Self::new(policy)
    }
}

macro_rules! forms {
    ($($settings:ty),*) => {$(
        impl $settings {
            /// The layer for any service, where every error is a failure that may pass.
            pub fn on_error(self) -> Result<PolicyLayer, InvalidPolicy> {
                self.client(OnError::new())
            }

            /// The layer for an HTTP client or a proxy. It keeps separate state for each host.
            #[cfg(feature = "http")]
            pub fn http(self) -> Result<PolicyLayer<crate::Http>, InvalidPolicy> {
                self.client(crate::Http::new())
            }

            /// The layer for a gRPC client.
            #[cfg(feature = "grpc")]
            pub fn grpc(self) -> Result<PolicyLayer<crate::Grpc>, InvalidPolicy> {
                self.client(crate::Grpc::new())
            }

            /// The layer for a client, with your own settings of its [protocol](crate::protocol).
            pub fn client<P: Protocol>(self, protocol: P) -> Result<PolicyLayer<P>, InvalidPolicy> {
                PolicyLayer::new(&self.into(), protocol, Side::Client)
            }

            /// The layer for an HTTP server, to go inside a [`ServerLayer`](crate::ServerLayer).
            ///
            /// It has no retry or breaker unless you ask, or one caller who finds a 500 could shut a
            /// route for all.
            #[cfg(feature = "http")]
            pub fn http_server(self) -> Result<PolicyLayer<crate::Http>, InvalidPolicy> {
                self.server(crate::Http::new())
            }

            /// The layer for a gRPC server, to go inside a [`ServerLayer`](crate::ServerLayer). It has
            /// no retry or breaker unless you ask.
            #[cfg(feature = "grpc")]
            pub fn grpc_server(self) -> Result<PolicyLayer<crate::Grpc>, InvalidPolicy> {
                self.server(crate::Grpc::new())
            }

            /// The layer for a server, with your own settings of its [protocol](crate::protocol).
            #[cfg(feature = "http")]
            pub fn server<P: Protocol>(self, protocol: P) -> Result<PolicyLayer<P>, InvalidPolicy> {
                PolicyLayer::new(&self.into(), protocol, Side::Server)
            }
        }
    )*};
}

forms!(Policy, Policies);

/// A policy or route that was refused, and the setting that is wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidPolicy {
    pub(super) place: Place,
    pub(super) setting: InvalidSetting,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Policy(Arc<str>),
    Route(usize),
}

impl InvalidPolicy {
    /// The setting that is wrong.
    pub fn setting(&self) -> &InvalidSetting {
        &self.setting
    }

    pub(super) fn missing(name: &str) -> Self {
        let advice = "it, since the program asks for it by name";
        let setting = InvalidSetting::described("policy", "missing", advice);
        Self { place: Place::Policy(name.into()), setting }
    }
}

impl fmt::Display for InvalidPolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Policy(name) => write!(f, "policy {name:?}: {}", self.setting),
            Place::Route(index) => write!(f, "route {}: {}", index + 1, self.setting),
        }
    }
}

impl std::error::Error for InvalidPolicy {}
