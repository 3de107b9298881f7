//! The tasks that make calls.

use std::{sync::Arc, time::Duration};

use rand::{RngExt, SeedableRng};
use rand_distr::Exp1;
use tokio::time::{sleep, sleep_until};

use super::{Link, Random, tally::Target, world::World};
use crate::scenario::{Arrivals, Pace};

/// Makes calls through one stack.
#[derive(Clone)]
pub(super) struct Client {
    pub(super) world: Arc<World>,
    pub(super) link: Link,
    pub(super) target: Target,
}

impl Client {
    /// Starts calling, from a random moment up to `start_within`.
    pub(super) fn start(self, pace: Pace, start_within: Duration, random: &mut Random) {
        let mut first = || random.random_range(Duration::ZERO..=start_within);
        match pace {
            Pace::Open { rate, arrivals } => {
                tokio::spawn(self.call_at_rate(first(), rate, arrivals, random.fork()));
            }
            Pace::Closed { callers, pause, until_success } => {
                for _ in 0..callers {
                    tokio::spawn(self.clone().call_in_turn(first(), pause, until_success));
                }
            }
        }
    }

    async fn call_at_rate(
        self,
        first: Duration,
        rate: f64,
        arrivals: Arrivals,
        mut random: Random,
    ) {
        // Counted in mean gaps, so that even arrivals gather no rounding error.
        let mut gaps = 0.0;
        let mut slept_until = None;
        loop {
            if let Arrivals::Random = arrivals {
                gaps += random.sample::<f64, _>(Exp1);
            }
            let due = Duration::from_millis(first.as_millis() as u64 + (gaps * 1e3 / rate) as u64);
            if due >= self.world.case.duration {
                return;
            }
            if slept_until.replace(due) != Some(due) {
                sleep_until(self.world.start + due).await;
            }
            if let Some(call) = self.begin() {
                tokio::spawn(call);
            }
            if let Arrivals::Even = arrivals {
                gaps += 1.0;
            }
        }
    }

    async fn call_in_turn(self, first: Duration, pause: Duration, until_success: bool) {
        sleep_until(self.world.start + first).await;
        let began = self.world.now();
        while self.world.now() < self.world.case.duration {
            if let Some(call) = self.begin()
                && call.await
                && until_success
            {
                let took = (self.world.now() - began).as_millis() as u64;
                return self.world.state().tally.time_to_get_through.saturating_record(took);
            }
            sleep(pause).await;
        }
    }

    /// Starts a call, if there is room for it. The future says whether it succeeded.
    fn begin(&self) -> Option<impl Future<Output = bool> + use<>> {
        let (began, target) = (self.world.now(), self.target);
        let (request, has_room) = self.world.begin(target, began);
        let (answer, world) = has_room.then(|| (self.link.send(request), self.world.clone()))?;
        Some(async move {
            let succeeded = answer.await.is_ok();
            let (now, tally) = (world.now(), &mut world.state().tally);
            if target == Target::Dependency
                && world.case.fault_span.contains(&began)
                && let Some(times) = &mut tally.during_faults.time_to_end
            {
                times.saturating_record((now - began).as_millis() as u64);
            }
            if succeeded {
                tally.succeed(&world.case, target, began, now);
            } else {
                tally.fail(target, now);
            }
            succeeded
        })
    }
}
