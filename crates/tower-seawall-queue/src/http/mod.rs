//! Queueing HTTP requests.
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
//! A request gets its [`Id`](crate::Id) as its `Idempotency-Key`, unless it has one. One that is not
//! idempotent is queued and sent again only while it is known to have had no effect.
//!
//! The method, URL, headers and body are stored. Extensions and deadlines are not, and
//! [credentials](HttpCodec::credentials) only if the queue has a key. PUT, PATCH and DELETE are
//! [kept in order](HttpCodec::order_by) for each resource.

mod codec;
mod credentials;
mod message;
mod resource;
mod response;
mod stored;

pub use self::{
    codec::HttpCodec,
    credentials::Credentials,
    message::{Readable, Storable},
    stored::StoredRequest,
};
