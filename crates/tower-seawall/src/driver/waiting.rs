//! The decision to wait for a dependency that may only be restarting. It is handed the time.

use std::{sync::Arc, time::Duration};

use rand::{Rng, RngExt};

use crate::{
    clock::Moment,
    strain::{MUST_LAST, RESTART_TIME},
};

/// How soon a call looks again, as the outage begins.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// The last look falls this near to the wait's end.
const LAST_LOOK: Duration = Duration::from_millis(100);

/// This many failures in a row are no brownout.
const MASS_FAILURE: u32 = 50;

/// One call's wait.
#[derive(Debug)]
pub(super) struct Wait {
    /// At most halfway to the call's deadline, which leaves time for the attempt.
    limit: Moment,
    _place: Arc<()>,
}

impl Wait {
    pub(super) fn new(place: Arc<()>, now: Moment, deadline: Moment) -> Self {
        Self { limit: now + RESTART_TIME.min(deadline.since(now) / 2), _place: place }
    }

    /// When to look again, for an outage that is worth waiting for `until`. The pause grows with the
    /// outage's age, so that the more calls have gathered, the more slowly they return.
    pub(super) fn next_look(
        &self,
        until: Moment,
        now: Moment,
        random: &mut impl Rng,
    ) -> Option<Moment> {
        let left = until.min(self.limit).since(now);
        let pause = FIRST_PAUSE + RESTART_TIME.saturating_sub(until.since(now)) / 4;
        (left > LAST_LOOK).then(|| {
            let pause = random.random_range(pause / 2..=pause + pause / 2);
            now + pause.min(random.random_range(left - LAST_LOOK..=left))
        })
    }
}

/// A run of failures that no success has followed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Failing {
    pub(super) since: Moment,
    pub(super) failures: u32,
}

/// Why a retry that is due should not go yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hold {
    /// The failures may be one reset connection, or the start of an outage. By then, it will show.
    Briefly(Moment),
    /// The call would spend its last attempt on an outage. It waits for another call to succeed, or
    /// until then.
    UntilBack(Moment),
}

impl Failing {
    /// Until when a retry that is `due` then may wait for a token. When a busy client's dependency
    /// restarts, the first failures outnumber the tokens, which the first successes will return.
    pub(super) fn refills_by(self, due: Moment) -> Option<Moment> {
        Some(self.since + RESTART_TIME)
            .filter(|&until| self.failures >= MASS_FAILURE && due < until)
    }

    /// For a call that has had `own` of these failures.
    pub(super) fn hold(self, own: u32, is_last: bool, now: Moment) -> Option<Hold> {
        let (others_fail, shows_at) = (self.failures > own, self.since + MUST_LAST);
        if is_last && others_fail {
            return Some(Hold::UntilBack(self.since + RESTART_TIME));
        }
        ((is_last || others_fail) && now < shows_at).then_some(Hold::Briefly(shows_at))
    }
}
