//! Lets a future be built in the place where it will be polled.

use std::mem::{self, ManuallyDrop};

/// A local whose destructor moves it out, and so never needs its address.
///
/// A local that would be dropped in place on a panic has to live in memory. Each layer would then build
/// its future there and copy it outward, which costs more than all else that it does.
pub(crate) struct ByValue<T>(ManuallyDrop<Content<T>>);

/// Unlike an `Option`, it has a tag of its own, which the compiler can see is constant.
#[repr(usize)]
enum Content<T> {
    Present(T),
    Moved,
}

impl<T> ByValue<T> {
    #[inline(always)]
    pub(crate) fn new(value: T) -> Self {
        Self(ManuallyDrop::new(Content::Present(value)))
    }

    #[inline(always)]
    pub(crate) fn get(&mut self) -> &mut T {
        let Content::Present(value) = &mut *self.0 else { unreachable!() };
        value
    }

    #[inline(always)]
    pub(crate) fn into_inner(mut self) -> T {
        let content = mem::replace(&mut *self.0, Content::Moved);
        mem::forget(self);
        let Content::Present(value) = content else { unreachable!() };
        value
    }
}

impl<T> Drop for ByValue<T> {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn discard<T>(_: T) {}
        discard(mem::replace(&mut *self.0, Content::Moved));
    }
}
