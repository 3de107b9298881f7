//! Which responses may be kept, and which requests they may answer.

use http::{
    HeaderMap, HeaderName, StatusCode,
    header::{CACHE_CONTROL, SET_COOKIE, VARY},
};

use super::Asked;
use crate::{
    fallback::Degraded,
    http::{ResponseHead, is_failure},
};

/// What a response that was no failure does to the store.
pub(super) enum Ruling {
    Keep(Variant),
    /// What is kept is no longer true, or no longer the caller's to see.
    Forget,
    Ignore,
}

pub(super) fn judge(asked: &Asked, response: &impl ResponseHead) -> Ruling {
    let (status, headers) = (response.status(), response.headers());
    // A fallback further in gave it, so it is neither the primary's nor new.
    if response.extensions().get::<Degraded>().is_some() {
        return Ruling::Ignore;
    }
    let Some(request) = &asked.headers else {
        return if is_failure(status) { Ruling::Ignore } else { Ruling::Forget };
    };
    if matches!(status, StatusCode::NOT_MODIFIED | StatusCode::PARTIAL_CONTENT) {
        return Ruling::Ignore;
    }
    let is_forbidden = headers.contains_key(SET_COOKIE)
        || directs(headers, "no-store")
        || directs(request, "no-store")
        || (asked.is_public && directs(headers, "private"));
    if status != StatusCode::OK || is_forbidden {
        return Ruling::Forget;
    }
    Variant::new(request, headers).map_or(Ruling::Forget, Ruling::Keep)
}

/// The request headers that a response varies by, with the values that it was made for.
pub(super) struct Variant(Vec<(HeaderName, Vec<Vec<u8>>)>);

impl Variant {
    /// `None` if `Vary` is `*` or unreadable, so that no other request is known to match.
    fn new(request: &HeaderMap, response: &HeaderMap) -> Option<Self> {
        let field = |name| {
            let name = HeaderName::from_bytes(name).ok().filter(|name| name != "*")?;
            let values = values(request, &name);
            Some((name, values))
        };
        list(response, VARY).map(field).collect::<Option<_>>().map(Self)
    }

    pub(super) fn fits(&self, request: &HeaderMap) -> bool {
        self.0.iter().all(|(name, wanted)| values(request, name) == *wanted)
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.iter().flat_map(|(_, values)| values).map(Vec::len).sum()
    }
}

/// Copies of a header's values. The originals may pin a connection's whole read buffer.
pub(super) fn values(headers: &HeaderMap, name: &HeaderName) -> Vec<Vec<u8>> {
    headers.get_all(name).iter().map(|value| value.as_bytes().to_vec()).collect()
}

/// Whether `Cache-Control` has this directive, in any case and with any argument. The `headers`
/// crate would miss both `Private` and `private="x-user"`, and a miss here is a leak.
fn directs(headers: &HeaderMap, directive: &str) -> bool {
    list(headers, CACHE_CONTROL).any(|item| {
        item.get(..directive.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(directive.as_bytes()))
    })
}

fn list(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    let items = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}
