//! What a policy needs to know of each protocol.

use std::sync::Arc;

use super::{measure::Family, settings::Tuning};
use crate::{
    OnError,
    protocol::{Classify, Protocol, Repeat},
    timeout::Upload,
};

/// A [protocol](crate::protocol) that a [`Policy`](crate::Policy) can use.
pub trait Form: Protocol {
    const FAMILY: Family = Family::Plain;

    /// This protocol with a policy's and a route's additions.
    fn tuned(&self, _tuning: &Tuning, _idempotent: Option<bool>) -> Self {
        self.clone()
    }

    fn replay_bytes(&self) -> usize {
        usize::MAX
    }
}

/// A [`Form`] that takes requests of type `Req`.
#[diagnostic::on_unimplemented(
    message = "the `{Self}` form of a policy does not take requests of type `{Req}`",
    note = "`on_error` needs `Clone` requests, or `client(OnError::new().repeat_with(..))`",
    note = "for HTTP or gRPC, turn on the client's feature (`reqwest`, `axum`, `tonic`), or wrap the body in `tower_seawall::http::RequestBody`"
)]
pub trait FormRequest<Req>: Form + Repeat<Req> {
    fn method_and_path(_request: &Req) -> Option<(&str, &str)> {
        None
    }

    fn named_policy(_request: &Req) -> Option<&str> {
        None
    }

    fn host(_request: &Req) -> Option<(&str, Option<u16>)> {
        None
    }

    fn watch_upload(_request: &mut Req, _upload: impl FnOnce() -> Arc<Upload>) -> usize {
        0
    }
}

/// A [`Form`] that takes responses of type `Res`.
pub trait FormResponse<Res>: Form + Classify<Res> {
    /// The HTTP status or gRPC code in the head.
    fn status(_response: &Res) -> Option<u16> {
        None
    }
}

impl<C: Clone, I: Clone, R: Clone> Form for OnError<C, I, R> {}

impl<Req, C, I, R> FormRequest<Req> for OnError<C, I, R> where Self: Form + Repeat<Req> {}

impl<Res, C, I, R> FormResponse<Res> for OnError<C, I, R> where Self: Form + Classify<Res> {}
