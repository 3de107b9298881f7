//! The resource that a request is about, however its URL is spelled.

use http::{HeaderMap, Method, Uri, header::HOST, uri::Authority};
use percent_encoding::percent_decode_str;

/// The default order key: the resource, for the methods that replace or change one.
pub(super) fn written_resource(method: &Method, uri: &Uri, headers: &HeaderMap) -> Option<String> {
    [Method::PUT, Method::PATCH, Method::DELETE].contains(method).then(|| resource(uri, headers))
}

/// The host and the path. It errs towards taking two URLs for one, which only orders more.
pub(super) fn resource(uri: &Uri, headers: &HeaderMap) -> String {
    let stated = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let authority = stated.as_ref().or(uri.authority());
    let host = authority.map_or("", Authority::host).trim_end_matches('.').to_ascii_lowercase();
    let port = authority.and_then(Authority::port_u16).filter(|port| ![80, 443].contains(port));

    let path = percent_decode_str(uri.path()).decode_utf8_lossy();
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            name => segments.push(name),
        }
    }
    format!("{host}:{}/{}", port.unwrap_or(0), segments.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(url: &str) -> String {
        resource(&url.parse().unwrap(), &HeaderMap::new())
    }

    #[test]
    fn every_spelling_of_a_resource_has_one_key() {
        let key = of("https://crm.test/contacts/7");
        for url in [
            "http://CRM.test.:80/contacts/7/",
            "https://ada:pw@crm.test:443/contacts/%37?force=true",
            "https://crm.test//a/../contacts/./7",
        ] {
            assert_eq!(of(url), key, "{url}");
        }
        let host = [(HOST, "crm.test".parse().unwrap())].into_iter().collect();
        assert_eq!(resource(&"/contacts/7".parse().unwrap(), &host), key);

        for url in ["https://crm.test/contacts/70", "https://crm.test:8443/contacts/7"] {
            assert_ne!(of(url), key, "{url}");
        }
    }
}
