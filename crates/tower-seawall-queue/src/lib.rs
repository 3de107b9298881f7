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
//! Requests with one order key are delivered in the order of their calls. [`Queue::list`] and
//! [`Queue::change`] show, retry and discard what is stored, and [`QueueBuilder::key`] encrypts it.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `http` | `QueueLayer::http`, for `http::Request` |
//! | `reqwest` (default) | The same for `reqwest::Request` |
//! | `postgres` | `Queue::postgres`, for workers on many machines |

pub mod codec;
#[cfg(feature = "http")]
pub mod http;

mod builder;
mod encryption;
mod entry;
mod error;
mod filter;
mod id;
mod layer;
mod operations;
mod order;
mod outcome;
mod queue;
mod record;
mod redact;
mod secrets;
mod serde_codec;
mod service;
mod store;
mod worker;
mod writer;

pub use builder::QueueBuilder;
pub use encryption::Key;
pub use entry::{Entry, ResponseSummary, State};
pub use error::{NotQueued, QueueError};
pub use filter::Filter;
pub use id::Id;
pub use layer::QueueLayer;
pub use operations::{Change, Changes};
pub use queue::{Queue, Stats};
pub use serde_codec::{AttachId, OrderBy, SerdeCodec};
pub use service::{Deferring, Delivery};
pub use worker::{Handler, NoHandler, OnResponse, Worker, WorkerBuilder};
