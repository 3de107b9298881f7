//! The cheapest service that waits.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll},
};

use tower::Service;

/// Echoes its request after returning `Pending` once, as every network call does. It never allocates.
#[derive(Clone, Copy, Debug)]
pub struct Waits;

impl<T: Unpin> Service<T> for Waits {
    type Response = T;
    type Error = Infallible;
    type Future = WaitOnce<Result<T, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: T) -> Self::Future {
        WaitOnce::new(Ok(request), true)
    }
}

/// A future that is ready on its first poll or on its second.
#[derive(Debug)]
pub struct WaitOnce<T> {
    output: Option<T>,
    waits: bool,
}

impl<T> WaitOnce<T> {
    /// Gives `output`, after waking itself once if it `waits`.
    #[inline]
    pub fn new(output: T, waits: bool) -> Self {
        Self { output: Some(output), waits }
    }
}

impl<T: Unpin> Future for WaitOnce<T> {
    type Output = T;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        if std::mem::take(&mut self.waits) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(self.output.take().expect("polled after it ended"))
    }
}
