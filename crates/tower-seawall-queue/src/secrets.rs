//! What may be a credential, in any kind of request.
//!
//! It errs towards yes: a wrong yes is an error that names the remedy, and a wrong no is a leak.
//! Text is searched and not parsed, so no format, nesting or syntax error hides a field.

use std::sync::LazyLock;

use percent_encoding::percent_decode;
use regex::bytes::{Captures, Regex, RegexBuilder};

/// In a header or a query, a name that contains one of these.
const STEMS: &str = "accesskey apikey assertion auth bearer cookie credential hmac jwt passw \
                     secret session signature token";
/// In a header or a query, a name that has one of these as a word.
const WORDS: &str = "appid key keys otp pass pw pwd sas sid sig";
/// Anywhere, a name that ends in one of these. The stems would catch data such as `max_tokens`.
const FIELD_ENDINGS: &str = "accesskey accesstokens apikey apikeys assertion authorization cookie \
                             cookies credential credentials encryptionkey passcode privatekey \
                             secret secretkey secrets signingkey subscriptionkey token";
/// Anywhere, a name that contains one of these.
const FIELD_STEMS: &str = "passphrase passwd password";
/// Anywhere, a name whose last word is one of these.
const FIELD_WORDS: &str = "auth bearer cvc cvv jwt otp pass pin pw pwd totp";

/// How much of the end of a field's name counts.
const LONGEST_NAME: usize = 64;

/// `NAME` stands for the characters of a field's name.
fn pattern(source: &str) -> Regex {
    let source = source.replace("NAME", r"[\w\x20.+$@\x80-\xff-]+");
    let mut builder = RegexBuilder::new(&source);
    builder.unicode(false).case_insensitive(true).ignore_whitespace(true);
    builder.build().expect("the pattern is valid")
}

/// A name and what joins it to its value, in JSON, a form, YAML, TOML, a header or XML.
static FIELD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"NAME["'\]]*\s*[:=>] | NAME"\s+" | <[\w.:-]+\s"#));
static NO_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"^\s*(?: (?:""|''|\[\]|\{\}|null|true|false)\s*(?:[,}&]|$) | $ ) | ^&"#)
});
/// A name that is itself written as a value: in a multipart body, beside `value`, or in a pair.
static QUOTED_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"content-disposition:[^\r\n:]*?[;\x20]name="?(NAME)
         | (NAME)["']\s*,?\s*["']?value["']?\s*[:=]
         | \[\s*"(NAME)"\s*,\s*"[^"]+"\s*\]"#,
    )
});
static QUERY: LazyLock<Regex> = LazyLock::new(|| pattern(r#"\?[^\s"'<>]+"#));
/// A credential that shows by its form: a bearer token, userinfo, a PEM key, a JWT, an `sk-` key.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"\bbearer\x20+(?:[\w.~+/-]{16}|[a-z]*[\d_]) | ://[^\s/?"'@]+@ | -----BEGIN[a-z\x20]*PRIVATE
         | \beyJ[\w-]+\.eyJ | \bsk[-_]\w*[-_]?[a-z\d]{20}"#,
    )
});
static ESCAPE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\\+u00([0-7][0-9a-f]) | (\\+[nrt]) | (&quot;) | \\+ | \x00+"));

/// Something that may be a credential.
pub(crate) struct Finding {
    /// Where its value starts, or earlier.
    pub(crate) start: usize,
    /// What it is, in words that do not hold its value.
    pub(crate) what: String,
}

/// The built-in rule, and the names that the user has ruled on.
#[derive(Clone, Debug, Default)]
pub(crate) struct Secrets {
    rulings: Vec<(String, bool)>,
}

impl Secrets {
    pub(crate) fn rule(&mut self, name: String, is_secret: bool) {
        self.rulings.push((name, is_secret));
    }

    /// What the user said of `name`, if anything.
    pub(crate) fn ruling(&self, name: &str) -> Option<bool> {
        let ruling = self.rulings.iter().rfind(|(ruled, _)| ruled.eq_ignore_ascii_case(name));
        ruling.map(|&(_, is_secret)| is_secret)
    }

    /// Whether a header or a query parameter may be a credential, by its name or by its value.
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    pub(crate) fn is_parameter(&self, name: &str, value: &str) -> bool {
        let is_bearer = value.get(..7).is_some_and(|start| start.eq_ignore_ascii_case("bearer "));
        self.ruling(name).unwrap_or_else(|| {
            is_parameter_name(name) || is_bearer || self.find(value.as_bytes()).is_some()
        })
    }

    /// Says what in `text` may be a credential, however it is escaped.
    pub(crate) fn find(&self, text: &[u8]) -> Option<String> {
        let decoded = || Some(unescape(text)).filter(|decoded| decoded != text);
        self.first_in(text).or_else(|| self.first_in(&decoded()?)).map(|found| found.what)
    }

    /// The first credential in `text` as it stands.
    pub(crate) fn first_in(&self, text: &[u8]) -> Option<Finding> {
        let named = |start, name| Finding { start, what: format!("the field `{name}`") };
        let field = FIELD.find_iter(text).find_map(|field| {
            let name = self.secret_field(field.as_bytes())?;
            (!NO_VALUE.is_match(&text[field.end()..])).then(|| named(field.end(), name))
        });
        let quoted = QUOTED_NAME.captures_iter(text).find_map(|groups| {
            let name = groups.iter().skip(1).flatten().next()?;
            Some(named(name.end(), self.secret_field(name.as_bytes())?))
        });
        let parameter = QUERY.find_iter(text).find_map(|query| {
            let (name, _) =
                form_urlencoded::parse(&query.as_bytes()[1..]).find(|(name, value)| {
                    !value.is_empty()
                        && self.ruling(name).unwrap_or_else(|| is_parameter_name(name))
                })?;
            Some(named(query.start(), name.chars().take(LONGEST_NAME).collect()))
        });
        let found = [field, quoted, parameter, token_in(text)];
        found.into_iter().flatten().min_by_key(|found| found.start)
    }

    /// The name at the end of `text`, if it is that of a secret. Words may come before the name.
    pub(crate) fn secret_field(&self, text: &[u8]) -> Option<String> {
        let text = String::from_utf8_lossy(&text[text.len().saturating_sub(LONGEST_NAME)..]);
        let text = text.trim_matches(|c: char| !c.is_alphanumeric() && !"_$@".contains(c));
        let text = text.replace('+', " ");
        // From the last word alone to the whole, since a name may have spaces: `API Key`.
        let starts = text.rmatch_indices([' ', '.', ':']).map(|(place, _)| place + 1).chain([0]);
        let mut names = starts.map(|start| &text[start..]);
        let ruled = names.clone().find_map(|name| Some((name, self.ruling(name)?)));
        if let Some((name, is_secret)) = ruled {
            return is_secret.then(|| name.to_owned());
        }
        let last = names.next()?;
        let squashed = squash(last);
        let has_secret_ending = |name: &&str| {
            let squashed = squash(name);
            any(FIELD_ENDINGS, |ending| squashed.ends_with(ending))
        };
        let is_secret = any(FIELD_STEMS, |stem| squashed.contains(stem))
            || any(FIELD_WORDS, |word| last_word(last).eq_ignore_ascii_case(word));
        let mut endings = [last].into_iter().chain(names.take(1));
        is_secret.then_some(last).or_else(|| endings.find(has_secret_ending)).map(str::to_owned)
    }
}

/// A credential that needs no name to be recognised.
pub(crate) fn token_in(text: &[u8]) -> Option<Finding> {
    let what = || "a token, a private key or a URL's userinfo".to_owned();
    TOKEN.find(text).map(|token| Finding { start: token.start(), what: what() })
}

/// Undoes the escapes of URLs, JSON and XML at any depth, and the padding of UTF-16.
pub(crate) fn unescape(text: &[u8]) -> Vec<u8> {
    let once: Vec<u8> = percent_decode(text).collect();
    let twice: Vec<u8> = percent_decode(&once).collect();
    let replace = |groups: &Captures<'_>| match (groups.get(1), groups.get(2), groups.get(3)) {
        (Some(code), ..) => hex::decode(code.as_bytes()).unwrap_or_default(),
        (_, Some(_), _) => vec![b'\n'],
        (.., Some(_)) => vec![b'"'],
        _ => Vec::new(),
    };
    ESCAPE.replace_all(&twice, replace).into_owned()
}

fn is_parameter_name(name: &str) -> bool {
    let squashed = squash(name);
    if squashed.ends_with("idempotencykey") {
        return false;
    }
    let without_authors = squashed.replace("authori", "auth").replace("author", "");
    let mut words = name.split(|c: char| !c.is_ascii_alphanumeric());
    // `code` is an OAuth grant or an Azure function's key, and `country_code` is neither.
    squashed == "code"
        || squashed.ends_with("key")
        || any(STEMS, |stem| without_authors.contains(stem))
        || words.any(|word| any(WORDS, |secret| word.eq_ignore_ascii_case(secret)))
        || Secrets::default().secret_field(name.as_bytes()).is_some()
}

fn any(list: &str, test: impl FnMut(&str) -> bool) -> bool {
    list.split(' ').any(test)
}

/// `X-Api-Key`, `api_key` and `apiKey` all end in `apikey`.
fn squash(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphabetic).map(|c| c.to_ascii_lowercase()).collect()
}

/// `db_pwd`, `dbPwd` and `DB_PWD2` all end in the word `pwd`.
fn last_word(name: &str) -> &str {
    let name = name.trim_end_matches(|c: char| !c.is_ascii_alphabetic());
    let word = name.rsplit(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or(name);
    let is_hump = |pair: &[u8]| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
    word.as_bytes().windows(2).rposition(is_hump).map_or(word, |hump| &word[hump + 1..])
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
    use serde_json::json;

    use super::*;

    fn find(text: &str) -> Option<String> {
        Secrets::default().find(text.as_bytes())
    }

    #[test]
    fn the_usual_names_of_parameters_are_recognised() {
        let names = "X-Api-Key apiKey key PRIVATE-TOKEN access_token X-Amz-Signature sig code \
                     Ocp-Apim-Subscription-Key X-Auth X-Forwarded-Authorization client_secret \
                     password passphrase appid AWSAccessKeyId";
        for name in names.split(' ') {
            assert!(is_parameter_name(name), "{name}");
        }
        let names = "Idempotency-Key content-type author keyword country_code traceparent design";
        for name in names.split(' ') {
            assert!(!is_parameter_name(name), "{name}");
        }
    }

    #[test]
    fn a_credential_is_recognised_under_an_innocent_name() {
        let secrets = Secrets::default();
        for value in ["https://a:b@crm.test/", "/hook?a=1&key=k", "Bearer k", "eyJhbGc.eyJzdWI.x"] {
            assert!(secrets.is_parameter("callback", value), "{value}");
        }
        assert!(!secrets.is_parameter("callback", "https://crm.test/@ada?page=2"));
    }

    #[test]
    fn a_field_is_found_in_any_format_even_if_malformed() {
        let utf16: String = r#"{"password":"p"}"#.chars().flat_map(|c| [c, '\0']).collect();
        for text in [
            r#"{"password": 1234}"#,
            r#"{"password": {"value": "p"}}"#,
            r#"{"a": 1,, "password": "p"#,
            r#"{"password" "p"}"#,
            r#"{"p\u0061ssword": ["p"]}"#,
            r#"{"inner": "{\"password\":\"p\"}"}"#,
            r#"[{"name": "password", "value": "p"}]"#,
            r#"[["password", "p"]]"#,
            "{'password': 'p'}",
            "name=Ada Lövelace&password=%26p",
            "user%5Bpassword%5D=p",
            "db:\n  password:\n    p",
            r#"<a:password type="text">p</a:password>"#,
            "--b\r\nContent-Disposition: form-data; name=\"password\"\r\n\r\np",
            "--b\r\ncontent-disposition:form-data;NAME=password\r\n\r\np",
            &utf16,
        ] {
            assert_eq!(find(text).as_deref(), Some("the field `password`"), "{text}");
        }
        for text in ["API+Key=k", "a=1&API%20Key=k"] {
            assert_eq!(find(text).as_deref(), Some("the field `API Key`"), "{text}");
        }
    }

    #[test]
    fn data_is_not_taken_for_a_credential() {
        for text in [
            r#"{"max_tokens": 5, "key": "a", "idempotency_key": "k", "compass": 1, "author": "x"}"#,
            r#"{"password": null, "token": "", "has_password": true}"#,
            r#"{"name": "Top Secret", "text": "I forgot my password, said the bearer of news"}"#,
            "password=&name=Ada",
            r#"Content-Disposition: form-data; name="file"; filename="token""#,
        ] {
            assert_eq!(find(text), None, "{text}");
        }
    }

    #[test]
    fn a_secret_is_found_however_it_is_named_wrapped_and_cut() {
        let names = ["pwd", "dbPwd", "passphrase", "PASSWORD2", "x-api-key", "refresh_token"];
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..500 {
            let name = *names.choose(&mut random).unwrap();
            let values = [json!("271828"), json!(271_828), json!([271_828]), json!({"a": 271_828})];
            let mut text = json!({ name: values.choose(&mut random) }).to_string();
            for _ in 0..random.random_range(0..3) {
                text = match random.random_range(0..4) {
                    0 => json!({ "note": text }).to_string(),
                    1 => format!("[1, {text}]"),
                    2 => format!("}} not JSON {text}"),
                    _ => form_urlencoded::byte_serialize(text.as_bytes()).collect(),
                };
            }
            text.truncate(random.random_range(text.find("271828").unwrap() + 6..=text.len()));
            assert!(find(&text).is_some(), "{text}");
        }
    }
}
