//! reqwest and tonic, bare or with the defaults, behind one type.

use std::{collections::BTreeMap, error::Error as StdError, io, iter};

use futures_util::{FutureExt, future::LocalBoxFuture};
use reqwest::{Method, redirect};
use testbed::{
    grpc::{EchoClient, channel, note},
    secs,
};
use tower::{Layer, ServiceExt};
use tower_seawall::{
    BoxError, BulkheadLayer, CircuitBreakerLayer, Grpc, Http, Policy, RetryLayer, TimeoutLayer,
};

#[derive(Clone, Copy, Debug)]
pub enum Stack {
    Bare,
    Policy,
    FourLayers,
}

impl Stack {
    pub const DEFAULTS: [Self; 2] = [Self::Policy, Self::FourLayers];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Get,
    Post,
    /// From a client that follows no redirects, so that its connect error shows a POST unsent.
    PostWithoutRedirects,
    /// A unary call that is not idempotent.
    Grpc,
    IdempotentGrpc,
}

pub type Outcome = Result<(), BoxError>;

pub struct Client {
    /// Makes the call of this number.
    pub call: Box<dyn Fn(u32) -> LocalBoxFuture<'static, Outcome>>,
    /// How often its breakers have tripped.
    pub trips: Box<dyn Fn() -> u64>,
}

/// A macro, since each stack is a service of another type.
macro_rules! client {
    ($stack:expr, $protocol:expr, $inner:expr, |$service:ident, $number:ident| $call:expr) => {{
        macro_rules! through {
            ($whole:expr, $trips:expr) => {{
                let service = $whole;
                let call = move |$number| {
                    let $service = service.clone();
                    $call.boxed_local()
                };
                Client { call: Box::new(call), trips: Box::new($trips) }
            }};
        }
        match $stack {
            Stack::Bare => through!($inner, || 0),
            Stack::Policy => {
                let policy = Policy::new("orders").client($protocol).unwrap();
                through!(policy.layer($inner), move || {
                    policy.breakers("orders").iter().map(|(_, it)| it.snapshot().trips).sum()
                })
            }
            Stack::FourLayers => {
                let breaker = CircuitBreakerLayer::builder($protocol, "orders").build().unwrap();
                let layers = (
                    RetryLayer::builder($protocol).build().unwrap(),
                    breaker.clone(),
                    BulkheadLayer::builder($protocol, 1024).build().unwrap(),
                    TimeoutLayer::builder($protocol, secs(10)).build().unwrap(),
                );
                through!(layers.layer($inner), move || breaker.snapshot().trips)
            }
        }
    }};
}

impl Client {
    pub fn new(kind: Kind, stack: Stack, url: &str) -> Self {
        let (method, redirects, http) = match kind {
            Kind::Grpc => return Self::grpc(Grpc::new(), stack, url),
            Kind::IdempotentGrpc => {
                return Self::grpc(Grpc::new().idempotent_if(|_| true), stack, url);
            }
            Kind::Get => (Method::GET, redirect::Policy::default(), Http::new()),
            Kind::Post => (Method::POST, redirect::Policy::default(), Http::new()),
            Kind::PostWithoutRedirects => {
                (Method::POST, redirect::Policy::none(), Http::new().redirects_off())
            }
        };
        let reqwest = reqwest::Client::builder().no_proxy().redirect(redirects).build().unwrap();
        let url = url.to_owned();
        let request = move |number: u32| {
            reqwest::Request::new(method.clone(), format!("{url}/orders/{number}").parse().unwrap())
        };
        client!(stack, http.clone(), reqwest, |service, number| {
            let response = service.oneshot(request(number));
            async { Ok(drop(response.await?.error_for_status()?.bytes().await?)) }
        })
    }

    fn grpc(grpc: Grpc, stack: Stack, url: &str) -> Self {
        client!(stack, grpc.clone(), channel(url), |service, number| {
            let mut request = tonic::Request::new(note("order"));
            request.metadata_mut().insert("number", u32::into(number));
            async { Ok(drop(EchoClient::new(service).unary(request).await?)) }
        })
    }
}

/// An error, its source, and so on.
fn causes(error: &BoxError) -> impl Iterator<Item = &(dyn StdError + 'static)> {
    iter::successors(Some(&**error as &(dyn StdError + 'static)), |cause| (*cause).source())
}

/// The server closed a connection as a request went out on it, so nobody can know whether it ran.
pub fn was_cut_off(error: &BoxError) -> bool {
    let kinds = [io::ErrorKind::ConnectionReset, io::ErrorKind::BrokenPipe];
    causes(error).any(|cause| {
        cause.downcast_ref().is_some_and(hyper::Error::is_incomplete_message)
            || cause.downcast_ref().is_some_and(|error: &io::Error| kinds.contains(&error.kind()))
    })
}

/// How many calls were lost to each first cause, leaving out the errors that are excused.
pub fn losses(outcomes: &[Outcome], is_excused: fn(&BoxError) -> bool) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for error in outcomes.iter().filter_map(|it| it.as_ref().err()).filter(|it| !is_excused(it)) {
        // Rejections differ only in the time that they give.
        let cause = causes(error).last().unwrap().to_string().replace(char::is_numeric, "");
        *counts.entry(cause).or_default() += 1;
    }
    counts
}
