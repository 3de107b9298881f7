//! The shedding layer, its builder and its service.

use std::{
    borrow::Cow,
    task::{Context, Poll},
};

use tower_layer::Layer;
use tower_service::Service;

use super::{Class, Priority, ShedGate, Shedder};
use crate::{
    BoxError, Error, Http, Standard,
    attempt::{Attempt, Permit, ResponseFuture, Timeline},
    closure::{Extract, NameBy},
    event::{Reporter, reporter_setters},
    plumbing::{Shared, inner_accessors, opaque_debug},
    protocol::{Classify, Inspect, Protocol},
};

/// Refuses the calls that an overloaded server could not answer in time. See the
/// [module's docs](super).
///
/// Clones, and the services that they make, share the same state.
#[derive(Clone)]
pub struct ShedLayer<P = Http, R = Standard, K = Standard> {
    protocol: P,
    shedder: Shared<Shedder>,
    priority: R,
    key: K,
}

opaque_debug!(ShedLayer<P, R, K>);

impl ShedLayer {
    /// For axum, or any other HTTP server. It goes inside a [`ServerLayer`](crate::ServerLayer).
    pub fn http() -> Self {
        Self::builder(Http::new()).build()
    }
}

#[cfg(feature = "grpc")]
impl ShedLayer<crate::Grpc> {
    /// For tonic. The standard health service is critical.
    pub fn grpc() -> Self {
        Self::builder(crate::Grpc::new()).build()
    }
}

impl<P: Protocol> ShedLayer<P> {
    /// For the given [protocol](crate::protocol), with a name or a listener.
    pub fn builder(protocol: P) -> ShedBuilder<P> {
        ShedBuilder { protocol, reporter: Reporter::default() }
    }
}

impl<P, R, K> ShedLayer<P, R, K> {
    /// Gives each call its priority. `None` keeps the standard one.
    ///
    /// A caller can write any header, so read one only if a proxy of your own sets it.
    pub fn priority_by<Req, F>(self, priority: F) -> ShedLayer<P, F, K>
    where
        F: Fn(&Req) -> Option<Priority> + Clone,
    {
        let Self { protocol, shedder, key, .. } = self;
        ShedLayer { protocol, shedder, priority, key }
    }

    /// Sheds the calls of the keys that send the most, such as a tenant that floods, before the
    /// others. Calls whose key is `None` count as one key.
    pub fn key_by<Req, F>(self, key: F) -> ShedLayer<P, R, F>
    where
        F: Fn(&Req) -> Option<Cow<'_, str>> + Clone,
    {
        let Self { protocol, shedder, priority, .. } = self;
        ShedLayer { protocol, shedder, priority, key }
    }

    /// Whether it is shedding now.
    pub fn is_shedding(&self) -> bool {
        self.shedder.is_shedding()
    }
}

impl<S, P: Clone, R: Clone, K: Clone> Layer<S> for ShedLayer<P, R, K> {
    type Service = Shed<S, P, R, K>;

    fn layer(&self, inner: S) -> Self::Service {
        Shed { inner, layer: self.clone() }
    }
}

/// The settings of a [`ShedLayer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ShedBuilder<P> {
    protocol: P,
    reporter: Reporter,
}

impl<P> ShedBuilder<P> {
    reporter_setters!(reporter);

    /// Makes the layer.
    pub fn build(self) -> ShedLayer<P> {
        let (protocol, shedder) = (self.protocol, Shedder::new(self.reporter));
        ShedLayer { protocol, shedder, priority: Standard, key: Standard }
    }
}

/// The service of a [`ShedLayer`].
#[derive(Clone, Debug)]
pub struct Shed<S, P = Http, R = Standard, K = Standard> {
    inner: S,
    layer: ShedLayer<P, R, K>,
}

inner_accessors!(Shed<S, P, R, K>);

impl<S, P, R, K, Req> Service<Req> for Shed<S, P, R, K>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Inspect<Req> + Classify<S::Response>,
    R: Extract<Req, Option<Priority>>,
    K: NameBy<Req, Cow<'static, str>>,
{
    type Response = P::Held<Permit<ShedGate>>;
    type Error = Error;
    type Future = ResponseFuture<S, P, Req, S::Future, ShedGate>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let ShedLayer { protocol, shedder, priority, key } = &self.layer;
        let priority = priority.extract(&request).flatten();
        let class = Class::of(&request, protocol, priority, key.name(&request).as_deref());
        let gate = ShedGate { shedder: shedder.clone(), class, upload: None };
        let timeline = Timeline::of(&request, protocol);
        let attempt = Attempt::through(gate, timeline, &mut self.inner, request, protocol);
        ResponseFuture { attempt, protocol: protocol.clone() }
    }
}
