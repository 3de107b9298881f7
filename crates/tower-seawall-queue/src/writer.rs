//! Stores the requests of concurrent calls in one commit.

use std::{
    mem,
    sync::{Mutex, MutexGuard, PoisonError},
};

use tokio::sync::{Mutex as AsyncMutex, oneshot};

use crate::{
    Queue, QueueError,
    order::KeyGuard,
    queue::within,
    store::{NewRequest, Store},
};

#[derive(Default)]
pub(crate) struct Writer {
    pending: Mutex<Vec<Pending>>,
    committing: AsyncMutex<()>,
}

struct Pending {
    request: NewRequest,
    stored: oneshot::Sender<Result<(), QueueError>>,
    /// Held until the commit, even if the caller has gone, so that no later call passes this one.
    _guard: Option<KeyGuard>,
}

impl Writer {
    fn pending(&self) -> MutexGuard<'_, Vec<Pending>> {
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
        self.0.writer.pending().push(Pending { request, stored, _guard: guard });
        // In a task, since the commit is for other callers too, and this one may be dropped.
        tokio::spawn(self.clone().commit_pending());
        within(self.0.timeout, async { Ok(answer.await?) }).await?
    }

    async fn commit_pending(self) {
        let _committing = self.0.writer.committing.lock().await;
        let mut batch = mem::take(&mut *self.0.writer.pending());
        batch.retain(|pending| !pending.stored.is_closed());
        if batch.is_empty() {
            return;
        }
        let requests: Vec<_> = batch.iter().map(|pending| &pending.request).collect();
        let taken = self.ask(|store: &Store| store.push(&requests)).await;
        for (place, pending) in batch.into_iter().enumerate() {
            let _ = pending.stored.send(match &taken {
                Ok(taken) if place < *taken => Ok(()),
                Ok(_) => Err(QueueError::Full),
                Err(QueueError::Store(error)) => Err(QueueError::Store(error.to_string().into())),
                Err(other) => Err(QueueError::Store(other.to_string().into())),
            });
        }
    }
}
