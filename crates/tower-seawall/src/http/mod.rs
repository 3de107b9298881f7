//! What HTTP means to the layers.
//!
//! ```
//! use tower_seawall::{CircuitBreakerLayer, Http, RetryLayer};
//!
//! // The defaults.
//! let retry = RetryLayer::http();
//!
//! // Or one protocol, with your own settings, for every layer of the stack.
//! let http = Http::new().honours_idempotency_key().retry_server_errors();
//! let retry = RetryLayer::builder(http.clone()).build()?;
//! let breaker = CircuitBreakerLayer::builder(http, "payments").build()?;
//! # Ok::<_, tower_seawall::InvalidSetting>(())
//! ```
//!
//! The `http` forms take `reqwest::Client`, hyper-util's client, and any other service of
//! `http::Request`. Turn on the `reqwest` or `hyper` feature, so that they understand that client's
//! errors.
//!
//! | Outcome | Breaker | Retry |
//! |---|---|---|
//! | 1xx to 3xx, and ordinary 4xx | success | no |
//! | 502 to 504, a proxy's 521 to 525, 598 and 599, 529; a reset; a timeout | failure | if idempotent |
//! | 500 and other 5xx | failure | [opt-in](Http::retry_server_errors) |
//! | 501, 505 | neutral | no |
//! | 408, 425, 429; 403 or 413 with a hint | neutral | if idempotent |
//! | Never sent: a connect error, a refused stream | failure | any method, from a [known client](crate::KnownClientLayer) |
//! | Turned away by a graceful GOAWAY | neutral | the same, at no cost |
//! | A bad URL, certificate or request body | neutral | no |
//!
//! `retry-after-ms` and `Retry-After` set a floor for the wait. Without them, so does the reset time of a
//! rate limit that is used up, such as `x-ratelimit-reset`. `x-should-retry: false` stops
//! retries, and `true` lets an idempotent request retry any failed status.
//!
//! A response whose head is a failure gives its verdict and frees its slot at once. Any other holds
//! both until its body ends or is dropped.

mod body;
mod classify;
mod copy;
mod fallback;
mod layers;
mod llm;
mod message;
#[cfg(feature = "reqwest-middleware")]
mod middleware;
mod options;
#[cfg(feature = "balance")]
pub(crate) mod origin;
mod protocol;
mod provider;
mod quotas;
mod read;
mod recording;
mod replay;
#[cfg(feature = "reqwest")]
mod reqwest;
mod retry_after;
mod sdk;
#[cfg(feature = "stale")]
mod stale;
mod transport;
mod upload;

#[cfg(feature = "reqwest-middleware")]
pub use self::middleware::{Forward, Outgoing, ReqwestMiddleware};
pub(crate) use self::retry_after::digits;
#[cfg(feature = "stale")]
pub use self::stale::{Address, Addressed, Asked, Copyable, Draft};
pub use self::{
    body::ResponseBody,
    copy::RequestCopy,
    fallback::{FallbackBody, Replaceable},
    message::{
        HttpRequest, HttpResponse, Idempotent, OverHttp, RepeatableRequest, RequestHead,
        ResponseHead, UsePolicy,
    },
    protocol::Http,
    read::{BodyReader, ReadFuture, ReadResponse, Readable},
    recording::Recording,
    replay::{RepeatableBody, RequestBody},
    sdk::{RestoreBody, SdkBody, SdkLayer, SdkService},
};
#[cfg(feature = "grpc")]
pub(crate) use self::{
    classify::judge_head,
    options::{Defaults, Options, Values},
    protocol::is_from_the_client,
    transport::{explain, judge_transport},
};
pub(crate) use self::{
    classify::{GaveUp, SHOULD_RETRY},
    layers::{inspect_head, protocol_forms},
    message::destination_of,
    read::{BodyStart, Judged},
};
