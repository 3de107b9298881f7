//! One call's time limits.

use std::{sync::Arc, time::Duration};

use super::{
    FormRequest,
    blueprint::{Blueprint, Side, TimeLimit},
    measure::Family,
};
use crate::{
    TimeoutLayer,
    context::Limits,
    plumbing::clock::Moment,
    timeout::{Restarts, Upload},
};

/// The progress of a body that is in memory cannot be seen, so the default limits allow it this pace.
const SLOW_UPLOAD_BYTES_PER_SECOND: usize = 256 * 1024;

/// 250 bytes a second. Or callers who trickle their uploads could hold a server's slots for ever.
const SERVERS_TIME_FOR_A_BYTE: Duration = Duration::from_millis(4);

/// The total timeout. It needs no timer of its own, since each layer inside stops at the context's
/// deadline.
pub(super) struct Total {
    pub(super) limits: Limits,
    pub(super) upload: Option<Arc<Upload>>,
}

/// The attempt's timeout, and the total.
#[inline(always)]
pub(super) fn time_limits<P: FormRequest<Req>, Req>(
    blueprint: &Blueprint,
    protocol: &P,
    request: &mut Req,
    now: Moment,
) -> (TimeoutLayer<P>, Total) {
    let mut attempt = blueprint.attempt_for(|| protocol.is_idempotent(request));
    let mut total = blueprint.total;
    // A remote caller can only shorten our limits, and a deadline in the request may be a copy of theirs.
    let stated = || protocol.time_left(request).filter(|_| Limits::current().remote.is_never());
    if let Some(own) = protocol.own_timeout(request).or_else(stated)
        && !blueprint.is_server()
    {
        attempt = attempt.map(|attempt| attempt.at_least(own));
        total = total
            .map(|total| total.at_least(own.saturating_mul(blueprint.retry.plan.max_attempts)));
    }

    let mut upload = None;
    let in_memory = P::watch_upload(request, || {
        let if_default =
            |limit: Option<TimeLimit>| Some(limit.filter(|it| it.is_default)?.limit.into());
        let is_http_server = blueprint.side == Side::Server && P::FAMILY == Family::Http;
        let restarts = Restarts {
            attempt: if_default(attempt),
            total: if_default(total),
            repeatable_bytes: total.map_or(usize::MAX, |_| protocol.replay_bytes()),
            pace: is_http_server.then_some((now, SERVERS_TIME_FOR_A_BYTE)),
        };
        upload.insert(Arc::new(Upload::new(restarts))).clone()
    });
    let allowance = Duration::from_secs((in_memory / SLOW_UPLOAD_BYTES_PER_SECOND) as u64);
    let length = |TimeLimit { limit, is_default }| {
        if is_default { limit.saturating_add(allowance) } else { limit }
    };

    let mut timeout =
        TimeoutLayer::with_defaults(protocol.clone(), attempt.map_or(Duration::MAX, length));
    (timeout.idle, timeout.upload) = (blueprint.idle, upload.clone());
    let limits =
        Limits { head: now + total.map(length), whole: now + blueprint.deadline, ..Limits::NONE };
    (timeout, Total { limits, upload })
}
