//! Prefixes of paths, in whole segments. The empty prefix covers every path.

/// Paths are told apart by this many bytes, which bounds what a breaker remembers.
const LONGEST: usize = 256;

#[inline]
pub(super) fn shortened(path: &str) -> &str {
    if path.len() <= LONGEST {
        return path;
    }
    let end = (0..=LONGEST).rfind(|&end| path.is_char_boundary(end));
    &path[..end.unwrap_or_default()]
}

pub(super) fn covers(prefix: &str, path: &str) -> bool {
    let is_whole_segment = |rest: &str| rest.is_empty() || rest.starts_with('/');
    prefix.is_empty() || path.strip_prefix(prefix).is_some_and(is_whole_segment)
}

/// The longest prefix that covers both.
pub(super) fn shared<'a>(one: &'a str, other: &str) -> &'a str {
    let same = one.split('/').zip(other.split('/')).take_while(|(one, other)| one == other);
    let length: usize = same.map(|(segment, _)| segment.len() + 1).sum();
    &one[..length.saturating_sub(1)]
}
