//! One attempt at a stored request, and the fate that follows from it.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tower::{Service, ServiceExt};
use tower_seawall::{BoxError, context};

use super::Plan;
use crate::{
    codec::{Encode, Judge, Unsendable},
    outcome::{MAX_WAIT, Outcome},
    redact::{describe, redact},
    store::{Claim, Fate, Settlement},
};

/// The shortest pause, for a rejection that names no time, such as a full bulkhead's.
const MIN_PAUSE: Duration = Duration::from_millis(50);

pub(super) async fn settle<S, C, Req>(
    Claim { id, attempts, record }: Claim,
    service: S,
    codec: Arc<C>,
    plan: Arc<Plan>,
) -> Settlement
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
    C: Encode<Req> + Judge<S::Response>,
{
    // An expired lease counts as an attempt, or a request that crashes its worker would never stop.
    if attempts > plan.max_attempts {
        let error = format!("its worker stopped during attempt {attempts}, past max_attempts");
        return Settlement { id, attempts, fate: Fate::Dead { error } };
    }
    let attempt = async {
        let sent = tokio::time::timeout(plan.timeout, send(&record, service, &*codec)).await;
        let fate = sent.unwrap_or_else(|_| {
            let error = format!("no answer within worker.timeout, which is {:?}", plan.timeout);
            Fate::Retry { wait: Duration::ZERO, error }
        });
        plan.apply(fate, attempts + 1)
    };
    let fate = AssertUnwindSafe(context::detached(attempt)).catch_unwind().await;
    let fate = fate.unwrap_or_else(|_| Fate::Dead { error: "the attempt panicked".to_owned() });
    let was_sent = !matches!(fate, Fate::Rejected { .. });
    Settlement { id, attempts: attempts + u32::from(was_sent), fate }
}

/// The fate by this attempt alone. A retry's wait is only what the dependency asked for.
async fn send<S, C, Req>(record: &[u8], service: S, codec: &C) -> Fate
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
    C: Encode<Req> + Judge<S::Response>,
{
    let request = match codec.decode(record).await {
        Ok(request) => request,
        Err(Unsendable::ForGood(error)) => return Fate::Dead { error: describe(&error) },
        Err(Unsendable::ForNow(error)) => {
            return Fate::Retry { wait: Duration::ZERO, error: describe(&*error) };
        }
    };
    let result = service.oneshot(request).await.map_err(|error| codec.adopt(error));
    let error = || match &result {
        Ok(response) => codec.describe(response),
        Err(error) => describe(error),
    };
    match Outcome::of(codec.classify(result.as_ref()), result.as_ref().err()) {
        Outcome::Rejected { wait } => Fate::Rejected { pause: wait.max(MIN_PAUSE) },
        Outcome::Transient { wait } => Fate::Retry { wait, error: error() },
        Outcome::Permanent => Fate::Dead { error: error() },
        Outcome::Answered => match result {
            Ok(response) if codec.accepts(&response) => {
                codec.consume(response).await;
                Fate::Delivered
            }
            _ => Fate::Dead { error: error() },
        },
    }
}

impl Plan {
    /// Adds the backoff and the limit on attempts, and makes the error fit to store.
    fn apply(&self, fate: Fate, attempts: u32) -> Fate {
        match fate {
            Fate::Retry { wait, error } if attempts < self.max_attempts => {
                let backoff = self.backoff.delay(attempts, None, &mut rand::rng());
                Fate::Retry { wait: wait.max(backoff).min(MAX_WAIT), error: redact(&error) }
            }
            Fate::Retry { error, .. } | Fate::Dead { error } => {
                Fate::Dead { error: redact(&error) }
            }
            Fate::Delivered | Fate::Rejected { .. } => fate,
        }
    }
}
