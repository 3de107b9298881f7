//! Which parts of a request are credentials.
//!
//! It errs towards yes: a wrong yes is an error that names the remedy, and a wrong no is a leak.

use http::{HeaderName, HeaderValue};
use serde_json::Value;

/// In a header or a query, a name that contains one of these.
const STEMS: &[&str] = &[
    "auth",
    "bearer",
    "cookie",
    "credential",
    "hmac",
    "jwt",
    "passw",
    "secret",
    "session",
    "signature",
    "token",
    "assertion",
    "apikey",
    "accesskey",
];
/// In a header or a query, a name that has one of these as a word.
const WORDS: &[&str] = &["appid", "key", "keys", "otp", "pass", "pw", "pwd", "sas", "sid", "sig"];
/// In a body, a name that ends in one of these. The stems would catch data such as `max_tokens`.
const FIELD_ENDINGS: &[&str] = &[
    "accesskey",
    "apikey",
    "assertion",
    "authorization",
    "passwd",
    "password",
    "privatekey",
    "secret",
    "secretkey",
    "token",
];

/// How much of the end of a field's name an error quotes.
const LONGEST_NAME: usize = 64;

/// The built-in rules, and the names that the user has ruled on.
#[derive(Clone, Debug, Default)]
pub(super) struct Secrets {
    rulings: Vec<(String, bool)>,
}

impl Secrets {
    pub(super) fn rule(&mut self, name: String, is_secret: bool) {
        self.rulings.push((name, is_secret));
    }

    pub(super) fn is_header(&self, name: &HeaderName, value: &HeaderValue) -> bool {
        let is_standard =
            matches!(name.as_str(), "authorization" | "proxy-authorization" | "cookie");
        is_standard
            || value.is_sensitive()
            || self.is_parameter(name.as_str(), &String::from_utf8_lossy(value.as_bytes()))
    }

    pub(super) fn is_parameter(&self, name: &str, value: &str) -> bool {
        self.ruling(name).unwrap_or_else(|| is_secret_name(name) || self.is_secret_value(value))
    }

    /// The name of a credential among the fields of a JSON, form or multipart body,
    /// whatever type it claims.
    pub(super) fn field_in(&self, body: &[u8]) -> Option<String> {
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        // Bulk APIs take one JSON value on each line.
        let values = serde_json::Deserializer::from_slice(body).into_iter();
        let mut values = values.map_while(Result::ok).peekable();
        if values.peek().is_some() {
            return values.find_map(|json| self.field_in_json(&json).map(str::to_owned));
        }
        let form = form_urlencoded::parse(body);
        let parts = part_names(body).map(|name| (String::from_utf8_lossy(name), "unread".into()));
        let (name, _) = form.chain(parts).find(|(name, value)| self.is_field(name, value))?;
        // Any text parses as a form, so this may be a long piece of the body.
        let excess = name.chars().count().saturating_sub(LONGEST_NAME);
        Some(name.chars().skip(excess).collect::<String>().trim().to_owned())
    }

    fn field_in_json<'a>(&self, json: &'a Value) -> Option<&'a str> {
        match json {
            Value::Array(items) => items.iter().find_map(|item| self.field_in_json(item)),
            Value::Object(fields) => fields.iter().find_map(|(name, value)| match value {
                _ if self.ruling(name) == Some(true) => Some(name.as_str()),
                Value::String(text) => self.is_field(name, text).then_some(name.as_str()),
                Value::Array(items)
                    if items
                        .iter()
                        .filter_map(Value::as_str)
                        .any(|text| self.is_field(name, text)) =>
                {
                    Some(name.as_str())
                }
                nested => self.field_in_json(nested),
            }),
            _ => None,
        }
    }

    fn is_field(&self, name: &str, value: &str) -> bool {
        let looks_secret = || {
            let squashed = squash(name);
            FIELD_ENDINGS.iter().any(|ending| squashed.ends_with(ending))
        };
        !value.is_empty() && self.ruling(name).unwrap_or_else(looks_secret)
    }

    fn ruling(&self, name: &str) -> Option<bool> {
        let ruling = self.rulings.iter().rfind(|(ruled, _)| ruled.eq_ignore_ascii_case(name));
        ruling.map(|&(_, is_secret)| is_secret)
    }

    /// A credential under an innocent name, as in a `Referer` or a callback's URL.
    fn is_secret_value(&self, value: &str) -> bool {
        let has_userinfo = value.split_once("://").is_some_and(|(_, rest)| {
            rest.split(['/', '?']).next().is_some_and(|authority| authority.contains('@'))
        });
        let has_key = value.split_once('?').is_some_and(|(_, query)| {
            form_urlencoded::parse(query.as_bytes()).any(|(name, value)| {
                !value.is_empty() && self.ruling(&name).unwrap_or_else(|| is_secret_name(&name))
            })
        });
        let is_bearer = value.get(..7).is_some_and(|start| start.eq_ignore_ascii_case("bearer "));
        has_userinfo || has_key || is_bearer
    }
}

/// The field names in the `Content-Disposition` lines of a multipart body.
fn part_names(body: &[u8]) -> impl Iterator<Item = &[u8]> {
    fn after<'a>(start: &str, text: &'a [u8]) -> Option<&'a [u8]> {
        let (head, rest) = text.trim_ascii().split_at_checked(start.len())?;
        head.eq_ignore_ascii_case(start.as_bytes()).then_some(rest)
    }
    let lines = body.split(|byte| *byte == b'\n');
    let dispositions = lines.filter_map(|line| after("content-disposition:", line));
    let parameters = dispositions.flat_map(|value| value.split(|byte| *byte == b';'));
    let names = parameters.filter_map(|parameter| after("name=", parameter));
    names.filter_map(|name| name.split(|byte| *byte == b'"').find(|part| !part.is_empty()))
}

fn is_secret_name(name: &str) -> bool {
    let squashed = squash(name);
    if squashed.ends_with("idempotencykey") {
        return false;
    }
    let without_authors = squashed.replace("authori", "auth").replace("author", "");
    let mut words = name.split(|c: char| !c.is_ascii_alphanumeric());
    // `code` is an OAuth grant or an Azure function's key, and `country_code` is neither.
    squashed == "code"
        || squashed.ends_with("key")
        || STEMS.iter().any(|stem| without_authors.contains(stem))
        || words.any(|word| WORDS.iter().any(|secret| word.eq_ignore_ascii_case(secret)))
}

/// `X-Api-Key`, `api_key` and `apiKey` all end in `apikey`.
fn squash(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_names_of_credentials_are_recognised() {
        let names = "X-Api-Key apiKey key PRIVATE-TOKEN access_token X-Amz-Signature sig code \
                     Ocp-Apim-Subscription-Key X-Auth X-Forwarded-Authorization client_secret \
                     password appid AWSAccessKeyId";
        for name in names.split(' ') {
            assert!(is_secret_name(name), "{name}");
        }
    }

    #[test]
    fn ordinary_names_are_not() {
        let names = "Idempotency-Key content-type author keyword country_code traceparent design";
        for name in names.split(' ') {
            assert!(!is_secret_name(name), "{name}");
        }
    }

    #[test]
    fn a_credential_is_recognised_under_an_innocent_name() {
        let secrets = Secrets::default();
        for value in ["https://a:b@crm.test/", "/hook?a=1&api_key=k", "Bearer k"] {
            assert!(secrets.is_parameter("callback", value), "{value}");
        }
        assert!(!secrets.is_parameter("callback", "https://crm.test/@ada?page=2"));
    }

    #[test]
    fn a_body_is_searched_for_credentials_and_not_for_data() {
        let field_in = |body: &str| Secrets::default().field_in(body.as_bytes());
        assert_eq!(field_in(r#"[{"user": {"apiKey": "k"}}]"#).unwrap(), "apiKey");
        assert_eq!(field_in("\u{feff}{\"password\": \"p\"}").unwrap(), "password");
        assert_eq!(field_in("{\"id\": 1}\n{\"password\": \"p\"}\n").unwrap(), "password");
        assert_eq!(field_in("1=x&password=p").unwrap(), "password");
        assert_eq!(field_in("grant=x&client_secret=s").unwrap(), "client_secret");
        assert_eq!(field_in(r#"{"max_tokens": 5, "key": "a", "text": "password=x"}"#), None);
    }

    #[test]
    fn a_credential_is_found_in_a_form_as_typed_in_a_multipart_body_and_in_a_list() {
        let field_in = |body: &str| Secrets::default().field_in(body.as_bytes());
        let part = |disposition| format!("--b\r\n{disposition}\r\n\r\np\r\n--b--\r\n");
        for body in [
            "password=p\n",
            " password=p",
            "name=Ada Lövelace&password=p",
            r#"{"password": ["p"]}"#,
            &part(r#"Content-Disposition: form-data; name="password""#),
            &part("content-disposition:form-data;NAME=password"),
        ] {
            assert_eq!(field_in(body).as_deref(), Some("password"), "{body}");
        }
        let upload = part(r#"Content-Disposition: form-data; name="file"; filename="token""#);
        assert_eq!(field_in(&upload), None);
        for body in
            ["API+Key=k", "a=1&API%20Key=k", &part(r#"Content-Disposition: a; name="API Key""#)]
        {
            assert_eq!(field_in(body).as_deref(), Some("API Key"), "{body}");
        }
        assert_eq!(field_in(&format!("{}token=t", "é".repeat(999))).unwrap().chars().count(), 64);
    }
}
