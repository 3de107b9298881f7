//! What each thread keeps between calls, so that a healthy call allocates nothing.

use std::{any::Any, cell::RefCell, ops::Deref};

use super::alarm::Alarm;

/// How many idle things of each kind a thread keeps.
pub(super) const LIMIT: usize = 16 * 1024;

#[expect(clippy::vec_box, reason = "the boxes are what is reused")]
pub(super) struct Pools {
    pub(super) alarms: Vec<Box<Alarm>>,
    texts: Vec<Box<String>>,
    #[cfg_attr(not(feature = "balance"), expect(dead_code))]
    boxes: Vec<Box<dyn Any>>,
}

thread_local! {
    static POOLS: RefCell<Pools> =
        const { RefCell::new(Pools { alarms: Vec::new(), texts: Vec::new(), boxes: Vec::new() }) };
}

/// `None` if the thread is exiting, or the pools are borrowed: dropping an alarm's waker can drop a
/// task, which then does without them.
#[inline]
pub(super) fn with_pools<T>(work: impl FnOnce(&mut Pools) -> T) -> Option<T> {
    POOLS.try_with(|pools| Some(work(&mut *pools.try_borrow_mut().ok()?))).ok()?
}

/// The box that was last [kept](keep_box), if it holds a `T`.
#[cfg(feature = "balance")]
#[inline]
pub(crate) fn reuse_box<T: Any>() -> Option<Box<T>> {
    with_pools(|pools| pools.boxes.pop())??.downcast().ok()
}

#[cfg(feature = "balance")]
#[inline]
pub(crate) fn keep_box(idle: Box<dyn Any>) {
    with_pools(|pools| (pools.boxes.len() < LIMIT).then(|| pools.boxes.push(idle)));
}

/// A copy of a short text, in a buffer that is reused. It is one word.
#[derive(Debug)]
#[expect(clippy::box_collection, reason = "every attempt's future holds one")]
pub(crate) struct PooledText(Option<Box<String>>);

impl PooledText {
    #[inline]
    pub(crate) fn new(text: &str) -> Self {
        Self((!text.is_empty()).then(|| {
            let mut buffer = with_pools(|pools| pools.texts.pop()).flatten().unwrap_or_default();
            text.clone_into(&mut buffer);
            buffer
        }))
    }
}

impl Deref for PooledText {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        self.0.as_deref().map_or("", String::as_str)
    }
}

impl Drop for PooledText {
    #[inline]
    fn drop(&mut self) {
        if let Some(buffer) = self.0.take() {
            with_pools(|pools| (pools.texts.len() < LIMIT).then(|| pools.texts.push(buffer)));
        }
    }
}
