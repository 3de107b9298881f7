//! A durable retry queue for work that needs no prompt answer. A [`QueueLayer`] stores the requests
//! that fail in a way that may pass, and a [`Worker`] sends them later, at least once.
//!
//! ```
//! use tower::{Layer, ServiceExt, service_fn};
//! use tower_seawall::CircuitBreakerLayer;
//! use tower_seawall_queue::{Delivery, Queue, QueueLayer, Worker};
//!
//! # #[tokio::main] async fn main() -> Result<(), tower_seawall::BoxError> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("queue.db");
//! # async fn index(_: String) -> std::io::Result<()> { Err(std::io::Error::other("down")) }
//! # let shutdown = async {};
//! let protected = CircuitBreakerLayer::on_error("search").layer(service_fn(index));
//! let queue = Queue::sqlite("search", path).await?;
//! let layer = QueueLayer::on_error(&queue);
//!
//! match layer.layer(protected.clone()).oneshot("tide tables".to_owned()).await? {
//!     Delivery::Answered(()) => println!("indexed"),
//!     Delivery::Deferred(id) => println!("stored as {id}"),
//! }
//! # assert_eq!(queue.stats().await?.depth, 1);
//!
//! Worker::new(&layer).run(protected, shutdown).await?;
//! # Ok(()) }
//! ```
//!
//! [apalis](https://docs.rs/apalis) provides the tables, the claims and the leases.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `http` | `QueueLayer::http`, for `http::Request` |
//! | `reqwest` (default) | The same for `reqwest::Request` |
//! | `postgres` | `Queue::postgres`, for workers on many machines |

#[cfg(feature = "http")]
pub mod http;

mod builder;
mod codec;
mod error;
mod id;
mod layer;
mod outcome;
mod queue;
mod record;
mod redact;
mod serde_codec;
mod service;
mod store;
mod worker;

pub use builder::QueueBuilder;
pub use error::{NotQueued, QueueError};
pub use id::Id;
pub use layer::QueueLayer;
pub use queue::{DeadLetter, Queue, Stats};
pub use serde_codec::SerdeCodec;
pub use service::{Deferring, Delivery};
pub use worker::{Worker, WorkerBuilder};
