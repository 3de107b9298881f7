//! Sends the stored requests.

mod attempt;
mod builder;
mod pace;
mod shift;

use std::{fmt, sync::Arc};

use tower::Service;
use tower_seawall::BoxError;

pub use self::builder::WorkerBuilder;
use self::{builder::Plan, shift::Shift};
use crate::{
    QueueError, QueueLayer,
    codec::{Encode, Judge},
};

/// Sends a queue's requests through your protected service, until it is told to stop.
///
/// A rejection, such as an open breaker's, pauses it and costs no attempt. After its start and after
/// each pause, it works up to its [rate](WorkerBuilder::rate) from a tenth of it. It outlasts a
/// failure of the database. Any number of workers may share a queue.
pub struct Worker<C> {
    layer: QueueLayer<C>,
    plan: Arc<Plan>,
}

impl<C> Worker<C> {
    /// A worker with the defaults, for the queue and the codec of `layer`.
    pub fn new(layer: &QueueLayer<C>) -> Self {
        Self::builder(layer).build().expect("the defaults are valid")
    }

    /// Starts from the defaults.
    pub fn builder(layer: &QueueLayer<C>) -> WorkerBuilder<C> {
        WorkerBuilder { layer: layer.clone(), plan: Plan::default() }
    }

    /// Works until `shutdown` completes, and then lets the attempts under way finish.
    ///
    /// It fails only if the store cannot record the last of them. Those are sent again once the
    /// [lease](WorkerBuilder::lease) is over, as they are if this future is dropped.
    pub async fn run<Req, S>(self, service: S, shutdown: impl Future) -> Result<(), QueueError>
    where
        S: Service<Req, Response: Send, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + 'static,
        C: Encode<Req> + Judge<S::Response>,
        Req: Send + 'static,
    {
        let Self { layer: QueueLayer { queue, codec }, plan } = self;
        let shift = Shift::new(queue, plan.clone());
        let attempt =
            move |claim| attempt::settle(claim, service.clone(), codec.clone(), plan.clone());
        shift.work(attempt, shutdown).await
    }
}

impl<C> fmt::Debug for Worker<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("layer", &self.layer).field("plan", &self.plan).finish()
    }
}
