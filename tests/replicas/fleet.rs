//! Replicas in memory, behind a policy or behind separate layers.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Method, Request, Response};
use http_body_util::Empty;
use testbed::{ms, secs};
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn, util::BoxCloneSyncService};
use tower_seawall::{
    BalanceLayer, CircuitBreakerLayer, Error, Http, Policy, Replicas, RetryLayer, TimeoutLayer,
    balance::{Connect, ReplicaSnapshot},
    policy::PolicyLayer,
};

/// Runs each test once with each stack, on a paused clock.
macro_rules! with_both_stacks {
    ($(async fn $name:ident($stack:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            async fn test($stack: $crate::fleet::Stack) $body

            #[tokio::test(start_paused = true)]
            async fn policy() {
                test($crate::fleet::Stack::Policy).await;
            }

            #[tokio::test(start_paused = true)]
            async fn layers() {
                test($crate::fleet::Stack::Layers).await;
            }
        }
    )*};
}
pub(crate) use with_both_stacks;

#[derive(Clone, Copy)]
pub enum Stack {
    Policy,
    Layers,
}

#[derive(Clone, Copy)]
pub enum Mood {
    /// Answers 200 after this long. By default, that is 10 ms.
    Takes(Duration),
    Answers(u16),
    /// Answers 429 with this `Retry-After`.
    Asks(u64),
    /// Answers 503 to one attempt in this many.
    FailsEvery(usize),
}

pub const HEALTHY: Mood = Mood::Takes(ms(10));
pub const HUNG: Mood = Mood::Takes(secs(3600));

pub type Backend = BoxCloneSyncService<Request<()>, Response<Empty<Bytes>>, Infallible>;

/// Each replica goes by the host that is connected to.
#[derive(Clone, Default)]
pub struct Fleet(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    moods: HashMap<String, Mood>,
    hits: Vec<String>,
    clients: Vec<(String, Weak<String>)>,
}

pub fn list(hosts: &str) -> Replicas {
    Replicas::list(hosts.split(' ').map(|host| format!("http://{host}")))
}

impl Fleet {
    pub fn set(&self, hosts: &str, mood: Mood) {
        self.0.lock().unwrap().moods.extend(hosts.split(' ').map(|host| (host.to_owned(), mood)));
    }

    /// The replica of each attempt since this was last called.
    pub fn take_hits(&self) -> Hits {
        Hits(std::mem::take(&mut self.0.lock().unwrap().hits))
    }

    /// How many clients have been made for `host`, and how many of those are left.
    pub fn clients(&self, host: &str) -> (usize, usize) {
        let state = self.0.lock().unwrap();
        let made = state.clients.iter().filter(|(name, _)| name == host);
        (made.clone().count(), made.filter(|(_, client)| client.strong_count() > 0).count())
    }

    pub fn backend(&self, host: &str) -> Backend {
        let (fleet, host) = (self.clone(), Arc::new(host.to_owned()));
        self.0.lock().unwrap().clients.push((host.to_string(), Arc::downgrade(&host)));
        BoxCloneSyncService::new(service_fn(move |_| {
            let mut state = fleet.0.lock().unwrap();
            state.hits.push(host.to_string());
            let response = Response::builder();
            let (wait, response) = match state.moods.get(&*host).copied().unwrap_or(HEALTHY) {
                Mood::Takes(time) => (time, response),
                Mood::Answers(status) => (ms(0), response.status(status)),
                Mood::Asks(wait) => (ms(0), response.status(429).header("retry-after", wait)),
                Mood::FailsEvery(n) if state.hits.len() % n == 0 => (ms(0), response.status(503)),
                Mood::FailsEvery(_) => (ms(10), response),
            };
            async move {
                sleep(wait).await;
                Ok(response.body(Empty::new()).unwrap())
            }
        }))
    }

    pub fn connect(&self) -> Connect<Backend> {
        let fleet = self.clone();
        Connect::new(move |replica| Ok(fleet.backend(replica.address_url().host().unwrap())))
    }
}

#[derive(Debug)]
pub struct Hits(pub Vec<String>);

impl Hits {
    pub fn of(&self, host: &str) -> usize {
        self.0.iter().filter(|hit| *hit == host).count()
    }

    pub fn share(&self, host: &str) -> f64 {
        self.of(host) as f64 / self.0.len() as f64
    }
}

#[derive(Clone)]
pub struct Client {
    service: BoxCloneSyncService<Request<()>, u16, Error>,
    pub snapshot: Arc<dyn Fn() -> Vec<ReplicaSnapshot> + Send + Sync>,
    breakers: Arc<dyn Fn() -> Vec<CircuitBreakerLayer> + Send + Sync>,
}

pub fn policy(replicas: Replicas) -> Policy {
    Policy::new("stock").replicas(replicas).attempt_timeout(secs(1)).seed(1)
}

impl Stack {
    pub fn start(self, replicas: Replicas) -> (Fleet, Client) {
        let fleet = Fleet::default();
        (fleet.clone(), self.around(replicas, fleet.connect()))
    }

    pub fn around(self, replicas: Replicas, inner: Connect<Backend>) -> Client {
        if let Self::Policy = self {
            return Client::of(&policy(replicas).http().unwrap(), inner);
        }
        let balance =
            BalanceLayer::builder(Http::new(), "stock", replicas).seed(1).build().unwrap();
        let retry = RetryLayer::builder(Http::new()).seed(1).build().unwrap();
        let service = (retry, &balance, TimeoutLayer::http(secs(1))).layer(inner);
        let handle = balance.clone();
        Client {
            service: BoxCloneSyncService::new(service.map_response(|it| it.status().as_u16())),
            snapshot: Arc::new(move || handle.snapshot()),
            breakers: Arc::new(move || balance.breakers().into_iter().map(|it| it.1).collect()),
        }
    }
}

impl Client {
    pub fn of(policy: &PolicyLayer<Http>, inner: Connect<Backend>) -> Self {
        let (service, handle, policy) = (policy.layer(inner), policy.clone(), policy.clone());
        let of_replicas = move || policy.breakers("stock").into_iter().filter(|it| it.0.is_some());
        Self {
            service: BoxCloneSyncService::new(service.map_response(|it| it.status().as_u16())),
            snapshot: Arc::new(move || handle.snapshot().remove(0).replicas),
            breakers: Arc::new(move || of_replicas().map(|it| it.1).collect()),
        }
    }

    pub fn call(&self, method: Method) -> impl Future<Output = Result<u16, Error>> + use<> {
        self.service.clone().oneshot(Request::builder().method(method).body(()).unwrap())
    }

    pub async fn get(&self) -> Result<u16, Error> {
        self.call(Method::GET).await
    }

    /// Makes 200 calls a second for this long, and says how many were lost.
    pub async fn load(&self, method: Method, time: Duration) -> usize {
        let mut calls = Vec::new();
        for _ in 0..time.as_millis() / 5 {
            calls.push(tokio::spawn(self.call(method.clone())));
            sleep(ms(5)).await;
        }
        join_all(calls).await.iter().filter(|outcome| !matches!(outcome, Ok(Ok(200)))).count()
    }

    pub async fn gets(&self, time: Duration) -> usize {
        self.load(Method::GET, time).await
    }

    pub fn names(&self) -> Vec<String> {
        (self.snapshot)().iter().map(|replica| replica.name.to_string()).collect()
    }

    /// The breaker of the replica at this place in the snapshot.
    pub fn breaker(&self, index: usize) -> CircuitBreakerLayer {
        (self.breakers)().remove(index)
    }
}
