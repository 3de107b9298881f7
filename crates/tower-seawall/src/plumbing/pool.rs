//! What each thread keeps between calls, so that a healthy call allocates nothing.

use std::{
    any::{Any, TypeId},
    cell::RefCell,
    ops::{Deref, DerefMut},
};

use super::alarm::Alarm;

/// How many idle things of each type a thread keeps.
pub(super) const LIMIT: usize = 16 * 1024;

#[expect(clippy::vec_box, reason = "the boxes are what is reused")]
pub(super) struct Pools {
    pub(super) alarms: Vec<Box<Alarm>>,
    /// The idle boxes of each type. A program has only a few such types.
    boxes: Vec<(TypeId, Vec<Box<dyn Any>>)>,
}

thread_local! {
    static POOLS: RefCell<Pools> = const { RefCell::new(Pools { alarms: Vec::new(), boxes: Vec::new() }) };
}

/// `None` if the thread is exiting, or the pools are borrowed: dropping an alarm's waker can drop a
/// task, which then does without them.
#[inline(always)]
pub(super) fn with_pools<T>(work: impl FnOnce(&mut Pools) -> T) -> Option<T> {
    POOLS.try_with(|pools| Some(work(&mut *pools.try_borrow_mut().ok()?))).ok()?
}

impl Pools {
    #[inline]
    fn idle<T: Any>(&mut self) -> &mut Vec<Box<dyn Any>> {
        let known = self.boxes.iter().position(|(id, _)| *id == TypeId::of::<T>());
        match known {
            Some(index) => &mut self.boxes[index].1,
            None => &mut self.boxes.push_mut((TypeId::of::<T>(), Vec::new())).1,
        }
    }
}

/// A value that can be emptied, and keep its memory.
pub(crate) trait Reuse: Default + Any {
    fn clear(&mut self);
}

impl<T: Any> Reuse for Option<T> {
    #[inline]
    fn clear(&mut self) {
        *self = None;
    }
}

impl Reuse for String {
    #[inline]
    fn clear(&mut self) {
        self.clear();
    }
}

/// A `T` in a box that the thread reuses. It is one word. The default has no box.
#[derive(Debug, Default)]
pub(crate) struct Pooled<T: Reuse>(Option<Box<T>>);

impl<T: Reuse> Pooled<T> {
    #[inline]
    pub(crate) fn get(&self) -> Option<&T> {
        self.0.as_deref()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        self.0.as_deref_mut()
    }

    /// An empty `T`, which `fill` then writes to.
    #[inline(always)]
    pub(crate) fn new(fill: impl FnOnce(&mut T)) -> Self {
        let mut value = take();
        fill(&mut value);
        Self(Some(value))
    }
}

#[inline(never)]
fn take<T: Reuse>() -> Box<T> {
    let idle = with_pools(|pools| pools.idle::<T>().pop()).flatten();
    idle.and_then(|idle| idle.downcast().ok()).unwrap_or_default()
}

#[inline(never)]
fn give_back<T: Reuse>(mut value: Box<T>) {
    value.clear();
    with_pools(|pools| {
        let idle = pools.idle::<T>();
        if idle.len() < LIMIT {
            idle.push(value);
        }
    });
}

impl<T: Reuse> Drop for Pooled<T> {
    #[inline]
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(give_back);
    }
}

/// Any value, in a box that the thread reuses.
#[derive(Debug)]
pub(crate) struct PooledBox<T: Any>(Pooled<Option<T>>);

impl<T: Any> PooledBox<T> {
    #[inline(always)]
    pub(crate) fn new(value: T) -> Self {
        // An assignment would drop the `None` in place. See `ByValue`.
        Self(Pooled::new(|place: &mut Option<T>| std::mem::forget(place.replace(value))))
    }
}

impl<T: Any> Deref for PooledBox<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.0.get().and_then(Option::as_ref).expect("it is present until dropped")
    }
}

impl<T: Any> DerefMut for PooledBox<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.0.get_mut().and_then(Option::as_mut).expect("it is present until dropped")
    }
}

/// A copy of a short text, in a buffer that the thread reuses.
#[derive(Debug)]
pub(crate) struct PooledText(Pooled<String>);

impl PooledText {
    #[inline]
    pub(crate) fn new(text: &str) -> Self {
        let copy = || Pooled::new(|buffer: &mut String| buffer.push_str(text));
        Self(if text.is_empty() { Pooled::default() } else { copy() })
    }
}

impl Deref for PooledText {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        self.0.get().map_or("", String::as_str)
    }
}
