//! The proof that a request was never sent.
//!
//! A failure proves that only if it came from a service that sends exactly that one request, and
//! passed through nothing but our own layers on its way out.

use std::{
    any::type_name,
    task::{Context, Poll},
};

use tower_layer::Layer;
use tower_service::Service;

use super::inner_accessors;

/// Declares that the service inside is a client: for each call, it sends that one request and no
/// other.
///
/// A write is sent again after a refused connection only if the layers sit directly on reqwest's,
/// hyper-util's or tonic's client. Any other service might have sent the write and then failed on
/// another request, as one that follows redirects does. If yours never does, say so:
///
/// ```
/// use tower::ServiceBuilder;
/// use tower_seawall::{KnownClientLayer, RetryLayer};
///
/// # let client = tower::service_fn(|request: String| async { std::io::Result::Ok(request) });
/// let stack = ServiceBuilder::new()
///     .layer(RetryLayer::on_error())
///     .layer(KnownClientLayer)
///     .map_request(|request: String| request + " signed")
///     .service(client);
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct KnownClientLayer;

impl<S> Layer<S> for KnownClientLayer {
    type Service = KnownClient<S>;

    fn layer(&self, inner: S) -> KnownClient<S> {
        KnownClient { inner }
    }
}

/// The service of a [`KnownClientLayer`]. It passes everything on unchanged.
#[derive(Clone, Debug)]
pub struct KnownClient<S> {
    inner: S,
}

inner_accessors!(KnownClient<S>);

impl<S: Service<Req>, Req> Service<Req> for KnownClient<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> S::Future {
        self.inner.call(request)
    }
}

/// Which type a service is, whatever its parameters.
///
/// `TypeId` cannot say that of a generic type, so this compares the type's whole path with the path
/// of a type that we know. If the compiler ever spells paths in another way, none matches, and a
/// write goes once.
#[derive(Clone, Copy)]
pub(crate) struct ServiceType(&'static str);

impl ServiceType {
    pub(crate) fn of<S>() -> Self {
        Self(type_name::<S>())
    }

    fn path(self) -> &'static str {
        self.0.split(['<', ',', '>']).next().unwrap_or_default().trim_start_matches('&')
    }

    pub(crate) fn is<T>(self) -> bool {
        self.path() == Self::of::<T>().path()
    }

    /// What this wraps, if it is one of our layers. Each has its inner service as its first parameter.
    fn inner(self) -> Option<Self> {
        let parameters = self.0.strip_prefix(self.path())?.strip_prefix('<')?;
        let is_ours = self.path().starts_with(concat!(env!("CARGO_CRATE_NAME"), "::"));
        (is_ours && !self.is_client()).then_some(Self(parameters))
    }

    pub(crate) fn is_layer(self) -> bool {
        self.inner().is_some()
    }

    /// The first service from here inward that is not one of our layers.
    #[cfg(feature = "http")]
    pub(crate) fn innermost(self) -> Self {
        self.inner().map_or(self, Self::innermost)
    }

    pub(crate) fn is_client(self) -> bool {
        #[cfg(feature = "hyper")]
        if self.is::<hyper_util::client::legacy::Client<(), ()>>() {
            return true;
        }
        #[cfg(feature = "reqwest")]
        if self.is::<reqwest::Client>() {
            return true;
        }
        // Naming tonic's type would make every server build its client too.
        self.is::<KnownClient<()>>() || self.path() == "tonic::transport::channel::Channel"
    }
}
