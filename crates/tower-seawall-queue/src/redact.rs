//! Makes an error's text fit to store.

use std::{error::Error as StdError, iter};

use crate::secrets::{Secrets, unescape};

const MAX_CHARS: usize = 1000;
/// The bytes of a body that are read to be redacted: enough that a credential is seen whole.
pub(crate) const MAX_QUOTED: usize = 16 * 1024;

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

/// Shortens `text`, and ends it at its first credential. It also cuts the userinfo and query from
/// each URL in it: HTTP clients quote the URL in their errors, with any API key that it has.
pub(crate) fn redact(text: &str, secrets: &Secrets) -> String {
    // Twice, since the cut may undo escapes.
    let text = redact_words(&cut_at_secret(&redact_words(text), secrets));
    text.chars().take(MAX_CHARS).collect()
}

/// Also makes it one line with no control characters, since it is logged.
fn redact_words(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    words.filter(|word| !word.is_empty()).map(redact_word).collect::<Vec<_>>().join(" ")
}

/// `text` up to its first credential. Nothing shows where one ends, so the rest goes too.
pub(crate) fn cut_at_secret(text: &str, secrets: &Secrets) -> String {
    let cut = |text: &[u8]| {
        let found = secrets.first_in(text)?;
        Some(format!("{}…", String::from_utf8_lossy(&text[..found.start])))
    };
    let text = cut(text.as_bytes()).unwrap_or_else(|| text.to_owned());
    cut(&unescape(text.as_bytes())).unwrap_or(text)
}

fn redact_word(word: &str) -> String {
    let (url, cut) = match word.split_once('?') {
        Some((url, query)) if !query.is_empty() => (url, "?…"),
        _ => (word, ""),
    };
    match url.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?))) {
        Some((scheme, (_, host))) => format!("{scheme}://{host}{cut}"),
        None => format!("{url}{cut}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redact(text: &str) -> String {
        super::redact(text, &Secrets::default())
    }

    #[test]
    fn text_ends_at_its_first_credential() {
        assert_eq!(redact(r#"bad Login { pwd: "a b", token: 1 }"#), "bad Login { pwd:…");
        assert_eq!(redact(r#"{"got": "{\"pwd\": 1}", "token": 2}"#), r#"{"got": "{"pwd":…"#);
    }

    #[test]
    fn urls_lose_their_userinfo_and_query() {
        assert_eq!(
            redact("no answer from https://ann:pw@crm.test/a?key=k\0 why?"),
            "no answer from https://crm.test/a?… why?"
        );
    }

    #[test]
    fn an_escaped_control_character_does_not_come_back() {
        assert_eq!(redact("a%1B%0Apwd%3D1"), "a pwd=…");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(redact(&"é".repeat(5000)), "é".repeat(MAX_CHARS));
    }
}
