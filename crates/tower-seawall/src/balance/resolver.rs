//! A resolver that points hyper's or reqwest's client at one replica.

use std::{
    io,
    net::SocketAddr,
    task::{Context, Poll},
    vec::IntoIter,
};

use futures_core::future::BoxFuture;
use hyper_util::client::legacy::connect::dns::Name;
use tower_service::Service;

use super::Replica;

/// Resolves one replica's host to that replica's address, and any other name as the system does.
///
/// Give it to reqwest's `ClientBuilder::dns_resolver`, or hyper-util's
/// `HttpConnector::new_with_resolver`. The request keeps the name, so `Host` and the certificate's
/// check do too.
#[derive(Clone, Debug)]
pub struct Resolver {
    host: String,
    address: Option<SocketAddr>,
}

impl Replica {
    /// The resolver for this replica's own client.
    pub fn resolver(&self) -> Resolver {
        Resolver { host: self.host().to_owned(), address: self.address() }
    }
}

impl Resolver {
    fn look_up(&self, name: &str) -> BoxFuture<'static, io::Result<IntoIter<SocketAddr>>> {
        let (known, name) = (self.address.filter(|_| name == self.host), name.to_owned());
        Box::pin(async move {
            let addresses = match known {
                Some(address) => vec![address],
                None => tokio::net::lookup_host((name, 0)).await?.collect(),
            };
            Ok(addresses.into_iter())
        })
    }
}

impl Service<Name> for Resolver {
    type Response = IntoIter<SocketAddr>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        self.look_up(name.as_str())
    }
}

#[cfg(feature = "reqwest")]
impl reqwest::dns::Resolve for Resolver {
    fn resolve(&self, name: reqwest::dns::Name) -> reqwest::dns::Resolving {
        let addresses = self.look_up(name.as_str());
        Box::pin(async { Ok(Box::new(addresses.await?) as reqwest::dns::Addrs) })
    }
}
