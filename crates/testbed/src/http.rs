//! HTTP servers on loopback. Each lasts as long as its runtime.
//!
//! ```
//! use axum::http::StatusCode;
//! use testbed::http::Upstream;
//!
//! # #[tokio::main] async fn main() {
//! let upstream = Upstream::start(|hit, _request| async move {
//!     if hit == 1 { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::OK }
//! })
//! .await;
//! assert!(upstream.url("/").starts_with("http://127.0.0.1:"));
//! # }
//! ```

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use axum::{Router, extract::Request, response::IntoResponse, serve::ListenerExt};
use http::StatusCode;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

/// A listener on a free port of loopback.
pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Serves `app` over HTTP/1 and HTTP/2, and returns its URL with no trailing slash.
pub async fn serve(app: Router) -> String {
    let (listener, address) = listen().await;
    let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());
    format!("http://{address}")
}

/// The URL of a port that refuses connections. It stays bound, so no other server can take it.
pub fn closed_port() -> String {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    std::mem::forget(socket);
    format!("http://{address}")
}

/// A dependency that counts its hits.
#[derive(Clone, Debug)]
pub struct Upstream {
    url: String,
    hits: Arc<AtomicUsize>,
}

impl Upstream {
    /// Answers every request with `handler`, which is given the hit's number, from 1.
    pub async fn start<H, F>(handler: H) -> Self
    where
        H: Fn(usize, Request) -> F + Clone + Send + Sync + 'static,
        F: Future<Output: IntoResponse> + Send,
    {
        let hits = Arc::new(AtomicUsize::new(0));
        let counter = hits.clone();
        let count =
            move |request| async move { handler(counter.fetch_add(1, SeqCst) + 1, request).await };
        Self { url: serve(Router::new().fallback(count)).await, hits }
    }

    /// Answers with these statuses in turn, and repeats the last.
    pub async fn statuses(statuses: &[u16]) -> Self {
        let statuses = statuses.to_vec();
        Self::start(move |hit, _| {
            let status = StatusCode::from_u16(statuses[hit.min(statuses.len()) - 1]).unwrap();
            async move { (status, format!("hit {hit}")) }
        })
        .await
    }

    /// Hands each connection to `handler`, for faults below HTTP. A connection counts as a hit.
    pub async fn raw<F>(handler: impl Fn(usize, TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (listener, address) = listen().await;
        let hits = Arc::new(AtomicUsize::new(0));
        let counter = hits.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(handler(counter.fetch_add(1, SeqCst) + 1, stream));
            }
        });
        Self { url: format!("http://{address}"), hits }
    }

    /// The URL of `path`.
    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }

    /// How many requests have reached it.
    pub fn hits(&self) -> usize {
        self.hits.load(SeqCst)
    }
}
