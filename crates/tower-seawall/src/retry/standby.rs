//! Where a call gets the service for its later attempts.
//!
//! Cloning the inner service for every call would clone each layer in it, and allocate if it is
//! boxed. So a service that is used more than once sets one clone aside, and only retries clone that.

use std::{
    mem,
    sync::{Mutex, OnceLock, PoisonError},
};

use super::layer::Core;
use crate::plumbing::Shared;

/// What a call holds.
pub(super) enum Standby<S> {
    Own(S, Shared<Core>),
    Shared(Shared<Reserve<S>>),
}

/// What a service holds.
pub(super) enum Supply<S> {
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

impl<S> Supply<S> {
    #[inline]
    pub(super) fn new(core: Shared<Core>) -> Self {
        Self::Original { core, was_called: false, reserve: OnceLock::new() }
    }

    #[inline(always)]
    pub(super) fn core(&self) -> &Shared<Core> {
        match self {
            Self::Original { core, .. } => core,
            Self::Clone(reserve) => &reserve.core,
        }
    }
}

impl<S: Clone> Supply<S> {
    #[inline(always)]
    pub(super) fn for_a_call(&mut self, service: &S) -> Standby<S> {
        if let Self::Original { core, was_called, .. } = self
            && !mem::replace(was_called, true)
        {
            return Standby::Own(service.clone(), core.clone());
        }
        Standby::Shared(self.reserve(service))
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

impl<S: Clone> Standby<S> {
    #[inline(always)]
    pub(super) fn core(&self) -> &Core {
        match self {
            Self::Own(_, core) => core,
            Self::Shared(reserve) => &reserve.core,
        }
    }

    #[inline(always)]
    pub(super) fn own(&mut self) -> Option<&mut S> {
        match self {
            Self::Own(service, _) => Some(service),
            Self::Shared(_) => None,
        }
    }

    /// The service for a retry. All the retries of one call go to the same instance.
    pub(super) fn for_a_retry(&mut self) -> &mut S {
        if let Self::Shared(reserve) = self {
            let service = reserve.service.lock().unwrap_or_else(PoisonError::into_inner).clone();
            *self = Self::Own(service, reserve.core.clone());
        }
        self.own().expect("it has just been given one")
    }
}
