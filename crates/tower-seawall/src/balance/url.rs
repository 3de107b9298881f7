//! The URL of a replica, or of a name to look up.

use std::net::SocketAddr;

use http::Uri;

use crate::{
    InvalidSetting,
    protocol::Family,
    replica::{Identity, Replica},
    setting::{Checked, require},
};

/// Reads a scheme, a host and perhaps a port.
pub(super) fn parse(field: &'static str, text: &str, family: Family) -> Checked<Uri> {
    // The text would show the password.
    require(!text.contains('@'), field, format_args!("a URL with a user"), "one with none")?;
    let is_origin = |url: &Uri| {
        let (Some(scheme), Some(authority)) = (url.scheme_str(), url.authority()) else {
            return false;
        };
        (family == Family::Other || matches!(scheme, "http" | "https"))
            && !authority.host().is_empty()
            && url.port_u16().map_or(authority.as_str() == authority.host(), |port| port > 0)
            && (url.path(), url.query(), text.contains('#')) == ("/", None, false)
    };
    let advice = "a scheme, host and port with no path, such as http://10.0.0.1:8080";
    let url = text.trim().to_ascii_lowercase().parse().ok().filter(is_origin);
    url.ok_or_else(|| InvalidSetting::new(field, text, advice))
}

/// The stated port, or the scheme's own.
pub(super) fn port(url: &Uri) -> Option<u16> {
    url.port_u16().or(match url.scheme_str()? {
        "http" => Some(80),
        "https" => Some(443),
        _ => None,
    })
}

/// The replica at a `url` that has been parsed, or at one `address` of its host.
pub(super) fn replica(url: &Uri, address: Option<SocketAddr>) -> Replica {
    let scheme = url.scheme_str().unwrap_or_default();
    let name = match address {
        // An IPv6 scope has no place in a URL.
        Some(address) => format!("{scheme}://{}", SocketAddr::new(address.ip(), address.port())),
        None => url.to_string().trim_end_matches('/').to_owned(),
    };
    let address = address.map(|address| (address, name.parse().expect("it is a valid URL")));
    Replica::new(Identity { name: name.into(), url: url.clone(), address, edition: 0 })
}
