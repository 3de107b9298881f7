//! Pointing a request at a replica.

use std::mem;

use http::{
    Uri,
    header::HOST,
    uri::{PathAndQuery, Scheme},
};

use super::HttpRequest;
use crate::replica::Replica;

type Refusal = Result<(), &'static str>;

/// A replica's own client connects to its address whatever the URL's host. A shared one goes by the URL.
pub(crate) fn direct(
    request: &mut impl HttpRequest,
    to: &Replica,
    has_own_client: bool,
) -> Refusal {
    let Some(name) = to.url().authority() else {
        return has_own_client.then_some(()).ok_or(Replica::NEEDS_CONNECT);
    };
    if has_own_client || to.address().is_none() {
        return request.set_origin(to.url());
    }
    if to.url().scheme() == Some(&Scheme::HTTPS) {
        // The certificate would be checked against the address.
        return Err(Replica::NEEDS_CONNECT);
    }
    let name = name.as_str().try_into().expect("an authority is a valid header value");
    request.headers_mut().entry(HOST).or_insert(name);
    request.set_origin(to.address_url())
}

pub(super) fn set_in_uri(uri: &mut Uri, origin: &Uri) -> Refusal {
    keep_tls(uri.scheme_str(), origin)?;
    let mut parts = mem::take(uri).into_parts();
    (parts.scheme, parts.authority) = (origin.scheme().cloned(), origin.authority().cloned());
    parts.path_and_query.get_or_insert(PathAndQuery::from_static("/"));
    *uri = Uri::from_parts(parts).map_err(|_| BAD_URL)?;
    Ok(())
}

#[cfg(feature = "reqwest")]
pub(super) fn set_in_url(url: &mut reqwest::Url, origin: &Uri) -> Refusal {
    keep_tls(Some(url.scheme()), origin)?;
    if origin.scheme_str() != Some(url.scheme()) {
        url.set_scheme(origin.scheme_str().unwrap_or_default()).map_err(|()| BAD_URL)?;
    }
    if origin.host() != url.host_str() {
        url.set_host(origin.host()).map_err(|_| BAD_URL)?;
    }
    url.set_port(origin.port_u16()).map_err(|()| BAD_URL)
}

const BAD_URL: &str = "the replica's URL does not suit this request";

fn keep_tls(scheme: Option<&str>, origin: &Uri) -> Refusal {
    let loses_tls = scheme == Some("https") && origin.scheme() != Some(&Scheme::HTTPS);
    if loses_tls { Err("the request is for https, and the replica's URL is not") } else { Ok(()) }
}
