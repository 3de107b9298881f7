//! A future that runs in a context.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use pin_project::{pin_project, pinned_drop};

use super::{Limits, Mark};

/// A future with its own context. See the [module's docs](crate::context).
#[pin_project(PinnedDrop)]
#[derive(Debug)]
#[must_use = "futures do nothing unless awaited"]
pub struct Scoped<F> {
    #[pin]
    future: Option<F>,
    limits: Limits,
    /// `None` keeps the surrounding context, and only tightens its limits.
    mark: Option<Mark>,
}

impl<F> Scoped<F> {
    pub(crate) fn joining(limits: Limits, future: F) -> Self {
        Self { future: Some(future), limits, mark: None }
    }

    pub(super) fn replacing(limits: Limits, mark: Mark, future: F) -> Self {
        Self { future: Some(future), limits, mark: Some(mark) }
    }

    fn enter<T>(self: Pin<&mut Self>, work: impl FnOnce(Pin<&mut Option<F>>) -> T) -> T {
        let this = self.project();
        match this.mark {
            Some(mark) => mark.install(|| this.limits.install(|| work(this.future))),
            None => this.limits.joined().install(|| work(this.future)),
        }
    }
}

impl<F: Future> Future for Scoped<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        self.enter(|future| future.as_pin_mut().expect("it is present until dropped").poll(cx))
    }
}

#[pinned_drop]
impl<F> PinnedDrop for Scoped<F> {
    fn drop(self: Pin<&mut Self>) {
        self.enter(|mut future| future.set(None));
    }
}
