//! The loop guard's layer and its builder.

use std::{hash::Hash, time::Duration};

use tower_layer::Layer;

use super::{LoopGuard, memory::Memory, streaks::Settings};
use crate::{
    Standard,
    event::{Reporter, reporter_setters},
    plumbing::{Shared, opaque_debug},
    setting::{Checked, require, require_count, require_time},
};

/// Refuses a call that keeps failing in the same way. See the [module's docs](super).
///
/// Clones, and the services that they make, share one memory. [`fresh`](Self::fresh) starts another.
#[derive(Clone)]
pub struct LoopGuardLayer<I = Standard, E = Standard> {
    pub(super) identify: I,
    pub(super) find_error: E,
    pub(super) memory: Shared<Memory>,
}

opaque_debug!(LoopGuardLayer<I, E>);

impl LoopGuardLayer {
    /// The defaults: the same error 3 times refuses that call for 60 s.
    pub fn new() -> Self {
        Self::builder().build().expect("the defaults are valid")
    }

    /// Starts from the defaults.
    pub fn builder() -> LoopGuardBuilder {
        LoopGuardBuilder {
            identify: Standard,
            find_error: Standard,
            settings: Settings { repeats: 3, cooldown: Duration::from_secs(60), capacity: 1024 },
            reporter: Reporter::default(),
        }
    }
}

impl Default for LoopGuardLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<I: Clone, E: Clone> LoopGuardLayer<I, E> {
    /// A guard with the same settings and an empty memory of its own, for one run or conversation.
    #[must_use]
    pub fn fresh(&self) -> Self {
        let memory = Memory::new(self.memory.settings, self.memory.reporter.clone());
        Self { memory: Shared::new(memory), ..self.clone() }
    }
}

impl<S, I: Clone, E: Clone> Layer<S> for LoopGuardLayer<I, E> {
    type Service = LoopGuard<S, I, E>;

    fn layer(&self, inner: S) -> Self::Service {
        LoopGuard { inner, layer: self.clone() }
    }
}

/// The settings of a [`LoopGuardLayer`].
#[derive(Clone)]
#[must_use]
pub struct LoopGuardBuilder<I = Standard, E = Standard> {
    identify: I,
    find_error: E,
    settings: Settings,
    reporter: Reporter,
}

opaque_debug!(LoopGuardBuilder<I, E>);

impl<I, E> LoopGuardBuilder<I, E> {
    /// How often a call may give the same error before it is refused, 3 by default.
    pub fn repeats(mut self, repeats: u32) -> Self {
        self.settings.repeats = repeats;
        self
    }

    /// How long the call is then refused, 60 s by default.
    pub fn cooldown(mut self, cooldown: Duration) -> Self {
        self.settings.cooldown = cooldown;
        self
    }

    /// How many failing calls are remembered, 1,024 by default. Past that the older half is
    /// forgotten, refused calls last.
    pub fn capacity(mut self, calls: usize) -> Self {
        self.settings.capacity = calls;
        self
    }

    /// Says what makes two calls the same, in place of the whole request. Leave out what changes
    /// each time, such as a call's id. Put in a conversation's id to keep conversations apart.
    pub fn by<Req, K, F>(self, identify: F) -> LoopGuardBuilder<F, E>
    where
        F: Fn(&Req) -> K + Clone,
        K: Hash,
    {
        let Self { find_error, settings, reporter, .. } = self;
        LoopGuardBuilder { identify, find_error, settings, reporter }
    }

    /// Also counts errors that arrive as responses, such as a 404 or a result marked `isError`.
    /// `find_error` returns what tells one error from another, or `None` for a success.
    pub fn errors_in<Res, K, F>(self, find_error: F) -> LoopGuardBuilder<I, F>
    where
        F: Fn(&Res) -> Option<K> + Clone,
        K: Hash,
    {
        let Self { identify, settings, reporter, .. } = self;
        LoopGuardBuilder { identify, find_error, settings, reporter }
    }

    reporter_setters!(reporter);

    /// Makes the layer, or names the setting that is wrong.
    pub fn build(self) -> Checked<LoopGuardLayer<I, E>> {
        let Self { identify, find_error, settings, reporter } = self;
        let Settings { repeats, cooldown, capacity } = settings;
        require(repeats > 1, "loop_guard.repeats", repeats, "2 or more, such as 3")?;
        require_time("loop_guard.cooldown", cooldown)?;
        require_count("loop_guard.capacity", capacity, 1024)?;
        let memory = Shared::new(Memory::new(settings, reporter));
        Ok(LoopGuardLayer { identify, find_error, memory })
    }
}
