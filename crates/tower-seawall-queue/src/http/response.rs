//! Reading a response for a worker.

use std::{pin::pin, time::Duration};

use bytes::{Buf, BufMut, Bytes};
use http::Response;
use http_body::Body;
use http_body_util::BodyExt;
use tower_seawall::BoxError;

use crate::{ResponseSummary, codec::Unread, redact::MAX_QUOTED};

/// Where servers put their own id for a request, from the most to the least specific.
const REQUEST_ID_HEADERS: [&str; 8] = [
    "x-request-id",
    "request-id",
    "x-amzn-requestid",
    "x-amz-request-id",
    "x-ms-request-id",
    "x-github-request-id",
    "x-correlation-id",
    "cf-ray",
];

pub(super) async fn read(
    response: Response<impl Body<Error: Into<BoxError>>>,
    limit: usize,
    time: Duration,
) -> (Response<Bytes>, Result<(), Unread>) {
    let (head, body) = response.into_parts();
    let (mut body, mut bytes) = (pin!(body), Vec::new());
    let read = async {
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| Unread::Broken(error.into()))?;
            let Ok(data) = frame.into_data() else { continue };
            let (room, length) = (limit - bytes.len(), data.remaining());
            bytes.put(data.take(room));
            if length > room {
                return Err(Unread::TooLarge);
            }
        }
        Ok(())
    };
    let end = tokio::time::timeout(time, read).await;
    let end = end.unwrap_or_else(|late| Err(Unread::Broken(late.into())));
    (Response::from_parts(head, bytes.into()), end)
}

pub(super) fn summarize(response: &Response<Bytes>) -> ResponseSummary {
    let text = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_QUOTED)]).into();
    let request_id = REQUEST_ID_HEADERS.iter().find_map(|name| response.headers().get(*name));
    ResponseSummary {
        status: response.status().as_u16(),
        request_id: request_id.map(|id| text(id.as_bytes())),
        body: text(response.body()),
    }
}
