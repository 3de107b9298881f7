//! Replicas from one of tower's `Discover` streams.

use std::{collections::HashMap, hash::Hash, pin::pin, sync::Arc};

use futures_core::future::BoxFuture;
use futures_util::{StreamExt, future::join, stream};
use tokio::sync::{Mutex, watch};
use tower::discover::{Change, Discover};

use super::{dns::LOOKUP_GAP, tier::Tier};
use crate::{BoxError, plumbing::opaque_debug, replica::Replica, setting::Checked};

/// How many changes that arrive together are applied together.
const BATCH: usize = 1024;

/// A stream, which several policies and their reloads may share.
pub(super) struct Feed {
    /// Reads the stream into `latest`. Whichever tier has the lock polls it.
    reader: Mutex<BoxFuture<'static, ()>>,
    latest: watch::Receiver<Option<Vec<Replica>>>,
}

opaque_debug!(Feed);

impl Feed {
    pub(super) fn new<D>(
        changes: D,
        mut replica: impl FnMut(&D::Key, D::Service) -> Checked<Replica> + Send + 'static,
    ) -> Arc<Self>
    where
        D: Discover<Key: Hash + Send, Error: Into<BoxError>> + Send + 'static,
    {
        let mut changes = Box::pin(changes);
        let changes = stream::poll_fn(move |cx| {
            let change = std::task::ready!(changes.as_mut().poll_discover(cx));
            std::task::Poll::Ready(change.map(|change| match change.map_err(Into::into)? {
                Change::Insert(key, given) => Ok((replica(&key, given).map(Some), key)),
                Change::Remove(key) => Ok((Ok(None), key)),
            }))
        });
        let (publish, latest) = watch::channel(None);
        Arc::new(Self { reader: Mutex::new(Box::pin(read(changes, publish))), latest })
    }

    pub(super) fn latest(&self) -> Option<Vec<Replica>> {
        self.latest.borrow().as_ref().map(|replicas| replicas.iter().map(Replica::share).collect())
    }

    /// Keeps `tier` up to date, for ever.
    pub(super) async fn follow(&self, tier: &Tier) {
        let mut updates = self.latest.clone();
        let apply = async {
            while updates.changed().await.is_ok() {
                tier.set(self.latest().unwrap_or_default());
                tier.end_first_wait();
            }
        };
        join(async { self.reader.lock().await.as_mut().await }, apply).await;
    }
}

/// A key, and the replica that it now has.
type Update<K> = (Checked<Option<Replica>>, K);

/// It never ends, so that any number of tiers may poll it in turn.
async fn read<K: Hash + Eq>(
    changes: impl futures_core::Stream<Item = Result<Update<K>, BoxError>>,
    publish: watch::Sender<Option<Vec<Replica>>>,
) {
    let (mut batches, mut replicas) = (pin!(changes.ready_chunks(BATCH)), HashMap::new());
    while let Some(batch) = batches.next().await {
        let mut failure = None;
        for change in batch {
            match change {
                Ok((Ok(Some(replica)), key)) => drop(replicas.insert(key, replica)),
                Ok((Ok(None), key)) => drop(replicas.remove(&key)),
                Ok((Err(error), _)) => tracing::warn!(%error, "a discovered replica is left out"),
                Err(error) => failure = Some(error),
            }
        }
        publish.send_replace(Some(replicas.values().map(Replica::share).collect()));
        if let Some(error) = failure {
            tracing::warn!(%error, "the stream of replicas failed; the old ones stay");
            // Or a stream that always fails would take a whole thread.
            tokio::time::sleep(LOOKUP_GAP).await;
        }
        tokio::task::yield_now().await;
    }
    std::future::pending().await
}
