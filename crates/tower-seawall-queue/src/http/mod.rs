//! Queueing HTTP requests, without their credentials.
//!
//! ```
//! use tower::{Layer, ServiceExt};
//! use tower_seawall::Http;
//! use tower_seawall_queue::{Delivery, Queue, QueueLayer, http::HttpCodec};
//!
//! # #[tokio::main] async fn main() -> Result<(), tower_seawall::BoxError> {
//! # let folder = tempfile::tempdir()?;
//! # let (path, url) = (folder.path().join("queue.db"), testbed::http::closed_port());
//! let queue = Queue::sqlite("crm", path).await?;
//! let layer = QueueLayer::new(&queue, HttpCodec::new(Http::new().honours_idempotency_key()));
//!
//! let client = reqwest::Client::new();
//! let request = client.post(url).body("name=Ada").build()?;
//! let delivery = layer.layer(client).oneshot(request).await?;
//! assert!(matches!(delivery, Delivery::Deferred(_)));
//! # Ok(()) }
//! ```
//!
//! A request gets its [`Id`](crate::Id) as its `Idempotency-Key`, unless it has one. Only idempotent
//! requests are queued, even after a rejection, since a worker may send one twice.
//!
//! The method, URL, headers and body are stored. Extensions, deadlines and
//! [credentials](HttpCodec::credentials) are not.

mod codec;
mod credentials;
mod message;
mod secrets;
mod stored;

pub use self::{codec::HttpCodec, credentials::Credentials, stored::StoredRequest};
