//! What a client's error means.

use std::{error::Error as StdError, io};

use crate::{
    Error, ErrorKind, Verdict,
    context::{Deadlines, Origin},
};

type Cause<'a> = &'a (dyn StdError + 'static);

/// Judges an error of a client that we know, wherever it is in the chain.
#[cfg(feature = "hyper")]
pub(crate) fn judge_transport(error: &Error, redirects_off: bool) -> Option<Verdict> {
    let any = |test: fn(Cause<'_>) -> bool| error.causes().any(test);
    if any(is_callers_mistake) || (any(is_connect) && any(is_bad_destination)) {
        Some(Verdict::NEUTRAL)
    } else if any(is_connect) || any(is_refused) {
        let may_be_a_later_request = error.returned_by() != crate::error::ReturnedBy::Client
            || (!redirects_off && any(follows_redirects));
        Some(if may_be_a_later_request { Verdict::TRANSIENT } else { Verdict::UNSENT })
    } else {
        None
    }
}

#[cfg(not(feature = "hyper"))]
pub(crate) fn judge_transport(_: &Error, _redirects_off: bool) -> Option<Verdict> {
    None
}

#[cfg(feature = "hyper")]
fn follows_redirects(_cause: Cause<'_>) -> bool {
    #[cfg(feature = "reqwest")]
    if as_reqwest(_cause).is_some() {
        return true;
    }
    false
}

/// Gives a client's own timeout the kind of ours, and keeps a URL's query out of the message.
pub(crate) fn explain(error: Error) -> Error {
    if error.kind() != ErrorKind::Inner {
        return error;
    }
    #[cfg(feature = "reqwest")]
    let error = without_query(error);
    #[cfg(feature = "reqwest-middleware")]
    if let Some(ours) = error.downcast_ref().and_then(super::middleware::ours_within) {
        let meaning = ours.without_source().nested();
        return error.with_meaning_of(&meaning);
    }
    if !error.causes().any(is_timeout) {
        return error;
    }
    // tonic enforces the `grpc-timeout` that we wrote, so this may be a remote caller's deadline.
    error.with_meaning_of(&Error::timeout(Deadlines::current().ran_out().unwrap_or(Origin::Local)))
}

/// reqwest's errors show their URL, errors get logged, and a query may hold a key.
#[cfg(feature = "reqwest")]
fn without_query(mut error: Error) -> Error {
    if let Some(url) = error.source_mut().and_then(reqwest::Error::url_mut) {
        url.set_query(None);
    }
    error
}

/// Whether `cause` is a `T` that passes `test`.
fn is<T: StdError + 'static>(cause: Cause<'_>, test: impl FnOnce(&T) -> bool) -> bool {
    cause.downcast_ref().is_some_and(test)
}

fn is_timeout(cause: Cause<'_>) -> bool {
    #[cfg(feature = "tonic")]
    if cause.is::<tonic::TimeoutExpired>() {
        return true;
    }
    #[cfg(feature = "reqwest")]
    if as_reqwest(cause).is_some_and(reqwest::Error::is_timeout) {
        return true;
    }
    is(cause, |error: &io::Error| error.kind() == io::ErrorKind::TimedOut)
}

/// No connection was made.
#[cfg(feature = "hyper")]
fn is_connect(cause: Cause<'_>) -> bool {
    #[cfg(feature = "tonic")]
    if cause.is::<tonic::ConnectError>() {
        return true;
    }
    is(cause, hyper_util::client::legacy::Error::is_connect)
}

/// Why a connection can never be made. rustls reports a bad certificate as `InvalidData`; the
/// connectors report a bad URL only in words.
#[cfg(feature = "hyper")]
fn is_bad_destination(cause: Cause<'_>) -> bool {
    let is_bad_url = || {
        let message = cause.to_string();
        ["invalid URL", "unsupported scheme", "missing scheme"]
            .iter()
            .any(|words| message.starts_with(words))
    };
    is(cause, |error: &io::Error| error.kind() == io::ErrorKind::InvalidData) || is_bad_url()
}

/// The server said that the request was not processed (RFC 9113 §8.7). h2 gives a graceful GOAWAY
/// only to the streams above its last id.
///
/// hyper's `is_canceled` is no such proof: it also covers a stream that may just have opened.
#[cfg(feature = "hyper")]
fn is_refused(cause: Cause<'_>) -> bool {
    is(cause, |error: &h2::Error| {
        let unprocessed =
            if error.is_go_away() { h2::Reason::NO_ERROR } else { h2::Reason::REFUSED_STREAM };
        error.is_remote() && error.reason() == Some(unprocessed)
    })
}

/// A request that could not be built or routed, or whose own body failed.
#[cfg(feature = "hyper")]
fn is_callers_mistake(cause: Cause<'_>) -> bool {
    #[cfg(feature = "reqwest")]
    if as_reqwest(cause).is_some_and(|error| error.is_builder() || error.is_redirect()) {
        return true;
    }
    is(cause, |error: &hyper::Error| error.is_user() && !error.is_body_write_aborted())
        || is(cause, |error: &h2::Error| error.is_reset() && !error.is_remote() && !error.is_library())
        // Those of hyper-util's errors that have no source are about the URI, method or version.
        || is(cause, |error: &hyper_util::client::legacy::Error| error.source().is_none())
}

#[cfg(feature = "reqwest")]
fn as_reqwest(cause: Cause<'_>) -> Option<&reqwest::Error> {
    // That wrapper is transparent: its `source` skips reqwest's error.
    #[cfg(feature = "reqwest-middleware")]
    if let Some(reqwest_middleware::Error::Reqwest(error)) = cause.downcast_ref() {
        return Some(error);
    }
    cause.downcast_ref()
}
