//! The verdict on a response's head.

use std::time::SystemTime;

use http::HeaderName;

use super::{ResponseHead, retry_after};
use crate::{Health, Hint, Resend, Verdict};

/// The header by which a server asks for a retry or forbids one. The OpenAI and Anthropic clients
/// obey it too.
pub(crate) static SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");

/// The response extension that says that a layer in this process gave up.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GaveUp;

/// Judges a response by its status, or takes the `custom` verdict, and adds what its headers say.
#[inline]
pub(crate) fn judge_head(
    response: &impl ResponseHead,
    custom: Option<Verdict>,
    retry_server_errors: bool,
) -> Verdict {
    match custom {
        None if response.status().as_u16() < 400 => Verdict::SUCCESS,
        Some(Verdict::SUCCESS) => Verdict::SUCCESS,
        _ => judge_failure(response, custom, retry_server_errors),
    }
}

#[cold]
fn judge_failure(
    response: &dyn ResponseHead,
    custom: Option<Verdict>,
    retry_server_errors: bool,
) -> Verdict {
    let headers = response.headers();
    let (status, now) = (response.status().as_u16(), SystemTime::now());
    let reset =
        || matches!(status, 403 | 429).then(|| retry_after::reset(headers, status == 429, now))?;
    let hint = retry_after::hint(headers, now).or_else(reset);
    let should_retry = headers.get(&SHOULD_RETRY).map(|value| value.as_bytes());

    let mut verdict = custom.unwrap_or_else(|| {
        let mut verdict = match status {
            408 | 425 | 429 => Verdict::THROTTLED,
            403 | 413 if hint.is_some() => Verdict::THROTTLED,
            ..=499 => Verdict::SUCCESS,
            501 | 505 => Verdict::NEUTRAL,
            // From 521 on, a proxy could not reach the origin, or waited for it in vain.
            502..=504 | 521..=525 | 529 | 598 | 599 => Verdict::TRANSIENT,
            _ if retry_server_errors => Verdict::TRANSIENT,
            _ => Verdict::FAILURE,
        };
        if should_retry == Some(b"true") {
            verdict.resend = Resend::IfIdempotent;
        }
        verdict
    });
    if verdict.health != Health::Success || verdict.resend != Resend::Never {
        verdict.hint = verdict.hint.or(hint.map(Hint::AtLeast));
        verdict.gave_up |=
            should_retry == Some(b"false") || response.extensions().get::<GaveUp>().is_some();
    }
    verdict
}
