//! Sends each attempt to a healthy replica, and a retry to another.
//!
//! ```
//! use tower::{ServiceBuilder, ServiceExt, service_fn};
//! use tower_seawall::{BalanceLayer, BoxError, Replicas, RetryLayer, balance::Connect};
//!
//! # #[tokio::main] async fn main() -> Result<(), BoxError> {
//! let replicas = Replicas::list(["redis://10.0.0.1:6379", "redis://10.0.0.2:6379"]);
//! let cache = ServiceBuilder::new()
//!     .layer(RetryLayer::on_error())
//!     .layer(BalanceLayer::on_error("cache", replicas)?)
//!     .service(Connect::new(|replica| {
//!         let answer = if replica.host() == "10.0.0.1" { Err("refused") } else { Ok(7) };
//!         Ok(service_fn(move |_key: &str| async move { answer }))
//!     }));
//!
//! assert_eq!(cache.oneshot("stock").await?, 7);
//! # Ok(()) }
//! ```
//!
//! [`Replicas`] come from a list, from DNS or from a stream. Give them to `Policy::replicas`, or to a
//! [`BalanceLayer`] just inside the retry. Each replica has its own breaker.
//!
//! An attempt goes to the better of two replicas drawn at random, by calls in flight, latency and
//! recent failures. It gets there in one of two ways:
//!
//! - A client that reads the request's URL, such as reqwest's or hyper's, is shared by all replicas.
//!   The URL's scheme, host and port are replaced.
//! - [`Connect`] makes a client for each replica. A tonic channel needs that, as do TLS to the
//!   addresses of a name, and any service that is not HTTP.

mod connect;
mod discover;
mod dns;
mod gate;
mod layer;
mod load;
mod member;
mod pick;
mod pool;
mod replicas;
#[cfg(feature = "hyper")]
mod resolver;
mod ticket;
mod tier;
mod url;

#[cfg(feature = "hyper")]
pub use self::resolver::Resolver;
pub use self::{
    connect::{Connect, ResponseFuture},
    gate::{Balance, BalanceGate},
    layer::{BalanceBuilder, BalanceLayer},
    member::ReplicaSnapshot,
    replicas::Replicas,
    ticket::Ticket,
};
pub(crate) use self::{
    member::MemberSettings,
    pool::{Pool, Roster},
};
pub use crate::replica::Replica;
