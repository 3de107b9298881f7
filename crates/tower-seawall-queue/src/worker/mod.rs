//! Sends the stored requests.

mod attempt;
mod builder;
mod denials;
mod handler;
mod pace;
mod run;

use std::{fmt, sync::Arc};

use tower::Service;
use tower_seawall::BoxError;

use self::{attempt::Sender, builder::Plan, run::Run};
pub use self::{
    builder::WorkerBuilder,
    handler::{Handler, NoHandler, OnResponse},
};
use crate::{
    QueueError, QueueLayer,
    codec::{Encode, Judge},
};

/// Sends a queue's requests through your protected service, until it is told to stop.
///
/// A rejection, such as an open breaker's, or a 401 pauses it and costs no attempt.
/// After its start and after
/// each pause, it works up to its [rate](WorkerBuilder::rate) from a tenth of it. It outlasts a
/// failure of the database. Any number of workers may share a queue.
pub struct Worker<C, H = NoHandler> {
    layer: QueueLayer<C>,
    handler: H,
    plan: Plan,
}

impl<C> Worker<C> {
    /// A worker with the defaults, for the queue and the codec of `layer`.
    pub fn new(layer: &QueueLayer<C>) -> Self {
        Self::builder(layer).build().expect("the defaults are valid")
    }

    /// Starts from the defaults.
    pub fn builder(layer: &QueueLayer<C>) -> WorkerBuilder<C> {
        WorkerBuilder { layer: layer.clone(), handler: NoHandler, plan: Plan::default() }
    }
}

impl<C, H> Worker<C, H> {
    /// Works until `shutdown` completes, and then lets the attempts under way finish.
    ///
    /// It fails only if the store cannot record the last of them. Those are sent again once the
    /// [lease](WorkerBuilder::lease) is over, as they are if this future is dropped.
    pub async fn run<Req, S>(self, service: S, shutdown: impl Future) -> Result<(), QueueError>
    where
        S: Service<Req, Response: Send, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + 'static,
        C: Encode<Req> + Judge<S::Response>,
        H: Handler<C::Whole>,
        Req: Send + 'static,
    {
        let Self { layer: QueueLayer { queue, codec }, handler, plan } = self;
        let run = Run::new(queue.clone(), plan.clone());
        let sender = Arc::new(Sender { queue, codec, handler, plan, denials: Default::default() });
        let attempt = move |claim, signals| sender.clone().attempt(claim, service.clone(), signals);
        run.until(shutdown, attempt).await
    }
}

impl<C, H> fmt::Debug for Worker<C, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("layer", &self.layer).field("plan", &self.plan).finish()
    }
}
