//! Which responses may be kept, and which requests they may answer.

use http::{
    HeaderMap, HeaderName,
    header::{AUTHORIZATION, CACHE_CONTROL, COOKIE, ETAG, LAST_MODIFIED, SET_COOKIE, VARY},
};

/// Some of a request's headers, sorted by name. They are copies, since the originals may pin a
/// connection's whole read buffer.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Fields(Vec<(HeaderName, Box<[u8]>)>);

impl Fields {
    pub(super) fn of(headers: &HeaderMap, is_wanted: impl Fn(&HeaderName) -> bool) -> Self {
        let wanted = headers.iter().filter(|(name, _)| is_wanted(name));
        let mut fields: Vec<_> =
            wanted.map(|(name, value)| (name.clone(), value.as_bytes().into())).collect();
        fields.sort_by(|(a, _), (b, _)| a.as_str().cmp(b.as_str()));
        Self(fields)
    }

    /// The headers of `request` that `response` names in `Vary`.
    pub(super) fn varied(request: &HeaderMap, response: &HeaderMap) -> Self {
        Self::of(request, |name| lists(response, VARY, name))
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(|(name, value)| name.as_str().len() + value.len()).sum()
    }
}

/// Whether a request header differs from one request to the next, and never says who is asking.
#[rustfmt::skip]
pub(super) fn is_incidental(name: &HeaderName) -> bool {
    matches!(
        name.as_str(),
        // Trace and request ids. `baggage` is not among them, since it may name a user.
        "traceparent" | "tracestate" | "b3" | "x-b3-traceid" | "x-b3-spanid" | "x-b3-parentspanid"
            | "x-b3-sampled" | "uber-trace-id" | "sentry-trace" | "x-amzn-trace-id"
            | "x-cloud-trace-context" | "x-datadog-trace-id" | "x-datadog-parent-id"
            | "x-request-id" | "x-correlation-id"
            // Conditions.
            | "if-match" | "if-none-match" | "if-modified-since" | "if-unmodified-since" | "if-range"
            // Deadlines and attempts.
            | "grpc-timeout" | "x-envoy-expected-rq-timeout-ms" | "x-envoy-attempt-count"
    )
}

/// Whether `Stale::per_caller` leaves this header to its function.
pub(super) fn names_the_caller(name: &HeaderName) -> bool {
    name == AUTHORIZATION || name == COOKIE
}

/// Whether `response` may be kept, for everyone if it `is_public`.
pub(super) fn may_keep(request: &HeaderMap, response: &HeaderMap, is_public: bool) -> bool {
    // A response that starts a session may have been made for that session.
    let is_personal = directs(response, "private") || response.contains_key(SET_COOKIE);
    let is_name = |name| name != b"*" && HeaderName::from_bytes(name).is_ok();
    !(directs(response, "no-store") || directs(request, "no-store") || (is_public && is_personal))
        && list(response, VARY).all(is_name)
}

/// Whether two responses describe the same version, if they have a validator in common
/// (RFC 9111 §4.3.4).
pub(super) fn is_same_version(stored: &HeaderMap, new: &HeaderMap) -> Option<bool> {
    [ETAG, LAST_MODIFIED].iter().find_map(|name| {
        let [stored, new] = [stored.get(name)?, new.get(name)?].map(|value| value.as_bytes());
        let strong = |tag| <[u8]>::strip_prefix(tag, b"W/").unwrap_or(tag);
        Some(strong(stored) == strong(new))
    })
}

/// Whether `Cache-Control` has this directive, in any case and with any argument. The `headers`
/// crate would miss both `Private` and `private="x-user"`, and a miss here is a leak.
fn directs(headers: &HeaderMap, directive: &str) -> bool {
    list(headers, CACHE_CONTROL).any(|item| {
        item.get(..directive.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(directive.as_bytes()))
    })
}

/// Whether the header `field` is a list of names with `name` among them.
pub(super) fn lists(headers: &HeaderMap, field: HeaderName, name: &HeaderName) -> bool {
    list(headers, field).any(|item| item.eq_ignore_ascii_case(name.as_ref()))
}

fn list(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    let items = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}
