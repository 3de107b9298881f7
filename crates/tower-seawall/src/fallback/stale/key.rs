//! A cache key of any type.

use std::{
    any::Any,
    hash::{Hash, Hasher},
    sync::Arc,
};

use crate::plumbing::opaque_debug;

/// The cache is made with the layer, before the request's type is known.
///
/// Keys are compared whole, never by their hashes: a collision would hand over another's answer.
#[derive(Clone)]
pub struct Key(Arc<dyn AnyKey>);

opaque_debug!(Key);

impl Key {
    pub(crate) fn new(key: impl Hash + Eq + Send + Sync + 'static) -> Self {
        Self(Arc::new(key))
    }
}

trait AnyKey: Any + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;

    fn feed(&self, hasher: &mut dyn Hasher);
}

impl<K: Hash + Eq + Send + Sync + 'static> AnyKey for K {
    fn equals(&self, other: &dyn Any) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn feed(&self, mut hasher: &mut dyn Hasher) {
        self.hash(&mut hasher);
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        self.0.equals(&*other.0)
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.feed(hasher);
    }
}
