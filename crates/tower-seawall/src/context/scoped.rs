//! A future that runs in a context.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use pin_project::{pin_project, pinned_drop};

use super::{Deadlines, Signals};

/// A future with its own context. See the [module's docs](crate::context).
#[pin_project(PinnedDrop)]
#[derive(Debug)]
#[must_use = "futures do nothing unless awaited"]
pub struct Scoped<F> {
    #[pin]
    future: Option<F>,
    deadlines: Deadlines,
    /// `None` keeps the surrounding context, and only tightens its deadlines.
    signals: Option<Signals>,
}

impl<F> Scoped<F> {
    pub(super) fn new(future: F, deadlines: Deadlines, signals: Option<Signals>) -> Self {
        Self { future: Some(future), deadlines, signals }
    }

    fn enter<T>(self: Pin<&mut Self>, work: impl FnOnce(Pin<&mut Option<F>>) -> T) -> T {
        let this = self.project();
        let _guards = match this.signals {
            Some(signals) => (Some(this.deadlines.replace()), Some(signals.enter())),
            None => (this.deadlines.enter(), None),
        };
        work(this.future)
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
