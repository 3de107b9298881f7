//! The loop guard's service.

use std::task::{Context, Poll};

use tower_service::Service;

use super::{
    LoopGuardLayer, ResponseFuture,
    fingerprint::{FindError, Identify},
};
use crate::{
    BoxError, Error, OnError, Standard,
    attempt::Ungated,
    plumbing::{inner_accessors, opaque_debug},
};

/// The service of a [`LoopGuardLayer`].
#[derive(Clone)]
pub struct LoopGuard<S, I = Standard, E = Standard> {
    pub(super) inner: S,
    pub(super) layer: LoopGuardLayer<I, E>,
}

opaque_debug!(LoopGuard<S, I, E>);
inner_accessors!(LoopGuard<S, I, E>);

impl<S, I, E, Req> Service<Req> for LoopGuard<S, I, E>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    I: Identify<Req>,
    E: FindError<S::Response> + Clone,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S, E, Req, S::Future>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        let LoopGuardLayer { identify, find_error, memory } = &self.layer;
        let call = identify.call(&request, &memory.fingerprints);
        let attempt = match memory.admit(call) {
            Ok(()) => Ungated::now(&mut self.inner, request, &OnError::new()),
            Err(refusal) => Ungated::refused(refusal),
        };
        ResponseFuture { attempt, call, find_error: find_error.clone(), memory: memory.clone() }
    }
}
