//! A policy or the separate layers behind one type, and traffic to send through them.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::body::Body;
use futures_util::future::join_all;
use http::{Method, Request, Response};
use testbed::{ms, secs};
use tokio::time::{Instant, sleep, sleep_until};
use tower::{Layer, Service, ServiceExt, util::BoxCloneSyncService};
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, Error, ErrorKind, Http, Policy, RetryLayer, TimeoutLayer,
    breaker::{CircuitBreakerBuilder, Snapshot, Trip},
    event::{Event, Reason},
    retry::{Backoff, Budget, RetryBuilder},
};

use crate::dependency::Dependency;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stack {
    Policy,
    /// Retry, breaker, bulkhead, timeout.
    FourLayers,
    /// Retry, timeout, bulkhead, breaker.
    BreakerLast,
    BareBreaker,
}

pub const STACKS: [Stack; 3] = [Stack::Policy, Stack::FourLayers, Stack::BreakerLast];

/// What the user has set.
#[derive(Clone, Default)]
pub struct Settings {
    pub trip: Option<Trip>,
    pub cooldown: Option<Duration>,
    pub backoff: Option<Backoff>,
    pub budget: Option<Budget>,
    pub timeout: Option<Duration>,
    /// Slots, behind which 1,000 calls may queue.
    pub slots: Option<usize>,
}

type Events = Arc<Mutex<Vec<Event>>>;

impl Settings {
    fn retry<P>(&self, mut retry: RetryBuilder<P>, events: Events) -> RetryBuilder<P> {
        retry = self.backoff.clone().into_iter().fold(retry, RetryBuilder::backoff);
        retry = self.budget.clone().into_iter().fold(retry, RetryBuilder::budget);
        retry.seed(1).on_event(move |event| events.lock().unwrap().push(event.clone()))
    }

    fn breaker<P>(
        &self,
        mut it: CircuitBreakerBuilder<P>,
        events: Events,
    ) -> CircuitBreakerBuilder<P> {
        it = self.trip.clone().into_iter().fold(it, CircuitBreakerBuilder::trip);
        it = self.cooldown.into_iter().fold(it, CircuitBreakerBuilder::cooldown);
        it.seed(1).on_event(move |event| events.lock().unwrap().push(event.clone()))
    }
}

type Boxed = BoxCloneSyncService<Request<Body>, u16, Error>;

fn boxed<S, B>(service: S) -> Boxed
where
    S: Service<Request<Body>, Response = Response<B>, Error = Error, Future: Send>,
    S: Clone + Send + Sync + 'static,
    B: 'static,
{
    Boxed::new(service.map_response(|response: Response<B>| response.status().as_u16()))
}

/// The breaker, the calls that wait, and the budget's tokens.
type Readings = (Snapshot, usize, f64);

#[derive(Clone)]
pub struct Client {
    service: Boxed,
    start: Instant,
    read: Arc<dyn Fn() -> Readings + Send + Sync>,
    retry_events: Events,
    breaker_events: Events,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub path: String,
    /// Since the dependency was made.
    pub began: Duration,
    pub took: Duration,
    pub outcome: Result<u16, ErrorKind>,
}

impl Call {
    pub fn is_lost(&self) -> bool {
        self.outcome != Ok(200)
    }

    pub fn was_rejected(&self) -> bool {
        self.outcome == Err(ErrorKind::CircuitOpen)
    }
}

impl Client {
    pub fn new(stack: Stack, dependency: &Dependency) -> Self {
        Self::with(Settings::default(), stack, dependency)
    }

    pub fn with(settings: Settings, stack: Stack, dependency: &Dependency) -> Self {
        let (inner, start) = (dependency.service.clone(), dependency.start);
        let (retry_events, breaker_events) = (Events::default(), Events::default());
        let (service, read): (_, Arc<dyn Fn() -> Readings + Send + Sync>);
        if stack == Stack::Policy {
            let mut policy = Policy::new("crm")
                .retry(|it| settings.retry(it, retry_events.clone()))
                .breaker(|it| settings.breaker(it, breaker_events.clone()))
                .seed(1);
            policy = settings.timeout.into_iter().fold(policy, Policy::attempt_timeout);
            if let Some(slots) = settings.slots {
                policy = policy.bulkhead(|it| it.limit(slots).queue(1000, secs(60)));
            }
            let policy = policy.http().unwrap();
            service = boxed(policy.layer(inner));
            read = Arc::new(move || {
                let key = &policy.snapshot()[0].keys[0];
                (policy.breakers("crm")[0].1.snapshot(), key.waiting, key.budget_left.unwrap())
            });
        } else {
            let retry = settings.retry(RetryLayer::builder(Http::new()), retry_events.clone());
            let breaker = CircuitBreakerLayer::builder(Http::new(), "crm");
            let breaker = settings.breaker(breaker, breaker_events.clone()).build().unwrap();
            let bulkhead = settings.slots.map_or(BulkheadLayer::http(1024), |slots| {
                BulkheadLayer::builder(Http::new(), slots).queue(1000, secs(60)).build().unwrap()
            });
            let timeout = TimeoutLayer::http(settings.timeout.unwrap_or(secs(10)));
            let retry = retry.build().unwrap();
            service = match stack {
                Stack::FourLayers => boxed((&retry, &breaker, bulkhead, timeout).layer(inner)),
                Stack::BreakerLast => boxed((&retry, timeout, bulkhead, &breaker).layer(inner)),
                _ => boxed(breaker.layer(inner)),
            };
            read = Arc::new(move || {
                (breaker.snapshot(), retry.waiting(), retry.budget().unwrap().available())
            });
        }
        Self { service, start, read, retry_events, breaker_events }
    }

    pub fn breaker(&self) -> Snapshot {
        (self.read)().0
    }

    pub fn waiting(&self) -> usize {
        (self.read)().1
    }

    pub fn tokens(&self) -> f64 {
        (self.read)().2
    }

    pub fn open(&self) -> Vec<String> {
        self.breaker().open.iter().map(|open| open.prefix.to_string()).collect()
    }

    /// How many calls have begun to wait.
    pub fn waits(&self) -> usize {
        self.retry_events.lock().unwrap().iter().filter(|it| matches!(it, Event::Waiting)).count()
    }

    pub fn breaker_events(&self) -> Vec<Event> {
        self.breaker_events.lock().unwrap().clone()
    }

    /// Sleeps until this long after the dependency was made.
    pub async fn until(&self, time: Duration) {
        sleep_until(self.start + time).await;
    }

    pub async fn send(self, method: Method, path: String) -> Call {
        let request = Request::builder().method(method).uri(&path).body(Body::empty()).unwrap();
        let began = self.start.elapsed();
        let outcome = self.service.oneshot(request).await.map_err(|error| error.kind());
        Call { path, began, took: self.start.elapsed() - began, outcome }
    }

    pub fn get(&self, path: &str) -> impl Future<Output = Call> + use<> {
        self.clone().send(Method::GET, path.into())
    }

    pub fn post(&self, path: &str) -> impl Future<Output = Call> + use<> {
        self.clone().send(Method::POST, path.into())
    }

    /// Calls `path` with POSTs, which are not retried, until the breaker trips.
    pub async fn trip(&self, path: &str) {
        let trips = || self.breaker_events().iter().filter(|it| is_trip(it)).count();
        let before = trips();
        for _ in 0..100 {
            self.post(path).await;
            if trips() > before {
                return;
            }
            sleep(ms(10)).await;
        }
        panic!("{path} never tripped the breaker");
    }

    /// GETs of distinct records, at `rate` a second.
    pub async fn load(&self, rate: u32, length: Duration) -> Vec<Call> {
        steadily(rate, length, |number| self.get(&format!("/orders/{number}"))).await
    }
}

pub fn is_trip(event: &Event) -> bool {
    matches!(event, Event::StateChanged(it) if it.reason == Reason::FaultDensity)
}

/// Starts `rate` calls a second, each in a task, and waits for them all.
pub async fn steadily<F>(
    rate: u32,
    length: Duration,
    mut call: impl FnMut(u32) -> F,
) -> Vec<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    let (start, mut tasks) = (Instant::now(), Vec::new());
    for number in 0..(length * rate).as_secs() as u32 {
        let due = start + secs(1) * number / rate;
        if due > Instant::now() {
            sleep_until(due).await;
        }
        tasks.push(tokio::spawn(call(number)));
    }
    join_all(tasks).await.into_iter().map(Result::unwrap).collect()
}

pub fn lost<'a>(calls: impl IntoIterator<Item = &'a Call>) -> usize {
    calls.into_iter().filter(|call| call.is_lost()).count()
}
