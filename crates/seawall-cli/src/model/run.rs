//! Putting a run together, and seeing it to its end.

use std::{sync::Arc, time::Duration};

use rand::{Rng, SeedableRng};
use tokio::{runtime, time::sleep_until};
use tower_layer::Layer;
use tower_seawall::{Error, Policy, context, policy::PolicyLayer, protocol::Protocol};
use tower_service::Service;

use super::{Link, Outcome, Random, callers::Client, over_http, tally::Target, world::World};
use crate::{
    Case, Strategy,
    scenario::{Arrivals, Pace},
};

/// How often in a scenario's duration a run reports its progress, and looks whether it is over.
const CHECKS: u32 = 100;

/// Where a stack stands in a run.
struct Place<'a> {
    world: &'a Arc<World>,
    target: Target,
    /// Another stack calls this one.
    is_inner: bool,
    seed: u64,
}

impl Case {
    /// Runs one strategy on a paused clock. The same seed gives the same outcome.
    ///
    /// # Panics
    ///
    /// If called from async code, since it starts a runtime of its own.
    pub fn simulate(&self, strategy: Strategy, seed: u64) -> Outcome {
        self.simulate_with_progress(strategy, seed, |_| {})
    }

    /// `advance` is told each time that some more percent of the run are done.
    pub(crate) fn simulate_with_progress(
        &self,
        strategy: Strategy,
        seed: u64,
        advance: impl Fn(u64),
    ) -> Outcome {
        // The policy's own replicas are real hosts, which a simulation must leave alone.
        let policy = strategy.policy(self).map(Policy::no_replicas);
        let replicas = self.dependency.replicas.filter(|_| strategy == Strategy::Policy);
        let stack = |inner, place: Place<'_>| match &policy {
            None => inner,
            Some(policy) if place.is_inner && strategy != Strategy::Policy => {
                oblivious(place.protect(inner, policy))
            }
            Some(policy) => match replicas.filter(|_| place.target == Target::Dependency) {
                Some(count) => {
                    place.protect(inner, &policy.clone().replicas(over_http::replicas(count.0)))
                }
                None => place.protect(inner, policy),
            },
        };
        let runtime =
            runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime
            .expect("a runtime with no I/O needs nothing")
            .block_on(self.run(seed, stack, advance))
    }

    /// Runs on the current runtime's clock, real or paused, with whatever layers `stack` puts around
    /// each link. Their breakers are not watched.
    pub async fn run_through(&self, seed: u64, stack: impl Fn(Link) -> Link) -> Outcome {
        self.run(seed, |inner, _| stack(inner), |_| {}).await
    }

    async fn run(
        &self,
        seed: u64,
        stack: impl Fn(Link, Place<'_>) -> Link,
        advance: impl Fn(u64),
    ) -> Outcome {
        let mut random = Random::seed_from_u64(seed);
        let world = World::new(self, &mut random);
        let mut link = world.dependency(&mut random);
        let mut seeds = random.fork();
        let mut stack = |inner, target, is_inner| {
            stack(inner, Place { world: &world, target, is_inner, seed: seeds.next_u64() })
        };
        // The services along a chain are shared. Only the first stack is each client's own.
        for _ in 1..self.dependency.depth.0 {
            link = stack(link, Target::Dependency, true);
        }
        let mut client = |inner, target| Client {
            world: world.clone(),
            link: stack(inner, target, false),
            target,
        };
        for _ in 0..self.clients.count {
            let client = client(link.clone(), Target::Dependency);
            client.start(self.clients.pace, self.clients.start_within, &mut random);
        }
        if let Some(neighbour) = self.neighbour {
            let pace = Pace::Open { rate: neighbour.rate.0, arrivals: Arrivals::Even };
            let client = client(world.neighbour(neighbour.latency.0), Target::Neighbour);
            client.start(pace, Duration::ZERO, &mut random);
        }

        let (mut now, mut reported) = (Duration::ZERO, 0);
        while now < self.duration || (now < self.horizon() && world.state().tally.open_calls() > 0)
        {
            now = self.horizon().min(now + (self.duration / CHECKS).max(Duration::from_millis(1)));
            sleep_until(world.start + now).await;
            let percent = (100.0 * now.div_duration_f64(self.duration).min(1.0)) as u64;
            advance(percent - std::mem::replace(&mut reported, percent));
        }
        Outcome::of(self, &mut world.state())
    }
}

impl Place<'_> {
    fn protect(&self, inner: Link, policy: &Policy) -> Link {
        const CHECKED: &str = "the policy has been checked";
        let policy = policy.clone().seed(self.seed).metrics(false);
        if self.world.case.requests.is_some() {
            let layer = policy.client(over_http::protocol()).expect(CHECKED);
            return over_http::protect(self.watch(layer), inner);
        }
        let service = self.watch(policy.on_error().expect(CHECKED)).layer(inner);
        Link::new(move |request| service.clone().call(request))
    }

    fn watch<P: Protocol>(&self, layer: PolicyLayer<P>) -> PolicyLayer<P> {
        let snapshot = layer.snapshot().swap_remove(0);
        if snapshot.keys[0].breaker.is_some() && self.target == Target::Dependency {
            // With replicas, theirs are the breakers that trip.
            let breakers = layer.breakers(&snapshot.name);
            let own = usize::from(breakers.len() > 1);
            breakers.iter().skip(own).for_each(|(_, breaker)| self.world.watch(breaker));
        }
        layer
    }
}

/// Hides from the caller that `link` has given up, and from `link` the caller's deadline, as a
/// service with an ordinary retry loop does.
fn oblivious(link: Link) -> Link {
    Link::new(move |request| {
        let link = link.clone();
        context::detached(
            async move { link.send(request).await.map_err(|_| Error::new("unavailable")) },
        )
    })
}
