//! A gRPC echo service with a hook for faults.
//!
//! ```
//! use testbed::grpc::{Echo, EchoClient, channel, note};
//!
//! # #[tokio::main] async fn main() {
//! let echo = Echo::new(|_hit, _metadata| async { Ok(()) });
//! let mut client = EchoClient::new(channel(&echo.serve().await));
//! assert_eq!(client.unary(note("hello")).await.unwrap().into_inner(), note("hello"));
//! # }
//! ```

use std::{
    fmt,
    sync::{Arc, Mutex},
};

use futures_util::{
    FutureExt, StreamExt, TryStreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use tonic::{
    Request, Response, Status, Streaming,
    metadata::MetadataMap,
    transport::{Channel, Server, server::TcpIncoming},
};

pub use self::generated::{Note, echo_client::EchoClient, echo_server::EchoServer};

#[allow(missing_docs, unnameable_types, unreachable_pub, reason = "generated")]
mod generated {
    tonic::include_proto!("testbed");
}

/// A message with this text.
pub fn note(text: impl Into<String>) -> Note {
    Note { text: text.into() }
}

/// A channel that connects on first use.
pub fn channel(url: &str) -> Channel {
    Channel::from_shared(url.to_owned()).unwrap().connect_lazy()
}

/// Connections to a free port of loopback, and its URL.
pub async fn incoming() -> (TcpIncoming, String) {
    let (listener, address) = crate::http::listen().await;
    (TcpIncoming::from(listener).with_nodelay(Some(true)), format!("http://{address}"))
}

type Hook = dyn Fn(usize, MetadataMap) -> BoxFuture<'static, Result<(), Status>> + Send + Sync;

/// Echoes notes, once its hook has let the call through.
///
/// `Download` sends each word of its note. The word "fail" ends the stream with UNAVAILABLE, and
/// "hang" stalls it. `Upload` reads all its notes before it runs the hook.
#[derive(Clone)]
pub struct Echo {
    hook: Option<Arc<Hook>>,
    seen: Arc<Mutex<Vec<MetadataMap>>>,
}

impl Echo {
    /// `hook` is given the hit's number, from 1, and the call's metadata.
    pub fn new<F>(hook: impl Fn(usize, MetadataMap) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), Status>> + Send + 'static,
    {
        Self {
            hook: Some(Arc::new(move |hit, metadata| hook(hit, metadata).boxed())),
            seen: Arc::default(),
        }
    }

    /// Answers every call and remembers none, for benchmarks.
    pub fn forgetful() -> Self {
        Self { hook: None, seen: Arc::default() }
    }

    /// Answers the first `failures` calls with `status`.
    pub fn failing(failures: usize, status: Status) -> Self {
        Self::new(move |hit, _| {
            std::future::ready(if hit <= failures { Err(status.clone()) } else { Ok(()) })
        })
    }

    /// Serves it on loopback with no layers, and returns its URL.
    pub async fn serve(&self) -> String {
        let (incoming, url) = incoming().await;
        tokio::spawn(
            Server::builder().serve_with_incoming(EchoServer::new(self.clone()), incoming),
        );
        url
    }

    /// How many calls have reached it.
    pub fn hits(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    /// Each call's value for a metadata key.
    pub fn seen(&self, key: &str) -> Vec<Option<String>> {
        let value = |metadata: &MetadataMap| Some(metadata.get(key)?.to_str().unwrap().to_owned());
        self.seen.lock().unwrap().iter().map(value).collect()
    }

    fn run_hook(&self, metadata: &MetadataMap) -> BoxFuture<'static, Result<(), Status>> {
        let Some(hook) = &self.hook else { return std::future::ready(Ok(())).boxed() };
        let mut seen = self.seen.lock().unwrap();
        seen.push(metadata.clone());
        hook(seen.len(), metadata.clone())
    }
}

impl fmt::Debug for Echo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Echo").field("hits", &self.hits()).finish()
    }
}

type Notes = BoxStream<'static, Result<Note, Status>>;

#[tonic::async_trait]
impl generated::echo_server::Echo for Echo {
    type DownloadStream = Notes;
    type ChatStream = Notes;

    async fn unary(&self, request: Request<Note>) -> Result<Response<Note>, Status> {
        self.run_hook(request.metadata()).await?;
        Ok(Response::new(request.into_inner()))
    }

    async fn download(&self, request: Request<Note>) -> Result<Response<Notes>, Status> {
        self.run_hook(request.metadata()).await?;
        let words: Vec<_> = request.get_ref().text.split(' ').map(note).collect();
        let notes = stream::iter(words).then(|word| async {
            // Lets what came before go out first.
            tokio::task::yield_now().await;
            match word.text.as_str() {
                "fail" => Err(Status::unavailable("failed mid-stream")),
                "hang" => std::future::pending().await,
                _ => Ok(word),
            }
        });
        Ok(Response::new(notes.boxed()))
    }

    async fn upload(&self, request: Request<Streaming<Note>>) -> Result<Response<Note>, Status> {
        let (metadata, _, notes) = request.into_parts();
        let text: String = notes.map_ok(|note| note.text).try_collect().await?;
        self.run_hook(&metadata).await?;
        Ok(Response::new(note(text)))
    }

    async fn chat(&self, request: Request<Streaming<Note>>) -> Result<Response<Notes>, Status> {
        self.run_hook(request.metadata()).await?;
        Ok(Response::new(request.into_inner().boxed()))
    }
}
