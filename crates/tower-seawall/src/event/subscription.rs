//! Events as a stream.

use std::{
    pin::Pin,
    sync::OnceLock,
    task::{Context, Poll},
};

use futures_core::{Stream, stream::BoxStream};
use futures_util::{StreamExt, stream};
use tokio::sync::broadcast::{self, error::RecvError};

use crate::plumbing::opaque_debug;

/// The sending side. It costs nothing until someone subscribes.
pub(crate) struct Publisher<T> {
    sender: OnceLock<broadcast::Sender<T>>,
    backlog: usize,
}

opaque_debug!(Publisher<T>);

impl<T: Clone + Send + 'static> Publisher<T> {
    pub(crate) fn new(backlog: usize) -> Self {
        Self { sender: OnceLock::new(), backlog }
    }

    pub(crate) fn publish(&self, item: impl FnOnce() -> T) {
        if let Some(sender) = self.sender.get() {
            // This fails only if every subscriber has gone.
            let _ = sender.send(item());
        }
    }

    pub(crate) fn subscribe(&self) -> Subscription<T> {
        let receiver = self.sender.get_or_init(|| broadcast::Sender::new(self.backlog)).subscribe();
        let items = stream::unfold(receiver, |mut receiver| async {
            loop {
                match receiver.recv().await {
                    Ok(item) => return Some((item, receiver)),
                    Err(RecvError::Lagged(_)) => {}
                    Err(RecvError::Closed) => return None,
                }
            }
        });
        Subscription(items.fuse().boxed())
    }
}

/// A [`Stream`] of what happens from the moment of subscribing.
///
/// A subscriber that falls far behind loses the oldest items, and never holds up a call.
pub struct Subscription<T>(BoxStream<'static, T>);

opaque_debug!(Subscription<T>);

impl<T> Subscription<T> {
    /// The next item, or `None` once its source has been dropped.
    pub async fn recv(&mut self) -> Option<T> {
        self.next().await
    }
}

impl<T> Stream for Subscription<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.as_mut().poll_next(cx)
    }
}
