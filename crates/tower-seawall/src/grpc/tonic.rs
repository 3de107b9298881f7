//! Our error as a tonic `Status`, and the other way round.

use std::sync::Arc;

use tonic::Status;

use super::Code;
use crate::{Error, ErrorKind, Verdict};

impl From<Code> for tonic::Code {
    fn from(code: Code) -> Self {
        Self::from_i32(code.0.into())
    }
}

/// Puts a `Status` among the error's sources, which is where tonic looks for the code to report.
pub(super) fn with_status(error: Error) -> Error {
    let code = Code::of(error.kind()).into();
    let message = match (error.kind(), error.downcast_ref::<Status>()) {
        (ErrorKind::Inner, Some(_)) => return error,
        (_, Some(status)) if status.code() == code => return error,
        // tonic maps a stream's reset by its reason, but calls a broken connection UNKNOWN.
        (ErrorKind::Inner, None) if !is_broken_connection(&error) => return error,
        // A handler may pass this status on, so it leaves out the inner error's text.
        (ErrorKind::Inner, None) => "the connection to the service failed".to_owned(),
        _ => error.to_string(),
    };
    error.map_source(|source| {
        let mut status = Status::new(code, message);
        if let Some(source) = source {
            status.set_source(Arc::from(source));
        }
        Box::new(status)
    })
}

fn is_broken_connection(error: &Error) -> bool {
    let is_transport = error.downcast_ref::<hyper::Error>().is_some_and(|error| !error.is_user())
        || error.downcast_ref::<tonic::ConnectError>().is_some();
    is_transport && error.downcast_ref::<h2::Error>().is_none_or(|error| !error.is_reset())
}

/// Judges an inner error that is a `Status`, or a reset that stands for one.
pub(super) fn judge(error: &Error, retry_server_errors: bool) -> Option<Verdict> {
    if error.kind() != ErrorKind::Inner {
        return None;
    }
    match error.downcast_ref::<h2::Error>().and_then(h2::Error::reason) {
        Some(h2::Reason::CANCEL) => Some(Verdict::CANCELLED),
        Some(_) => None,
        None => Some(
            Code(error.downcast_ref::<Status>()?.code() as u16).verdict(false, retry_server_errors),
        ),
    }
}
