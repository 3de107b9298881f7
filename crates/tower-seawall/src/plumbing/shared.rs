//! A reference count that threads do not fight over.

use std::{
    fmt,
    ops::Deref,
    sync::{Arc, OnceLock, Weak},
};

use super::{Mutex, lock};

/// How many threads are told apart. loom pays for every atomic, and runs its threads on one.
pub(crate) const STRIPES: usize = if cfg!(seawall_loom) { 1 } else { 16 };

/// Like `Arc<T>`, except that each thread counts its clones on a cache line of its own.
///
/// Every call clones a handle to each layer's state. With one shared count, two cores spend more
/// time passing that count back and forth than on all else that the layers do.
pub(crate) struct Shared<T>(Arc<Stripe<T>>);

/// One thread's count. The alignment puts the `Arc`'s counts on another line than the fields.
#[repr(align(64))]
struct Stripe<T> {
    thread: usize,
    core: Arc<Core<T>>,
    /// Stripes made from this one, kept so that they last between calls. A stripe owns only
    /// younger ones, so there is no cycle, and the value is freed with its last handle.
    children: Mutex<Vec<Arc<Stripe<T>>>>,
}

struct Core<T> {
    value: T,
    stripes: OnceLock<Box<Stripes<T>>>,
}

type Stripes<T> = [OnceLock<Weak<Stripe<T>>>; STRIPES];

impl<T> Shared<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Stripe::new(Arc::new(Core { value, stripes: OnceLock::new() })))
    }

    #[inline]
    fn stripe_of(&self, thread: usize) -> Option<Arc<Stripe<T>>> {
        self.0.core.stripes.get()?[thread].get()?.upgrade()
    }

    /// Makes this thread's stripe. If it had one that has since been freed, shares our own.
    #[cold]
    fn new_stripe(&self, thread: usize) -> Arc<Stripe<T>> {
        self.0.core.stripes.get_or_init(Box::default)[thread].get_or_init(|| {
            let stripe = Stripe::new(self.0.core.clone());
            let weak = Arc::downgrade(&stripe);
            lock(&self.0.children).push(stripe);
            weak
        });
        self.stripe_of(thread).unwrap_or_else(|| self.0.clone())
    }
}

#[cfg(feature = "balance")]
impl<T: Send + Sync + 'static> Shared<T> {
    #[inline]
    pub(crate) fn into_any(self) -> Arc<dyn std::any::Any + Send + Sync> {
        self.0
    }

    #[inline]
    pub(crate) fn from_any(any: Arc<dyn std::any::Any + Send + Sync>) -> Option<Self> {
        any.downcast().ok().map(Self)
    }
}

impl<T> Stripe<T> {
    fn new(core: Arc<Core<T>>) -> Arc<Self> {
        Arc::new(Self { thread: this_thread(), core, children: Mutex::default() })
    }
}

/// This thread's stripe.
#[inline]
pub(crate) fn this_thread() -> usize {
    crate::context::thread_number() % STRIPES
}

impl<T> Clone for Shared<T> {
    #[inline]
    fn clone(&self) -> Self {
        let thread = this_thread();
        if self.0.thread == thread {
            return Self(self.0.clone());
        }
        Self(self.stripe_of(thread).unwrap_or_else(|| self.new_stripe(thread)))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.core.value
    }
}

impl<T: fmt::Debug> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn value_is_freed_with_its_last_handle_on_any_thread() {
        let value = Arc::new(());
        let mut handle = Shared::new(value.clone());
        for _ in 0..2 * STRIPES {
            handle = std::thread::spawn(move || handle.clone()).join().unwrap();
            assert_eq!(Arc::strong_count(&value), 2);
        }
        drop(handle);
        assert_eq!(Arc::strong_count(&value), 1);
    }
}
