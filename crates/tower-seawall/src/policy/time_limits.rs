//! One call's time limits.

use std::{sync::Arc, time::Duration};

use super::{resolved::Resolved, settings::TimeLimit};
use crate::{
    attempt::Timeline,
    clock::{Moment, Span},
    context::Deadlines,
    protocol::{Family, Repeat, Restarts, Upload},
    timeout::TimeoutGate,
};

/// The progress of a body that is in memory cannot be seen, so the default limits allow it this pace.
const SLOW_UPLOAD_BYTES_PER_SECOND: usize = 256 * 1024;

/// 250 bytes a second. Or callers who trickle their uploads could hold a server's slots for ever.
const SERVERS_TIME_FOR_A_BYTE: Duration = Duration::from_millis(4);

/// A policy's limits, worked out once for all of its calls.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Limits {
    /// On an attempt that cannot be repeated, and on one that can.
    attempt: [Limit; 2],
    total: Limit,
    deadline: Limit,
}

/// A [`TimeLimit`] or none, in a form that is cheap to add.
#[derive(Clone, Copy, Debug)]
struct Limit {
    span: Span,
    is_default: bool,
}

impl Limits {
    pub(super) fn of(policy: &Resolved) -> Self {
        Self {
            attempt: [false, true].map(|it| policy.attempt_for(it).into()),
            total: policy.total.into(),
            deadline: policy.deadline.map(TimeLimit::exact).into(),
        }
    }
}

impl Default for Limit {
    fn default() -> Self {
        None.into()
    }
}

impl From<Option<TimeLimit>> for Limit {
    fn from(limit: Option<TimeLimit>) -> Self {
        let is_default = limit.is_some_and(|limit| limit.is_default);
        Self { span: limit.map(|limit| limit.limit).into(), is_default }
    }
}

impl Limit {
    /// A default gives way to what the call needs, and a limit that was set stays.
    #[inline]
    fn stretch(&mut self, to: impl FnOnce(Duration) -> Duration) {
        if self.is_default {
            self.span = to(self.span.duration()).into();
        }
    }
}

/// The gate that enforces them, and the first attempt's timeline.
#[inline(always)]
pub(super) fn time_limits<P: Repeat<Req>, Req>(
    resolved: &Resolved,
    protocol: &P,
    request: &mut Req,
    wants_tokens: bool,
) -> (TimeoutGate, Timeline) {
    let (now, stated) = (Moment::now(), protocol.time_left(request));
    let own_timeout = protocol.own_timeout(request);
    let Limits { attempt: [once, repeatable], mut total, deadline } = resolved.limits;
    let mut attempt = if protocol.is_idempotent(request) { repeatable } else { once };
    if wants_tokens && let Some(limit) = resolved.first_token {
        let set = if attempt.is_default { Span::UNLIMITED } else { attempt.span };
        attempt = Limit { span: set.min(limit.into()), is_default: false };
    }
    // A remote caller can only shorten our limits, and a deadline in the request may be a copy of theirs.
    let own_deadline = || stated.filter(|_| Deadlines::current().remote.is_never());
    if let Some(own) = own_timeout.or_else(own_deadline)
        && !resolved.is_server()
    {
        attempt.stretch(|limit| limit.max(own));
        total.stretch(|limit| limit.max(own.saturating_mul(resolved.retry.plan.max_attempts)));
    }

    let mut upload = None;
    let in_memory = protocol.watch_upload(request, |repeatable_bytes| {
        let if_default = |limit: Limit| limit.is_default.then_some(limit.span);
        let is_http_server = resolved.is_server() && P::FAMILY == Family::Http;
        let restarts = Restarts {
            attempt: if_default(attempt),
            total: if_default(total),
            repeatable_bytes: resolved.total.map_or(usize::MAX, |_| repeatable_bytes),
            pace: is_http_server.then_some((now, SERVERS_TIME_FOR_A_BYTE)),
        };
        upload.insert(Arc::new(Upload::new(restarts))).clone()
    });
    if in_memory >= SLOW_UPLOAD_BYTES_PER_SECOND {
        let allowance = Duration::from_secs((in_memory / SLOW_UPLOAD_BYTES_PER_SECOND) as u64);
        attempt.stretch(|limit| limit.saturating_add(allowance));
        total.stretch(|limit| limit.saturating_add(allowance));
    }

    let timeline = Timeline::new(now, now + deadline.span.min(stated.into()), now + total.span);
    let idle = resolved.idle.for_request(own_timeout);
    (TimeoutGate { attempt: attempt.span, idle, upload }, timeline)
}
