//! Mechanisms that every pattern uses, and that keep a healthy call cheap.

mod alarm;
mod by_value;
mod pool;
mod shared;
mod timer;

use std::{sync::PoisonError, time::Duration};

use rand::{SeedableRng, rngs::Xoshiro256PlusPlus};
use tokio::time::Instant;

#[cfg(feature = "http")]
pub(crate) use self::pool::{Pooled, Reuse};
pub(crate) use self::{
    by_value::ByValue,
    pool::{PooledBox, PooledText},
    shared::{STRIPES, Shared, this_thread},
    timer::{QueueTimer, Timer},
};

// What the hand-written protocols are made of, so that loom can stand in for it.
#[cfg(seawall_loom)]
pub(crate) use loom::sync::{Mutex, MutexGuard, atomic};
#[cfg(not(seawall_loom))]
pub(crate) use std::sync::{Mutex, MutexGuard, atomic};

/// A `bool` that is a whole word, for what every attempt holds. Copying a narrower field stalls the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)]
pub(crate) enum Flag {
    No,
    Yes,
}

impl From<bool> for Flag {
    #[inline]
    fn from(is_set: bool) -> Self {
        if is_set { Self::Yes } else { Self::No }
    }
}

/// A named algorithm, so that a seed gives the same numbers on every platform.
pub(crate) type Random = Xoshiro256PlusPlus;

pub(crate) fn random(seed: Option<u64>) -> Random {
    seed.map_or_else(rand::make_rng, Random::seed_from_u64)
}

/// As good as never, and still safe to add to an `Instant`.
pub(crate) const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 60 * 60);

/// `start + wait`, saturating.
#[inline]
pub(crate) fn after(start: Instant, wait: Duration) -> Instant {
    start + wait.min(FOREVER)
}

/// `duration * factor`, saturating.
pub(crate) fn scale(duration: Duration, factor: f64) -> Duration {
    if duration.is_zero() {
        return duration;
    }
    Duration::try_from_secs_f64(duration.as_secs_f64() * factor).unwrap_or(Duration::MAX)
}

/// Locks `mutex`. No user code runs under our locks, so a panic elsewhere leaves their data whole.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Implements `Debug` as the type's name alone, for types made of closures and futures.
macro_rules! opaque_debug {
    ($name:ident $(<$($param:ident),*>)? $(where $($bounds:tt)*)?) => {
        impl $(<$($param),*>)? std::fmt::Debug for $name $(<$($param),*>)? $(where $($bounds)*)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($name)).finish_non_exhaustive()
            }
        }
    };
}

/// The accessors that every Tower middleware has.
macro_rules! inner_accessors {
    ($name:ident<S $(, $param:ident)*>) => {
        impl<S $(, $param)*> $name<S $(, $param)*> {
            /// The inner service.
            pub fn get_ref(&self) -> &S {
                &self.inner
            }

            /// The inner service, mutably.
            pub fn get_mut(&mut self) -> &mut S {
                &mut self.inner
            }

            /// Gives back the inner service.
            pub fn into_inner(self) -> S {
                self.inner
            }
        }
    };
}

pub(crate) use {inner_accessors, opaque_debug};
