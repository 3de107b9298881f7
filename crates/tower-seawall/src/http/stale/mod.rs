//! What the last good answer means for HTTP.

mod copy;
mod message;
#[cfg(feature = "reqwest")]
mod reqwest;
mod rules;
mod stored;

use std::{sync::Arc, time::Duration};

use http::{
    HeaderMap, HeaderName, Method, Uri,
    header::{CONTENT_LOCATION, LOCATION},
};
use tokio::time::Instant;

pub(super) use self::copy::Copied;
pub use self::{
    copy::Draft,
    message::{Address, Addressed, Copyable},
};
use self::{rules::Fields, stored::Stored};
use super::{Http, ResponseHead, fallback::Replaceable, protocol::is_read};
use crate::{
    Error, Standard,
    fallback::{
        Degraded,
        stale::{Caller, Kept, Key, Read, Remember, Scope, Store, Write},
    },
    plumbing::opaque_debug,
};

/// What is noted of an HTTP request.
pub struct Asked {
    address: Address,
    /// This caller's answers for the URL.
    own: Scope,
    access: Access,
}

opaque_debug!(Asked);

enum Access {
    Read(Lookup),
    Write(Write),
    /// A read that has no stored answer of its own, and can only show that others are out of date.
    Other,
}

/// A GET or a HEAD.
struct Lookup {
    key: Key,
    key_bytes: usize,
    read: Read,
    headers: HeaderMap,
    is_get: bool,
    is_public: bool,
}

impl Lookup {
    fn stored(&self, store: &Store) -> Option<(Arc<Stored>, Duration)> {
        let fits =
            |stored: &Stored| stored.varied == Fields::varied(&self.headers, &stored.headers);
        store.recall(&self.key).filter(|(stored, _)| fits(stored))
    }

    fn keep(self, stored: Stored, received: Instant, store: &Store) {
        let bytes = stored.bytes() + self.key_bytes;
        store.keep(self.key, Kept { answer: Arc::new(stored), read: self.read, received, bytes });
    }

    /// Takes in a response that describes the stored one, and has no whole body of its own. Says
    /// whether what is stored may stay.
    fn revalidate(self, response: &HeaderMap, may_renew: bool, store: &Store) -> bool {
        let Some((stored, _)) = self.stored(store) else { return true };
        let is_same = rules::is_same_version(&stored.headers, response);
        if is_same == Some(true) && may_renew {
            let renewed = stored.renewed(&self.headers, response);
            self.keep(renewed, Instant::now(), store);
        }
        is_same != Some(false)
    }
}

impl<Req: Addressed, Res: Replaceable<Answer: Copyable>> Remember<Req, Res, Standard> for Http {
    type Asked = Asked;

    fn ask(
        &self,
        request: &Req,
        caller: Option<Caller>,
        _: &Standard,
        store: &Store,
    ) -> Option<Asked> {
        let (address, scopes) = (request.address(), &store.scopes);
        let (method, own) = (request.method(), scopes.of((&address, &caller)));
        // The answer to a GET with a body depends on that body, which the key does not hold.
        let is_lookup = matches!(*method, Method::GET | Method::HEAD) && !request.has_body();
        let access = match caller {
            _ if !is_read(method.as_str()) => {
                Access::Write(Write::new(scopes, scopes.of(address.resource())))
            }
            Some(caller) if is_lookup => {
                let is_public = caller == Caller::Anyone;
                let is_ignored = |name: &HeaderName| {
                    rules::is_incidental(name)
                        || self.is_deadline_header(name)
                        || store.ignored_headers.iter().any(|ignored| name == ignored.as_str())
                        || (!is_public && rules::names_the_caller(name))
                };
                let fields = Fields::of(request.headers(), |name| !is_ignored(name));
                Access::Read(Lookup {
                    key_bytes: address.bytes() + fields.bytes(),
                    key: Key::new((caller, address.clone(), fields)),
                    read: scopes.begin_read(&[
                        scopes.of(address.resource()),
                        scopes.of(&address),
                        own,
                    ]),
                    headers: request.headers().clone(),
                    is_get: method == Method::GET,
                    is_public,
                })
            }
            _ => Access::Other,
        };
        Some(Asked { address, own, access })
    }

    fn dismiss(asked: Asked) {
        if let Access::Write(write) = asked.access {
            write.dismiss();
        }
    }

    fn remember(
        Asked { address, own, access }: Asked,
        outcome: Result<Res::Answer, Error>,
        store: &Store,
    ) -> Result<Res::Answer, Error> {
        let scopes = &store.scopes;
        let response = outcome.inspect_err(|_| scopes.invalidate(own))?;
        let (status, headers) = (response.status().as_u16(), response.headers());
        if matches!(status, 404 | 410) {
            scopes.invalidate(scopes.of(&address));
        }
        let may_stay = match (access, status) {
            (Access::Write(write), 400..) => {
                write.dismiss();
                status != 401
            }
            // A write also outdates what its response points to (RFC 9111 §4.4).
            (Access::Write(_), _) => {
                for link in [LOCATION, CONTENT_LOCATION].iter().filter_map(|name| headers.get(name))
                {
                    if let Ok(link) = Uri::try_from(link.as_bytes()) {
                        scopes.invalidate(scopes.of((&address.origin, link.path())));
                    }
                }
                true
            }
            (Access::Other, _) => !matches!(status, 401 | 403),
            // A rung gave it, so it is not the primary's, and may not be new.
            (Access::Read(_), ..400) if response.extensions().get::<Degraded>().is_some() => true,
            (Access::Read(lookup), 200 | 206 | 304)
                if rules::may_keep(&lookup.headers, headers, lookup.is_public) =>
            {
                if status == 200 && lookup.is_get {
                    let stored = Stored::new(&lookup.headers, headers, response.origin());
                    return Ok(response.copy_into(Draft::new(lookup, own, stored, store.clone())));
                }
                lookup.revalidate(headers, status != 206, store)
            }
            (Access::Read(_), _) => false,
        };
        if !may_stay {
            scopes.invalidate(own);
        }
        Ok(response)
    }

    fn recall(asked: &Asked, store: &Store) -> Option<(Res::Answer, Duration)> {
        let Access::Read(lookup @ Lookup { is_get: true, .. }) = &asked.access else { return None };
        let (stored, age) = lookup.stored(store)?;
        Some((Copyable::rebuild(stored.response(age)), age))
    }
}
