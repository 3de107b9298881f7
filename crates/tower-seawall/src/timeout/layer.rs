//! The timeout layer and its builder.

use std::time::Duration;

use tower_layer::Layer;

use super::{Idle, Timeout};
use crate::{
    OnError, Standard,
    clock::Span,
    plumbing::opaque_debug,
    protocol::Protocol,
    setting::{Checked, require_time},
};

/// Ends a call that takes too long. See the [module's docs](super).
#[derive(Clone)]
pub struct TimeoutLayer<P = OnError, F = Standard> {
    pub(super) protocol: P,
    pub(super) limit: Span,
    pub(super) per_request: F,
    pub(super) idle: Idle,
    pub(super) deadline: Option<Duration>,
}

opaque_debug!(TimeoutLayer<P, F>);

impl TimeoutLayer {
    /// For any service: each call has `limit`. With a limit of zero, none is started.
    pub fn new(limit: Duration) -> Self {
        Self::with_defaults(OnError::new(), limit)
    }
}

impl<P: Protocol> TimeoutLayer<P> {
    /// Starts from `limit` for each call, for the given [protocol](crate::protocol).
    pub fn builder(protocol: P, limit: Duration) -> TimeoutBuilder<P> {
        TimeoutBuilder(Self::with_defaults(protocol, limit))
    }

    pub(crate) fn with_defaults(protocol: P, limit: Duration) -> Self {
        Self {
            protocol,
            limit: limit.into(),
            per_request: Standard,
            idle: Idle::DEFAULT,
            deadline: None,
        }
    }
}

impl<S, P: Clone, F: Clone> Layer<S> for TimeoutLayer<P, F> {
    type Service = Timeout<S, P, F>;

    fn layer(&self, inner: S) -> Self::Service {
        Timeout { inner, layer: self.clone() }
    }
}

/// The settings of a [`TimeoutLayer`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TimeoutBuilder<P, F = Standard>(TimeoutLayer<P, F>);

impl<P, F> TimeoutBuilder<P, F> {
    /// Chooses each request's limit. `None` keeps the layer's.
    pub fn per_request<Req, G>(self, per_request: G) -> TimeoutBuilder<P, G>
    where
        G: Fn(&Req) -> Option<Duration> + Clone,
    {
        let TimeoutLayer { protocol, limit, idle, deadline, .. } = self.0;
        TimeoutBuilder(TimeoutLayer { protocol, limit, per_request, idle, deadline })
    }

    /// How long a reader may wait for the next part of a response's body; `None` is for ever.
    ///
    /// The default is 60 s for a body of stated length, or the request's own timeout if that is longer.
    /// Any other body is a stream, which may be quiet. A limit that you set applies to streams too.
    pub fn body_idle(mut self, limit: impl Into<Option<Duration>>) -> Self {
        self.0.idle = Idle::set(limit.into());
        self
    }

    /// Gives each call a whole-call deadline, which also cuts its body and is advertised to the
    /// dependency.
    pub fn deadline(mut self, limit: Duration) -> Self {
        self.0.deadline = Some(limit);
        self
    }

    /// Makes the layer, or names the setting that is wrong.
    pub fn build(self) -> Checked<TimeoutLayer<P, F>> {
        require_time("timeout.attempt", self.0.limit.duration())?;
        require_time("timeout.body_idle", self.0.idle.limit.duration())?;
        require_time("timeout.deadline", self.0.deadline.unwrap_or(Duration::MAX))?;
        Ok(self.0)
    }
}
