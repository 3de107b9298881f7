//! One call's time limits.

use std::{sync::Arc, time::Duration};

use super::{FormRequest, blueprint::TimeLimit, live::Target};
use crate::{
    TimeoutLayer,
    context::Limits,
    plumbing::clock::Moment,
    timeout::{Restart, Upload},
};

/// The progress of a body that is in memory cannot be seen, so the default limits allow it this pace.
const SLOW_UPLOAD_BYTES_PER_SECOND: usize = 256 * 1024;

/// The total timeout. It needs no timer of its own, since each layer inside stops at the context's
/// deadline.
pub(super) struct Total {
    pub(super) limits: Limits,
    pub(super) restart: Option<Box<Restart>>,
}

/// The attempt's timeout, and the total.
#[inline(always)]
pub(super) fn time_limits<P: FormRequest<Req>, Req>(
    target: &Target<P>,
    request: &mut Req,
    now: Moment,
) -> (TimeoutLayer<P>, Total) {
    let Target { protocol, blueprint, .. } = target;
    let goes_once = || blueprint.retry.plan.max_attempts == 1 || !protocol.is_idempotent(request);
    let total = blueprint.total;
    let attempt =
        blueprint.attempt.filter(|attempt| !(attempt.is_default && total.is_some() && goes_once()));

    let has_default = [attempt, total].iter().flatten().any(|limit| limit.is_default);
    let upload = if has_default { P::watch_upload(request) } else { Upload::InMemory(0) };
    let length = |TimeLimit { limit, is_default }| match upload {
        Upload::InMemory(bytes @ SLOW_UPLOAD_BYTES_PER_SECOND..) if is_default => {
            limit.saturating_add(Duration::from_secs((bytes / SLOW_UPLOAD_BYTES_PER_SECOND) as u64))
        }
        _ => limit,
    };
    let restart = |limit: Option<TimeLimit>, lifted_past| match (&upload, limit?) {
        (Upload::Streaming(progress), TimeLimit { limit, is_default: true }) => {
            Some(Restart { progress: progress.clone(), limit: limit.into(), lifted_past })
        }
        _ => None,
    };

    let mut timeout =
        TimeoutLayer::with_defaults(protocol.clone(), attempt.map_or(Duration::MAX, length));
    timeout.idle = blueprint.idle;
    timeout.restart =
        restart(attempt, total.map_or(usize::MAX, |_| protocol.replay_bytes())).map(Arc::new);
    let limits =
        Limits { head: now + total.map(length), whole: now + blueprint.deadline, ..Limits::NONE };
    (timeout, Total { limits, restart: restart(total, usize::MAX).map(Box::new) })
}
