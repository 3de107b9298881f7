//! The layer that defers failed calls.

use std::{fmt, sync::Arc};

use tower::Layer;
use tower_seawall::OnError;

use crate::{Deferring, Queue, SerdeCodec};

/// Stores a request after a rejection or a failure that may pass, if it is safe to send again.
/// A request whose order key already has one waiting is stored behind it, with no first attempt.
///
/// Put it outside the other layers, and give those, without this one, to a
/// [`Worker`](crate::Worker).
pub struct QueueLayer<C = SerdeCodec> {
    pub(crate) queue: Queue,
    pub(crate) codec: Arc<C>,
}

impl QueueLayer {
    /// For any serde request: every error is transient, and every request is safe to repeat.
    pub fn on_error(queue: &Queue) -> Self {
        Self::new(queue, SerdeCodec::new(OnError::new()))
    }
}

#[cfg(feature = "http")]
impl QueueLayer<crate::http::HttpCodec> {
    /// For HTTP, with the [defaults](crate::http).
    pub fn http(queue: &Queue) -> Self {
        Self::new(queue, crate::http::HttpCodec::new(tower_seawall::Http::new()))
    }
}

impl<C> QueueLayer<C> {
    /// With your own [`SerdeCodec`] or `HttpCodec`.
    pub fn new(queue: &Queue, codec: C) -> Self {
        Self { queue: queue.clone(), codec: Arc::new(codec) }
    }
}

impl<C> Clone for QueueLayer<C> {
    fn clone(&self) -> Self {
        Self { queue: self.queue.clone(), codec: self.codec.clone() }
    }
}

impl<C> fmt::Debug for QueueLayer<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueueLayer").field("queue", &self.queue).finish_non_exhaustive()
    }
}

impl<S, C> Layer<S> for QueueLayer<C> {
    type Service = Deferring<S, C>;

    fn layer(&self, inner: S) -> Self::Service {
        Deferring { inner, layer: self.clone() }
    }
}
