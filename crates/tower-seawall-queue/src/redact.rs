//! Makes an error's text fit to store.

use std::{error::Error as StdError, iter};

const MAX_CHARS: usize = 1000;

/// The messages of `error` and its sources, without those that an earlier one already quotes.
pub(crate) fn describe(error: &(dyn StdError + 'static)) -> String {
    let mut text = error.to_string();
    for cause in iter::successors(error.source(), |&cause| cause.source()) {
        let message = cause.to_string();
        if !text.contains(&message) {
            text = format!("{text}: {message}");
        }
    }
    text
}

/// Shortens `text`, and cuts the userinfo and query from each URL in it: HTTP clients quote the
/// URL in their errors, with any API key that it has.
pub(crate) fn redact(text: &str) -> String {
    // PostgreSQL refuses a NUL.
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).map(redact_word).collect();
    words.join(" ").chars().take(MAX_CHARS).collect()
}

fn redact_word(word: &str) -> String {
    let (url, cut) = match word.split_once('?') {
        Some((url, query)) if !query.is_empty() => (url, "?…"),
        _ => (word, ""),
    };
    match url.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?))) {
        Some((scheme, (_, host))) => format!("{scheme}://…@{host}{cut}"),
        None => format!("{url}{cut}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_lose_their_userinfo_and_query() {
        assert_eq!(
            redact("no answer from https://ann:pw@crm.test/a?key=k\0 why?"),
            "no answer from https://…@crm.test/a?… why?"
        );
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(redact(&"é".repeat(5000)), "é".repeat(MAX_CHARS));
    }
}
