//! Where a dependency's replicas come from.

use std::{fmt::Display, hash::Hash, net::IpAddr, sync::Arc, time::Duration};

use futures_util::{FutureExt, TryFutureExt};
use tower::discover::Discover;

use super::{Connect, discover::Feed, dns::Dns, url};
use crate::{
    BoxError,
    protocol::Family,
    replica::{Identity, Replica},
    setting::{Checked, printable, require},
};

/// A dependency's replicas: a list, the addresses of a name, or a stream of changes.
///
/// ```
/// use tower_seawall::Replicas;
///
/// let replicas = Replicas::dns("https://inventory.eu.internal")
///     .backup(Replicas::list(["https://inventory.us.example.com"]));
/// ```
///
/// They are checked when the layer is built. A name or a stream is followed by a task, which ends
/// with the layer.
#[derive(Clone, Debug)]
#[must_use]
pub struct Replicas {
    pub(super) tiers: Vec<Source>,
}

#[derive(Clone, Debug)]
pub(super) enum Source {
    List(Arc<[String]>),
    Dns(Dns),
    Stream(Arc<Feed>),
}

impl Replicas {
    /// A fixed list. Each URL is a scheme, a host and perhaps a port.
    pub fn list(urls: impl IntoIterator<Item: ToString>) -> Self {
        Self::shared_list(urls.into_iter().map(|url| url.to_string()).collect())
    }

    pub(crate) fn shared_list(urls: Arc<[String]>) -> Self {
        Self::of(Source::List(urls))
    }

    /// Every address of a name, such as `"https://inventory.internal"`. With no scheme, it is `http`.
    ///
    /// The name is looked up every 10 s, and after a connection fails. Only calls made before the
    /// first answer wait for it. A lookup that fails, is empty or takes over 5 s changes nothing.
    pub fn dns(url: impl ToString) -> Self {
        Self::of(Source::Dns(Dns::new(url.to_string().trim())))
    }

    /// The services of a [`Discover`] stream, and the service that goes inside the layers to reach
    /// them. Each key names its replica.
    ///
    /// An error in the stream is logged. Once the stream ends, its last replicas stay.
    pub fn discover<D>(changes: D) -> (Self, Connect<D::Service>)
    where
        D: Discover<Key: Hash + Display + Send, Error: Into<BoxError>> + Send + 'static,
        D::Service: Clone + Send + Sync + 'static,
    {
        let services = Connect::new(|_| Err("that replica did not come from this stream".into()));
        let (connect, mut edition) = (services.clone(), 0);
        let feed = Feed::new(changes, move |key, service| {
            edition += 1;
            let name = printable(&key.to_string()).into();
            let replica =
                Replica::new(Identity { name, url: Default::default(), address: None, edition });
            connect.keep(&replica, service);
            Ok(replica)
        });
        (Self::of(Source::Stream(feed)), services)
    }

    /// The URLs of a [`Discover`] stream that has them in place of services. A bad one is logged,
    /// and left out.
    pub fn discover_urls<D>(changes: D) -> Self
    where
        D: Discover<Key: Hash + Send, Service: ToString, Error: Into<BoxError>> + Send + 'static,
    {
        Self::of(Source::Stream(Feed::new(changes, |_, url| {
            Ok(url::replica(&url::parse("replicas", &url.to_string(), Family::Other)?, None))
        })))
    }

    /// Adds a tier, such as another region, that is used only while these replicas cannot serve.
    pub fn backup(mut self, backup: Self) -> Self {
        self.tiers.extend(backup.tiers);
        self
    }

    /// How often the [names](Self::dns) given so far are looked up, from 1 s. It is 10 s by default.
    pub fn refresh(mut self, every: Duration) -> Self {
        self.names().for_each(|dns| dns.refresh = every);
        self
    }

    /// Looks up the [names](Self::dns) given so far with `resolve`, in place of the system's resolver.
    pub fn resolver<F, E>(mut self, resolve: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Vec<IpAddr>, E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        let resolve = Arc::new(move |name| resolve(name).map_err(Into::into).boxed());
        self.names().for_each(|dns| dns.resolve = Some(resolve.clone()));
        self
    }

    fn of(source: Source) -> Self {
        Self { tiers: vec![source] }
    }

    fn names(&mut self) -> impl Iterator<Item = &mut Dns> {
        self.tiers.iter_mut().filter_map(|source| match source {
            Source::Dns(dns) => Some(dns),
            _ => None,
        })
    }

    /// How many URLs are listed.
    pub(crate) fn listed(&self) -> usize {
        self.tiers.iter().map(|it| if let Source::List(urls) = it { urls.len() } else { 0 }).sum()
    }

    /// Where they come from, in words.
    #[cfg(feature = "config")]
    pub(crate) fn describe(&self) -> String {
        let tiers = self.tiers.iter().map(|source| match source {
            Source::List(urls) => crate::words::count(urls.len(), "listed replica"),
            Source::Dns(Dns { url, refresh, .. }) => {
                format!("the addresses of {url}, looked up every {}", crate::words::Time(*refresh))
            }
            Source::Stream(_) => "the replicas that a stream names".to_owned(),
        });
        tiers.collect::<Vec<_>>().join("; or, while those cannot serve, ")
    }

    pub(crate) fn check(&self, family: Family) -> Checked {
        self.tiers.iter().try_for_each(|source| source.known_now(family).map(drop))
    }
}

impl Source {
    /// Checks the source, and gives the replicas that it has without a wait.
    pub(super) fn known_now(&self, family: Family) -> Checked<Option<Vec<Replica>>> {
        match self {
            Self::List(urls) => {
                let advice = "at least one URL, such as http://10.0.0.1:8080";
                require(!urls.is_empty(), "replicas", urls, advice)?;
                let replica = |text| Ok(url::replica(&url::parse("replicas", text, family)?, None));
                urls.iter().map(String::as_str).map(replica).collect::<Checked<_>>().map(Some)
            }
            Self::Dns(dns) => dns.check(family).map(|_| None),
            Self::Stream(feed) => Ok(feed.latest()),
        }
    }
}
