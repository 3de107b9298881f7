//! A client for each replica.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use pin_project::pin_project;
use tower_service::Service;

use super::Replica;
use crate::{
    BoxError, Error, OnError,
    attempt::Ungated,
    plumbing::{Shared, opaque_debug},
    replica::RestoreReplica,
};

/// The service that gives each replica a client of its own.
///
/// ```
/// use tonic::transport::Endpoint;
/// use tower_seawall::balance::Connect;
///
/// let channels = Connect::new(|replica| {
///     let endpoint = Endpoint::from(replica.address_url().clone());
///     Ok(endpoint.origin(replica.url().clone()).connect_lazy())
/// });
/// ```
///
/// Only this crate's layers may stand between it and the policy or [`BalanceLayer`](super::BalanceLayer)
/// that chooses the replica. Put any others around the client that it makes.
pub struct Connect<S>(Shared<Arc<Maker<S>>>);

type Maker<S> = Box<dyn Fn(&Replica) -> Result<S, BoxError> + Send + Sync>;

opaque_debug!(Connect<S>);

impl<S> Clone for Connect<S> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<S: Clone + Send + Sync + 'static> Connect<S> {
    /// `make` is called for a replica's first attempt, and must not block. Its client is cloned for
    /// each attempt, and dropped once the replica has been removed and has finished its calls.
    ///
    /// An error counts as that replica's failure, and `make` is called again for its next attempt.
    pub fn new(make: impl Fn(&Replica) -> Result<S, BoxError> + Send + Sync + 'static) -> Self {
        Self(Shared::new(Arc::new(Box::new(make))))
    }

    pub(super) fn keep(&self, replica: &Replica, service: S) {
        replica.keep_client(&self.0, service);
    }

    #[inline]
    fn client(&self, replica: Option<&Replica>) -> Result<S, BoxError> {
        let replica = replica.ok_or("no replica was chosen; give the policy its `replicas`")?;
        replica.client(&self.0).map_or_else(|| self.make(replica), Ok)
    }

    #[cold]
    fn make(&self, replica: &Replica) -> Result<S, BoxError> {
        let service = self.0(replica)?;
        self.keep(replica, service.clone());
        Ok(service)
    }
}

impl<S, Req> Service<Req> for Connect<S>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone + Send + Sync + 'static,
{
    type Response = S::Response;
    type Error = Error;
    type Future = ResponseFuture<S, Req, S::Future>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        // Calls that the client makes in turn are not for this replica.
        let current = RestoreReplica::replace(None);
        ResponseFuture(match self.client(current.replaced()) {
            Ok(mut client) => Ungated::now(&mut client, request, &OnError::new()),
            Err(error) => Ungated::refused(Error::new(error).unready()),
        })
    }
}

/// The future of [`Connect`].
#[pin_project]
#[must_use = "futures do nothing unless awaited"]
pub struct ResponseFuture<S, Req, F>(#[pin] Ungated<S, Req, F>);

opaque_debug!(ResponseFuture<S, Req, F>);

impl<S, Req> Future for ResponseFuture<S, Req, S::Future>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
{
    type Output = Result<S::Response, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().0.poll(cx, &OnError::new())
    }
}
