//! What gRPC means to the layers.
//!
//! ```
//! use std::time::Duration;
//! use testbed::grpc::EchoClient;
//! use tonic::transport::Channel;
//! use tower::ServiceBuilder;
//! use tower_seawall::{BulkheadLayer, CircuitBreakerLayer, Grpc, RetryLayer, TimeoutLayer};
//!
//! # #[cfg(not(feature = "tonic"))] fn main() {}
//! # #[cfg(feature = "tonic")]
//! # #[tokio::main] async fn main() -> Result<(), tower_seawall::InvalidSetting> {
//! let grpc = Grpc::new().idempotent(["/testbed.Echo/Unary"]);
//! let stack = ServiceBuilder::new()
//!     .layer(RetryLayer::builder(grpc).build()?)
//!     .layer(CircuitBreakerLayer::grpc("echo"))
//!     .layer(BulkheadLayer::grpc(32))
//!     .layer(TimeoutLayer::grpc(Duration::from_secs(2)))
//!     .service(Channel::from_static("http://localhost:50051").connect_lazy());
//! let client = EchoClient::new(stack);
//! # Ok(()) }
//! ```
//!
//! | Outcome | Breaker | Retry |
//! |---|---|---|
//! | OK, and the codes that are the caller's fault | success | no |
//! | UNAVAILABLE; a reset; an attempt's timeout | failure | if idempotent |
//! | UNKNOWN, INTERNAL, DATA_LOSS | failure | [opt-in](Grpc::retry_server_errors) |
//! | RESOURCE_EXHAUSTED | neutral | if idempotent, and it has a pushback |
//! | UNIMPLEMENTED | neutral | no |
//! | DEADLINE_EXCEEDED | failure, unless a remote caller set the deadline | no |
//! | CANCELLED | failure at a limit set in this process, else neutral | no |
//! | Never sent: a connect error, a refused stream | failure | any method |
//! | Turned away by a graceful GOAWAY | neutral | any method, at no cost |
//!
//! Retries follow gRFC A6. A call is committed once the response's headers arrive, so only a
//! trailers-only status is retried; the breaker reads real trailers too. `grpc-retry-pushback-ms`
//! sets the exact wait, and a negative or malformed one stops the retries. Each attempt carries
//! `grpc-previous-rpc-attempts`, and a `grpc-timeout` of what is left of the whole-call deadline.
//!
//! With the `tonic` feature, the caller sees UNAVAILABLE for an open breaker, RESOURCE_EXHAUSTED for
//! a full bulkhead and DEADLINE_EXCEEDED for a timeout. A server's status arrives unchanged.

mod protocol;
mod status;
mod timeout;
#[cfg(feature = "tonic")]
mod tonic;

pub use self::protocol::Grpc;
pub(crate) use self::{
    status::{Code, MESSAGE, PUSHBACK, STATUS},
    timeout::stated_time,
};
