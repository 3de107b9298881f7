//! Where a call gets the service for its later attempts.
//!
//! Cloning the inner service for every call would clone each layer in it, and allocate if it is
//! boxed. So a service that is used more than once sets one clone aside, and only retries clone that.

use std::{
    convert::Infallible,
    mem,
    sync::{Mutex, OnceLock, PoisonError},
};

use super::{Core, Source};
use crate::plumbing::Shared;

/// What a call holds.
pub(super) enum SpareService<S> {
    Own(S, Shared<Core>),
    Shared(Shared<Reserve<S>>),
}

/// What a service holds.
pub(super) enum SpareSource<S> {
    /// It may have been stacked for one call, which should not pay for a reserve.
    Original {
        core: Shared<Core>,
        was_called: bool,
        reserve: OnceLock<Shared<Reserve<S>>>,
    },
    Clone(Shared<Reserve<S>>),
}

pub(super) struct Reserve<S> {
    /// The lock is for services that are not `Sync`.
    service: Mutex<S>,
    core: Shared<Core>,
}

impl<S> SpareSource<S> {
    #[inline]
    pub(super) fn new(core: Shared<Core>) -> Self {
        Self::Original { core, was_called: false, reserve: OnceLock::new() }
    }

    #[inline]
    pub(super) fn core(&self) -> &Shared<Core> {
        match self {
            Self::Original { core, .. } => core,
            Self::Clone(reserve) => &reserve.core,
        }
    }
}

impl<S: Clone> SpareSource<S> {
    #[inline(always)]
    pub(super) fn for_a_call(&mut self, service: &S) -> SpareService<S> {
        if let Self::Original { core, was_called, .. } = self
            && !mem::replace(was_called, true)
        {
            return SpareService::Own(service.clone(), core.clone());
        }
        SpareService::Shared(self.reserve(service))
    }

    #[inline(always)]
    pub(super) fn for_a_clone(&self, service: &S) -> Self {
        Self::Clone(self.reserve(service))
    }

    #[inline(always)]
    fn reserve(&self, service: &S) -> Shared<Reserve<S>> {
        let set_aside = || {
            Shared::new(Reserve { service: Mutex::new(service.clone()), core: self.core().clone() })
        };
        match self {
            Self::Original { reserve, .. } => reserve.get_or_init(set_aside).clone(),
            Self::Clone(reserve) => reserve.clone(),
        }
    }
}

impl<S: Clone> Source<S, Infallible> for SpareService<S> {
    #[inline]
    fn core_with<'a>(&'a self, _: Option<&'a Infallible>) -> &'a Core {
        match self {
            Self::Own(_, core) => core,
            Self::Shared(reserve) => &reserve.core,
        }
    }

    /// All the repeats of one call go to the same instance.
    fn service_and_gate(&mut self) -> (&mut S, Option<&Infallible>) {
        if let Self::Shared(reserve) = self {
            let service = reserve.service.lock().unwrap_or_else(PoisonError::into_inner).clone();
            *self = Self::Own(service, reserve.core.clone());
        }
        let Self::Own(service, _) = self else { unreachable!("it has just been given one") };
        (service, None)
    }
}
