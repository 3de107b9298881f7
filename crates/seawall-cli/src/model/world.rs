//! What the tasks of one run share, and the dependencies that they call.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures_util::{FutureExt, future};
use rand::{Rng, RngExt, SeedableRng};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, sleep_until},
};
use tower_layer::Layer;
use tower_seawall::{
    CircuitBreakerLayer, Error,
    fault::{Fault, FaultLayer},
};
use tower_service::Service;

use super::{
    Link, Random, Request,
    breakers::Breakers,
    over_http::{Failed, Refused},
    server::{Answer, Server},
    tally::{Tally, Target},
};
use crate::{
    Case,
    scenario::{Effect, Fault as Scheduled},
};

#[derive(Debug)]
pub(super) struct World {
    pub(super) case: Case,
    pub(super) start: Instant,
    pool: Option<Arc<Semaphore>>,
    state: Mutex<State>,
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) server: Server,
    pub(super) tally: Tally,
    pub(super) breakers: Breakers,
    /// Draws the requests alone, so that every strategy is asked for the same ones.
    requests: Random,
}

/// An attempt that the server is working on, until it is answered or abandoned.
struct InFlight(Arc<World>);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.state().server.in_flight -= 1;
    }
}

impl World {
    pub(super) fn new(case: &Case, random: &mut Random) -> Arc<Self> {
        let server = random.fork();
        let requests = Random::seed_from_u64(server.clone().next_u64());
        Arc::new(Self {
            case: case.clone(),
            pool: case.dependency.pool.map(|size| Arc::new(Semaphore::new(size.0 as usize))),
            state: Mutex::new(State {
                server: Server::new(case, server),
                tally: Tally::new(case),
                breakers: Breakers::default(),
                requests,
            }),
            start: Instant::now(),
        })
    }

    /// The time since the run began.
    pub(super) fn now(&self) -> Duration {
        self.start.elapsed()
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no task panics while it counts")
    }

    /// Draws and counts a new call, and says whether there is room for it.
    pub(super) fn begin(&self, target: Target, now: Duration) -> (Request, bool) {
        let State { tally, requests: random, .. } = &mut *self.state();
        let mut request =
            self.case.requests.map(|it| Request::draw(&it, random)).unwrap_or_default();
        if let Some(replicas) = self.case.dependency.replicas {
            request.replica = random.random_range(0..replicas.0);
        }
        (request, tally.begin(&self.case, target, request, now))
    }

    /// The dependency: the pool, then the counting of load, then the faults, then the server.
    pub(super) fn dependency(self: &Arc<Self>, random: &mut Random) -> Link {
        let seed = random.next_u64();
        let faulty = |kind| self.faults(kind, seed).layer(self.server());
        let faulty: Vec<_> =
            (0..self.case.replicas()).map(|it| Request::kinds(it).map(faulty)).collect();
        let world = self.clone();
        self.pooled(Link::new(move |request| {
            let (now, mut state) = (world.now(), world.state());
            state.tally.attempt(&world.case, request, now);
            let refuses = |it: &&Scheduled| it.effect == Effect::Refuse && it.span.contains(&now);
            if world.case.faults.iter().filter(refuses).any(|fault| request.is_open_to(fault)) {
                return future::err(Error::new(Refused)).left_future();
            }
            state.server.arrive(&world.case, now);
            drop(state);
            faulty[request.replica as usize][request.kind()].clone().call(request).right_future()
        }))
    }

    pub(super) fn neighbour(&self, latency: Duration) -> Link {
        self.pooled(Link::new(move |_| async move {
            sleep(latency).await;
            Ok(())
        }))
    }

    fn server(self: &Arc<Self>) -> Link {
        let world = self.clone();
        Link::new(move |request| {
            let Answer { at, failure } =
                world.state().server.accept(&world.case, request, world.now());
            let in_flight = InFlight(world.clone());
            async move {
                sleep_until(in_flight.0.start + at).await;
                drop(in_flight);
                failure.map_or(Ok(()), |status| Err(Error::new(Failed(status))))
            }
        })
    }

    /// The faults that strike requests of this `kind` before they reach the server.
    fn faults(&self, kind: Request, seed: u64) -> FaultLayer {
        let faults = self.case.faults.iter().filter(|fault| kind.is_open_to(fault));
        let injected = faults.filter_map(|fault| {
            let injected = match fault.effect {
                Effect::Error => Fault::error_after(self.case.dependency.latency.0),
                Effect::Hang => Fault::hang(),
                Effect::Slow(by) => Fault::delay(by),
                Effect::Status(_)
                | Effect::Refuse
                | Effect::Median(_)
                | Effect::Stall
                | Effect::Capacity(_) => {
                    return None;
                }
            };
            Some(injected.share(fault.share).from(fault.span.start).until(fault.span.end))
        });
        let builder = injected.fold(FaultLayer::builder(), |builder, fault| builder.fault(fault));
        let seed = seed ^ kind.kind() as u64 ^ (u64::from(kind.replica) << 8);
        builder.seed(seed).build().expect("the faults have been checked")
    }

    fn pooled(&self, link: Link) -> Link {
        let Some(pool) = self.pool.clone() else { return link };
        Link::new(move |request| {
            let (pool, link) = (pool.clone(), link.clone());
            async move {
                let _connection = pool.acquire().await.expect("the pool is never closed");
                link.send(request).await
            }
        })
    }

    /// Records every change of `breaker` from now on.
    pub(super) fn watch(self: &Arc<Self>, breaker: &CircuitBreakerLayer) {
        let (world, mut changes) = (self.clone(), breaker.subscribe());
        let index = self.state().breakers.add();
        tokio::spawn(async move {
            while let Some(change) = changes.recv().await {
                let State { breakers, tally, .. } = &mut *world.state();
                breakers.change(index, change.to, change.time - world.start, &mut tally.timeline);
            }
        });
    }
}
