//! Calls and errors as numbers, so that the guard keeps none of their contents.

use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};

use crate::{Error, Standard};

/// Makes fingerprints under a random key, so that nobody can build a collision or look one up.
#[derive(Debug, Default)]
pub struct Fingerprints(RandomState);

impl Fingerprints {
    fn of(&self, value: impl Hash) -> u64 {
        let mut hasher = JsonAware(self.0.build_hasher());
        value.hash(&mut hasher);
        hasher.finish()
    }

    /// Takes in every cause, since a client's own text is often the same for all its failures.
    pub(super) fn of_error(&self, error: &Error) -> u64 {
        let causes: Vec<_> = error.causes().map(ToString::to_string).collect();
        self.of((error.kind(), causes))
    }
}

/// Hashes text that holds JSON by its meaning, wherever in a value that text is.
struct JsonAware(DefaultHasher);

impl Hasher for JsonAware {
    fn write(&mut self, bytes: &[u8]) {
        if let Some(json) = parse_json(bytes) {
            return json.hash(&mut self.0);
        }
        self.0.write(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.finish()
    }
}

/// JSON that has keys, and its long runs of digits, which parsing may round to the same float.
fn parse_json(text: &[u8]) -> Option<(serde_json::Value, Vec<&[u8]>)> {
    if !matches!(text.trim_ascii_start(), [b'{' | b'[', ..]) || !text.contains(&b':') {
        return None;
    }
    let value = serde_json::from_slice(text).ok()?;
    let mut long_numbers: Vec<_> = text
        .split(|byte| !byte.is_ascii_digit() && *byte != b'.')
        .filter(|digits| digits.len() > f64::DIGITS as usize)
        .collect();
    long_numbers.sort_unstable();
    Some((value, long_numbers))
}

/// A way to tell calls apart.
#[diagnostic::on_unimplemented(
    message = "`LoopGuardLayer` cannot compare requests of type `{Req}`",
    note = "make them `Hash`, or use `LoopGuardLayer::builder().by(..)`"
)]
pub trait Identify<Req> {
    /// The fingerprint of this call.
    fn call(&self, request: &Req, fingerprints: &Fingerprints) -> u64;
}

#[diagnostic::do_not_recommend]
impl<Req: Hash> Identify<Req> for Standard {
    fn call(&self, request: &Req, fingerprints: &Fingerprints) -> u64 {
        fingerprints.of(request)
    }
}

#[diagnostic::do_not_recommend]
impl<Req, K: Hash, F: Fn(&Req) -> K> Identify<Req> for F {
    fn call(&self, request: &Req, fingerprints: &Fingerprints) -> u64 {
        fingerprints.of(self(request))
    }
}

/// A way to find an error inside a response, or its absence.
pub trait FindError<Res> {
    /// The fingerprint of the error, or `None` for a success.
    fn error(&self, response: &Res, fingerprints: &Fingerprints) -> Option<u64>;
}

impl<Res> FindError<Res> for Standard {
    fn error(&self, _: &Res, _: &Fingerprints) -> Option<u64> {
        None
    }
}

impl<Res, K: Hash, F: Fn(&Res) -> Option<K>> FindError<Res> for F {
    fn error(&self, response: &Res, fingerprints: &Fingerprints) -> Option<u64> {
        self(response).map(|error| fingerprints.of(error))
    }
}
