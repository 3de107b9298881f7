//! The fallback layer and its builder.

use std::{marker::PhantomData, sync::Arc};

use tower_layer::Layer;

#[cfg(feature = "stale")]
use super::stale::{Stale, StaleRung};
use super::{
    AnyRungs, Degrade, Failure, Fallback, Ladder, Miss,
    any::Erase,
    rungs::{FunctionRung, ServiceRung, ValueRung},
    spare::{NoCopy, WithCopy},
};
use crate::{
    event::{Reporter, reporter_setters},
    plumbing::{Shared, opaque_debug},
    protocol::Protocol,
    setting::{Checked, printable, require},
};

/// Answers a failed call from a ladder of rungs. See the [module's docs](super).
///
/// Clones, and the services that they make, share the same rungs. `L` says which rungs those are, and
/// `K` whether any takes a copy of the request. For a short type, use [`FallbackBuilder::any_rungs`].
pub struct FallbackLayer<P, L, K = WithCopy> {
    pub(super) core: Shared<Core<P, L>>,
    copying: PhantomData<K>,
}

opaque_debug!(FallbackLayer<P, L, K>);

pub(super) struct Core<P, L> {
    pub(super) protocol: P,
    pub(super) ladder: L,
    /// One for each rung of `ladder`, in order.
    pub(super) rungs: Vec<Rung>,
    pub(super) reporter: Reporter,
}

/// What every rung has, whatever its type.
pub(super) struct Rung {
    pub(super) name: Arc<str>,
    pub(super) kind: Kind,
    pub(super) conditions: Vec<Box<Condition>>,
}

type Condition = dyn Fn(&Failure) -> bool + Send + Sync;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Service,
    Function,
    Value,
    #[cfg(feature = "stale")]
    Stale,
}

impl<P: Protocol> FallbackLayer<P, (), NoCopy> {
    /// Starts an empty ladder, for the given [protocol](crate::protocol).
    pub fn builder(protocol: P) -> FallbackBuilder<P, (), NoCopy> {
        let core = Core { protocol, ladder: (), rungs: Vec::new(), reporter: Reporter::default() };
        FallbackBuilder { core, checked: Ok(()), copying: PhantomData }
    }
}

impl<P, L, K> Clone for FallbackLayer<P, L, K> {
    fn clone(&self) -> Self {
        Self { core: self.core.clone(), copying: PhantomData }
    }
}

impl<S, P, L, K> Layer<S> for FallbackLayer<P, L, K> {
    type Service = Fallback<S, P, L, K>;

    fn layer(&self, inner: S) -> Self::Service {
        Fallback { inner, layer: self.clone() }
    }
}

/// The rungs and settings of a [`FallbackLayer`]. Rungs are tried in the order that they are added,
/// and each has a name of its own for answers, logs and metrics.
#[must_use]
pub struct FallbackBuilder<P, L, K> {
    core: Core<P, L>,
    /// The first mistake so far.
    checked: Checked,
    copying: PhantomData<K>,
}

opaque_debug!(FallbackBuilder<P, L, K>);

impl<P, L, K> FallbackBuilder<P, L, K> {
    /// Adds another service, which gets a copy of the request. Give it its own layers, a timeout
    /// above all.
    ///
    /// It is passed over if the request may have had an effect and is not idempotent, or if its body
    /// is past the replay limit. An HTTP request still names the primary's URL.
    pub fn service<S>(
        self,
        name: impl Into<Arc<str>>,
        service: S,
    ) -> FallbackBuilder<P, (L, ServiceRung<S>), WithCopy> {
        self.add(name.into(), Kind::Service, ServiceRung(service))
    }

    /// Adds an async function, which gets a copy of the request and the failure before it. An error
    /// leads on to the next rung.
    ///
    /// It could send the request, so it is passed over whenever a [service](Self::service) is.
    pub fn function<Req, F, Fut, T>(
        self,
        name: impl Into<Arc<str>>,
        function: F,
    ) -> FallbackBuilder<P, (L, FunctionRung<F>), WithCopy>
    where
        F: Fn(Req, Failure) -> Fut,
        Fut: Future<Output = Result<T, Miss>>,
    {
        self.add(name.into(), Kind::Function, FunctionRung(function))
    }

    /// Adds a default value, which `make` builds from the failure before it. It answers any request,
    /// a failed write included, unless [`when`](Self::when) narrows that.
    pub fn value<F, T>(
        self,
        name: impl Into<Arc<str>>,
        make: F,
    ) -> FallbackBuilder<P, (L, ValueRung<F>), K>
    where
        F: Fn(&Failure) -> T,
    {
        self.add(name.into(), Kind::Value, ValueRung(make))
    }

    /// Adds the primary's last good answer to the same request. It is passed over if there is none.
    #[cfg(feature = "stale")]
    pub fn stale<C, Q>(
        mut self,
        name: impl Into<Arc<str>>,
        stale: Stale<C, Q>,
    ) -> FallbackBuilder<P, (L, StaleRung<C, Q>), K> {
        self.checked = self.checked.and(stale.check());
        self.add(name.into(), Kind::Stale, stale.into_rung())
    }

    /// Uses the rung that was just added only if the failure before it meets `condition`.
    pub fn when(mut self, condition: impl Fn(&Failure) -> bool + Send + Sync + 'static) -> Self {
        let last = self.core.rungs.last_mut();
        let place = format_args!("before the first rung");
        let advice = "it after the rung that it is for";
        self.checked = self.checked.and(require(last.is_some(), "fallback.when", place, advice));
        if let Some(rung) = last {
            rung.conditions.push(Box::new(condition));
        }
        self
    }

    /// Leaves the rungs out of the layer's type, so that a struct's field can name it.
    ///
    /// ```
    /// use tower::service_fn;
    /// use tower_seawall::{FallbackLayer, OnError, fallback::AnyRungs};
    ///
    /// let fallback: FallbackLayer<OnError, AnyRungs<OnError, u32, String>> = FallbackLayer::builder(OnError::new())
    ///     .service("replica", service_fn(|id: u32| async move { std::io::Result::Ok(id.to_string()) }))
    ///     .value("placeholder", |_| String::from("unknown"))
    ///     .any_rungs()
    ///     .build()?;
    /// # Ok::<_, tower_seawall::InvalidSetting>(())
    /// ```
    ///
    /// A healthy call still allocates nothing, unless there is a stale rung.
    pub fn any_rungs<Req: 'static, Res: 'static>(
        self,
    ) -> FallbackBuilder<P, AnyRungs<P, Req, Res>, K>
    where
        P: Degrade<Res> + Send + 'static,
        L: Ladder<P, Req, Res, Note: Send, Attempt: Send> + Send + Sync + 'static,
    {
        let Core { protocol, ladder, rungs, reporter } = self.core;
        let core = Core { protocol, ladder: AnyRungs(Box::new(Erase(ladder))), rungs, reporter };
        FallbackBuilder { core, checked: self.checked, copying: PhantomData }
    }

    reporter_setters!(core.reporter);

    /// Makes the layer, or names the setting that is wrong.
    pub fn build(self) -> Checked<FallbackLayer<P, L, K>> {
        self.checked?;
        check(&self.core.rungs)?;
        Ok(FallbackLayer { core: Shared::new(self.core), copying: PhantomData })
    }

    fn add<R, Copying>(
        self,
        name: Arc<str>,
        kind: Kind,
        rung: R,
    ) -> FallbackBuilder<P, (L, R), Copying> {
        let Core { protocol, ladder, mut rungs, reporter } = self.core;
        rungs.push(Rung { name: printable(&name).into(), kind, conditions: Vec::new() });
        let core = Core { protocol, ladder: (ladder, rung), rungs, reporter };
        FallbackBuilder { core, checked: self.checked, copying: PhantomData }
    }
}

fn check(rungs: &[Rung]) -> Checked {
    let names: Vec<_> = rungs.iter().map(|rung| &*rung.name).collect();
    let expect = |valid, advice: &str| require(valid, "fallback.rungs", &names, advice);
    expect(!rungs.is_empty(), "at least one rung, such as a default value")?;
    for (place, rung) in rungs.iter().enumerate() {
        let is_named = !rung.name.is_empty() && !names[..place].contains(&names[place]);
        expect(is_named, "each rung a name of its own")?;
        let always_answers = rung.kind == Kind::Value && rung.conditions.is_empty();
        let advice = format!("{:?} last, since a value always answers", rung.name);
        expect(!always_answers || place + 1 == rungs.len(), &advice)?;
    }
    Ok(())
}
