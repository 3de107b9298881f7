//! The losses that no policy is blamed for.

use std::time::Duration;

use super::Request;
use crate::{Case, scenario::Pace};

/// How many attempts a read is taken to have. A write has one.
const ATTEMPTS: i32 = 3;

/// The chance that a call is lost even so, if the dependency stays as it is `now`.
pub(super) fn chance_of_unavoidable_loss(case: &Case, request: Request, now: Duration) -> f64 {
    let striking = case.faults.iter().filter(|fault| {
        fault.effect.prevents_success()
            && fault.span.contains(&now)
            && fault.replicas.is_none()
            && request.is_open_to(fault)
    });
    let attempt_fails = 1.0 - striking.map(|fault| 1.0 - fault.share).product::<f64>();
    let excess = match (case.clients.pace, case.capacity_at(now)) {
        (Pace::Open { rate, .. }, Some(capacity)) => {
            1.0 - capacity / (rate * f64::from(case.clients.count))
        }
        _ => 0.0,
    };
    attempt_fails.powi(if request.is_write { 1 } else { ATTEMPTS }).max(excess)
}
