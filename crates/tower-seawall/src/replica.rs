//! One replica: where it is, and the clients that have been made for it.

use std::{
    any::Any,
    net::SocketAddr,
    sync::{Arc, Mutex, OnceLock, PoisonError, Weak},
};

use http::Uri;

use crate::{context::swap_replica, plumbing::Shared};

/// One copy of a dependency, as [`Connect`](crate::balance::Connect) sees it.
///
/// It is not `Clone`, since it owns its client: a client that held it would never be freed.
#[derive(Debug)]
pub struct Replica(Shared<Inner>);

#[derive(Debug)]
struct Inner {
    /// Nearly every replica has one client, which is read with no lock.
    client: OnceLock<Client>,
    more_clients: Mutex<Vec<Client>>,
    identity: Identity,
}

/// Two replicas with the same identity are the same, so a reload or a lookup keeps the older.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    pub(crate) name: Arc<str>,
    pub(crate) url: Uri,
    /// The address that a lookup gave, and `url` with that address in place of the name.
    pub(crate) address: Option<(SocketAddr, Uri)>,
    /// Tells apart the services that a stream has given for one key.
    pub(crate) edition: u64,
}

#[derive(Debug)]
struct Client {
    /// What made it. This keeps the maker's address from being used again.
    maker: Weak<dyn Any + Send + Sync>,
    service: Box<dyn Any + Send + Sync>,
}

impl Replica {
    pub(crate) const NEEDS_CONNECT: &str =
        "each replica needs a client of its own; put `balance::Connect` directly inside the layers";

    pub(crate) fn new(identity: Identity) -> Self {
        Self(Shared::new(Inner {
            client: OnceLock::new(),
            more_clients: Mutex::default(),
            identity,
        }))
    }

    /// What snapshots, events and logs call it: its [`address_url`](Self::address_url), or its key
    /// in a stream of services.
    pub fn name(&self) -> &str {
        &self.0.identity.name
    }

    /// Its scheme, host and port. For a replica from DNS, the host is the name that was looked up.
    pub fn url(&self) -> &Uri {
        &self.0.identity.url
    }

    /// The host in its [`url`](Self::url), which is what its certificate must name.
    pub fn host(&self) -> &str {
        self.url().host().unwrap_or_default().trim_matches(['[', ']'])
    }

    /// Its address, if it came from DNS.
    pub fn address(&self) -> Option<SocketAddr> {
        self.0.identity.address.as_ref().map(|(address, _)| *address)
    }

    /// Where to connect: its [`url`](Self::url), with its [`address`](Self::address) in place of the
    /// name if it has one.
    pub fn address_url(&self) -> &Uri {
        self.0.identity.address.as_ref().map_or(self.url(), |(_, url)| url)
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.0.identity
    }

    #[inline]
    pub(crate) fn share(&self) -> Self {
        Self(self.0.clone())
    }

    /// A clone of the service that `maker` has made for this replica.
    #[inline]
    pub(crate) fn client<S: Clone + 'static, M>(&self, maker: &Arc<M>) -> Option<S> {
        let made = |client: &Client| {
            let is_theirs = std::ptr::addr_eq(client.maker.as_ptr(), Arc::as_ptr(maker));
            client.service.downcast_ref::<S>().filter(|_| is_theirs).cloned()
        };
        made(self.0.client.get()?).or_else(|| self.more_clients().iter().find_map(made))
    }

    /// Keeps `service` for as long as this replica lasts.
    pub(crate) fn keep_client(
        &self,
        maker: &Arc<impl Any + Send + Sync>,
        service: impl Any + Send + Sync,
    ) {
        let client = Client { maker: Arc::downgrade(maker) as _, service: Box::new(service) };
        if let Err(client) = self.0.client.set(client) {
            let mut clients = self.more_clients();
            let unused: Vec<_> =
                clients.extract_if(.., |it| it.maker.strong_count() == 0).collect();
            clients.push(client);
            drop((clients, unused));
        }
    }

    fn more_clients(&self) -> std::sync::MutexGuard<'_, Vec<Client>> {
        self.0.more_clients.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Puts back the replica that was current before.
pub(crate) struct RestoreReplica(Option<Replica>);

impl RestoreReplica {
    /// Makes `replica` the current one until the guard is dropped.
    #[inline]
    pub(crate) fn replace(replica: Option<Replica>) -> Self {
        let outer = swap_replica(replica.map(|it| it.0.into_any()));
        Self(outer.and_then(Shared::from_any).map(Replica))
    }

    #[inline]
    pub(crate) fn replaced(&self) -> Option<&Replica> {
        self.0.as_ref()
    }
}

impl Drop for RestoreReplica {
    #[inline]
    fn drop(&mut self) {
        swap_replica(self.0.take().map(|it| it.0.into_any()));
    }
}
