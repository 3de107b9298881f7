//! Pauses the requests of whoever's credentials are being refused.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::codec::{Denial, Identity};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// This many 403s in a row are blamed on their requests, and any more on the credentials.
const FORBIDDEN_IN_A_ROW: u32 = 3;

#[derive(Default)]
pub(super) struct Denials(HashMap<Identity, Streak>);

/// The denials since an identity's last success.
struct Streak {
    forbidden: u32,
    pause: Duration,
    until: Instant,
}

impl Denials {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What is left of `identity`'s pause.
    pub(super) fn pause_of(&self, identity: &Identity, now: Instant) -> Option<Duration> {
        self.0.get(identity).filter(|streak| streak.until > now).map(|streak| streak.until - now)
    }

    /// Counts a denial, and returns the pause if the credentials are to blame.
    pub(super) fn add(
        &mut self,
        identity: Identity,
        denial: Denial,
        now: Instant,
    ) -> Option<Duration> {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, streak| now < streak.until + LONGEST_PAUSE);
        }
        let fresh = Streak { forbidden: 0, pause: Duration::ZERO, until: now };
        let streak = self.0.entry(identity).or_insert(fresh);
        if denial == Denial::Forbidden && streak.forbidden < FORBIDDEN_IN_A_ROW {
            streak.forbidden += 1;
            return None;
        }
        // Attempts that were under way together lengthen it once.
        if now >= streak.until {
            streak.pause = (streak.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            streak.until = now + streak.pause;
        }
        Some(streak.until - now)
    }

    pub(super) fn clear(&mut self, identity: &Identity) {
        self.0.remove(identity);
    }
}

#[cfg(test)]
mod tests {
    use testbed::secs;

    use super::*;

    #[test]
    fn the_pause_doubles_to_a_minute_and_a_success_ends_it() {
        let (mut denials, mut now) = (Denials::default(), Instant::now());
        for seconds in [1, 2, 4, 8, 16, 32, 60, 60] {
            for _ in 0..2 {
                let pause = denials.add(Identity::Service, Denial::Unauthenticated, now);
                assert_eq!(pause, Some(secs(seconds)));
            }
            assert_eq!(denials.pause_of(&Identity::Caller("bob".into()), now), None);
            now += secs(seconds);
        }
        denials.clear(&Identity::Service);
        assert_eq!(denials.add(Identity::Service, Denial::Unauthenticated, now), Some(secs(1)));
    }
}
