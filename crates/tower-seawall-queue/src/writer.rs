//! Stores the requests of concurrent calls in one commit.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
};

use tokio::sync::{Mutex as AsyncMutex, oneshot};

use crate::{
    Queue, QueueError,
    order::KeyGuard,
    queue::within,
    store::{LOCK_TIMEOUT, NewRequest},
};

/// The requests and the bytes at which a commit takes no more.
const BATCH: (usize, usize) = (32, 16 << 20);

#[derive(Default)]
pub(crate) struct Writer {
    pending: Mutex<VecDeque<Pending>>,
    committing: AsyncMutex<()>,
}

struct Pending {
    request: NewRequest,
    stored: oneshot::Sender<Result<(), QueueError>>,
    /// Held until the commit, even if the caller has gone, so that no later call passes this one.
    _guard: Option<KeyGuard>,
}

impl Writer {
    /// The oldest requests whose callers still wait. Each that is left has a task to come for it.
    fn take_batch(&self) -> Vec<Pending> {
        let (mut pending, mut batch, mut bytes) = (self.pending(), Vec::new(), 0);
        while batch.len() < BATCH.0
            && bytes < BATCH.1
            && let Some(next) = pending.pop_front()
        {
            if !next.stored.is_closed() {
                bytes += next.request.record.len();
                batch.push(next);
            }
        }
        batch
    }

    fn pending(&self) -> MutexGuard<'_, VecDeque<Pending>> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Queue {
    /// Returns once the request is durable.
    pub(crate) async fn write(
        &self,
        request: NewRequest,
        guard: Option<KeyGuard>,
    ) -> Result<(), QueueError> {
        let (stored, answer) = oneshot::channel();
        self.0.writer.pending().push_back(Pending { request, stored, _guard: guard });
        // In a task, since the commit is for other callers too, and this one may be dropped.
        tokio::spawn(self.clone().commit_pending());
        within(self.0.timeout, async { Ok(answer.await?) }).await?
    }

    async fn commit_pending(self) {
        let _committing = self.0.writer.committing.lock().await;
        let batch = self.0.writer.take_batch();
        if batch.is_empty() {
            return;
        }
        let requests: Vec<_> = batch.iter().map(|pending| &pending.request).collect();
        // A statement goes on after its callers give up, so their keys stay locked until it must
        // have ended.
        let limit = self.0.timeout.saturating_add(LOCK_TIMEOUT);
        let stored = within(limit, self.0.store.push(&requests)).await;
        for pending in batch {
            let _ = pending.stored.send(match &stored {
                Ok(ids) if ids.contains(&pending.request.id) => Ok(()),
                Ok(_) => Err(QueueError::Full),
                Err(QueueError::Store(error)) => Err(QueueError::Store(error.to_string().into())),
                Err(other) => Err(QueueError::Store(other.to_string().into())),
            });
        }
    }
}
