//! What the last good answer means for HTTP.

mod copy;
mod message;
#[cfg(feature = "reqwest")]
mod reqwest;
mod rules;
mod stored;

use std::time::Duration;

use http::{
    HeaderMap, Method,
    header::{AUTHORIZATION, HOST},
};

pub(super) use self::copy::Copies;
use self::{
    copy::Draft,
    message::{Addressed, Copyable},
    rules::{Ruling, values},
    stored::Stored,
};
use super::{Http, ResponseHead, fallback::Replaceable};
use crate::{
    Error, Standard,
    fallback::stale::{Caller, Key, Remember, Store},
    plumbing::opaque_debug,
};

/// What is noted of a request.
pub struct Asked {
    key: Key,
    /// The key's size, as far as it is known.
    key_bytes: usize,
    is_public: bool,
    /// A GET's headers, any of which the response may vary by. `None` for a write.
    headers: Option<HeaderMap>,
}

opaque_debug!(Asked);

impl<Req: Addressed, Res: Replaceable<Answer: Copyable>> Remember<Req, Res, Standard> for Http {
    type Asked = Asked;

    fn ask(&self, request: &Req, caller: Caller, _: &Standard) -> Option<Asked> {
        // The answer to a GET with a body depends on that body, which the key does not hold.
        let is_read = request.method() == Method::GET && !request.has_body();
        if !is_read && (request.method().is_safe() || request.method() == "QUERY") {
            return None;
        }
        let (url, headers, is_public) =
            (request.url(), request.headers(), caller == Caller::Anyone);
        // On a server the URL is only a path, and `Host` holds the rest.
        let host = values(headers, &HOST);
        let credentials = if is_public { values(headers, &AUTHORIZATION) } else { Vec::new() };
        Some(Asked {
            key_bytes: url.len() + host.iter().chain(&credentials).map(Vec::len).sum::<usize>(),
            key: Key::new((caller, url, host, credentials)),
            is_public,
            headers: is_read.then(|| headers.clone()),
        })
    }

    fn remember(
        asked: Asked,
        outcome: Result<Res::Answer, Error>,
        store: &Store,
    ) -> Result<Res::Answer, Error> {
        let response = outcome.inspect_err(|_| store.forget(&asked.key))?;
        match rules::judge(&asked, &response) {
            Ruling::Keep(variant) => {
                let stored = Stored::new(variant, response.headers(), response.origin());
                return Ok(response.copy_into(Draft::new(asked, stored, store.clone())));
            }
            Ruling::Forget => store.forget(&asked.key),
            Ruling::Ignore => {}
        }
        Ok(response)
    }

    fn recall(asked: &Asked, store: &Store) -> Option<(Res::Answer, Duration)> {
        let headers = asked.headers.as_ref()?;
        let (stored, age) =
            store.recall(&asked.key, |stored: &Stored| stored.variant.fits(headers))?;
        Some((Copyable::rebuild(stored.response(age)), age))
    }
}
