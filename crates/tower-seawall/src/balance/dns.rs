//! Replicas from the addresses of a name.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures_core::future::BoxFuture;
use http::Uri;
use tokio::time::{sleep, timeout};

use super::{tier::Tier, url};
use crate::{
    BoxError,
    plumbing::opaque_debug,
    protocol::Family,
    setting::{Checked, require},
};

pub(super) const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
/// The least time between lookups, however many connections fail.
pub(super) const LOOKUP_GAP: Duration = Duration::from_secs(1);

type Resolve = dyn Fn(String) -> BoxFuture<'static, Result<Vec<IpAddr>, BoxError>> + Send + Sync;

#[derive(Clone)]
pub(super) struct Dns {
    pub(super) url: Arc<str>,
    pub(super) refresh: Duration,
    /// `None` is the system's resolver.
    pub(super) resolve: Option<Arc<Resolve>>,
}

opaque_debug!(Dns);

impl Dns {
    pub(super) fn new(url: &str) -> Self {
        let url = if url.contains("://") { url.into() } else { format!("http://{url}").into() };
        Self { url, refresh: Duration::from_secs(10), resolve: None }
    }

    pub(super) fn check(&self, family: Family) -> Checked<Uri> {
        let (url, refresh) = (url::parse("replicas.dns", &self.url, family)?, self.refresh);
        require(url::port(&url).is_some(), "replicas.dns", &self.url, "a port too")?;
        require(refresh >= LOOKUP_GAP, "replicas.refresh", refresh, "1s or more, such as 10s")?;
        Ok(url)
    }

    /// Keeps `tier` up to date, for ever.
    pub(super) async fn follow(&self, tier: &Tier) {
        let url = self.check(Family::Other).expect("it has been checked");
        let mut was_failing = false;
        loop {
            let lookup = timeout(LOOKUP_TIMEOUT, self.look_up(&url)).await;
            let lookup = lookup.unwrap_or_else(|_| Err("the lookup timed out".into()));
            match &lookup {
                Ok(addresses) => tier.set(addresses.iter().map(|it| url::replica(&url, Some(*it)))),
                Err(_) if was_failing => {}
                Err(error) => {
                    tracing::warn!(%url, %error, "replicas not looked up; the old ones stay")
                }
            }
            tier.end_first_wait();
            was_failing = lookup.is_err();
            sleep(LOOKUP_GAP).await;
            if !was_failing {
                let _ = timeout(self.refresh - LOOKUP_GAP, tier.connection_failed.notified()).await;
            }
        }
    }

    async fn look_up(&self, url: &Uri) -> Result<Vec<SocketAddr>, BoxError> {
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let port = url::port(url).unwrap_or_default();
        let addresses: Vec<_> = match &self.resolve {
            Some(resolve) => {
                resolve(host.to_owned()).await?.into_iter().map(|ip| (ip, port).into()).collect()
            }
            None => tokio::net::lookup_host((host, port)).await?.collect(),
        };
        if addresses.is_empty() { Err("the name has no address".into()) } else { Ok(addresses) }
    }
}
