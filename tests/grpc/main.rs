//! The `grpc` forms around a tonic channel, against a real tonic server.

mod deadlines;
mod retries;
mod statuses;

use std::time::Duration;

use testbed::{
    grpc::{EchoClient, channel},
    ms, secs,
};
use tonic::{Code, Status, transport::Channel};
use tower::Layer;
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, Grpc, RetryLayer, TimeoutLayer,
    breaker::CircuitBreaker,
    bulkhead::Bulkhead,
    retry::{Backoff, Jitter, Retry},
    timeout::Timeout,
};

type Stack = Retry<CircuitBreaker<Bulkhead<Timeout<Channel, Grpc>, Grpc>, Grpc>, Grpc>;

struct Layers {
    retry: RetryLayer<Grpc>,
    breaker: CircuitBreakerLayer<Grpc>,
    bulkhead: BulkheadLayer<Grpc>,
    timeout: TimeoutLayer<Grpc>,
}

impl Layers {
    fn new(grpc: Grpc) -> Self {
        Self {
            retry: retry_every(ms(1), grpc.clone()).build().unwrap(),
            breaker: CircuitBreakerLayer::builder(grpc, "echo").build().unwrap(),
            bulkhead: BulkheadLayer::grpc(1),
            timeout: TimeoutLayer::grpc(secs(20)),
        }
    }

    fn idempotent() -> Self {
        Self::new(every_method())
    }

    fn stack(&self, url: &str) -> Stack {
        (&self.retry, &self.breaker, &self.bulkhead, &self.timeout).layer(channel(url))
    }

    fn client(&self, url: &str) -> EchoClient<Stack> {
        EchoClient::new(self.stack(url))
    }

    fn failures(&self) -> u64 {
        self.breaker.snapshot().failures
    }
}

fn every_method() -> Grpc {
    Grpc::new().idempotent_if(|_| true)
}

fn retry_every(wait: Duration, grpc: Grpc) -> tower_seawall::retry::RetryBuilder<Grpc> {
    RetryLayer::builder(grpc).backoff(Backoff::constant(wait).jitter(Jitter::None))
}

fn unavailable() -> Status {
    Status::new(Code::Unavailable, "restarting")
}
