//! All that decides whether a call is shed.

use super::{
    Signal,
    class::{Class, Priority, ROUTES},
    limit::Limit,
    route::{Outcome, Route},
    scheduler::Scheduler,
    tenants::Tenants,
};
use crate::clock::Moment;

#[derive(Debug)]
pub(super) struct Controller {
    pub(super) scheduler: Scheduler,
    tenants: Tenants,
    routes: [Option<Box<Route>>; ROUTES],
    /// All routes as one. It shows a shared queue sooner than any quiet route can.
    whole: Option<Route>,
    /// One limit for all the routes that wait, since most often they wait for the same thing.
    limit: Option<Limit>,
    /// The calls in flight on those routes.
    limited: u32,
}

impl Controller {
    pub(super) fn new() -> Self {
        Self {
            scheduler: Scheduler::default(),
            tenants: Tenants::default(),
            routes: [const { None }; ROUTES],
            whole: None,
            limit: None,
            limited: 0,
        }
    }

    /// Each signal, and whether it is shedding.
    pub(super) fn signals(&self) -> [(Signal, bool); 2] {
        [(Signal::Scheduler, self.scheduler.is_shedding()), (Signal::Queue, self.limit.is_some())]
    }

    pub(super) fn stop_if_relieved(&mut self, now: Moment) {
        self.scheduler.stop_if_relieved(now);
        if self.limit.as_mut().is_some_and(|limit| limit.is_relieved(now)) {
            self.lift_limit();
        }
    }

    /// Counts a new call, and returns how many times the usual allowance it gets.
    pub(super) fn arrive(&mut self, class: Class, now: Moment) -> f64 {
        self.stop_if_relieved(now);
        class.scale(self.tenants.count(class.tenant, now))
    }

    /// Lets a call into its route, unless it is shed. Says whether the next few may pass uncounted.
    pub(super) fn enter(&mut self, class: Class, scale: f64, now: Moment) -> Option<bool> {
        let route = &mut self.routes[usize::from(class.route)];
        let route = route.get_or_insert_with(|| Route::new(now).into());
        if let Some(limit) = self.limit.as_mut().filter(|_| route.is_limited) {
            let is_critical = class.priority == Priority::Critical;
            if !is_critical && !limit.admits(self.limited.into(), scale, now) {
                return None;
            }
            self.limited += 1;
        }
        self.whole.get_or_insert_with(|| Route::new(now)).arrive();
        route.arrive();
        Some(route.may_skip(now))
    }

    pub(super) fn leave(&mut self, class: Class, outcome: Outcome, now: Moment) {
        let route = self.routes[usize::from(class.route)].as_mut();
        let (route, whole) = route.zip(self.whole.as_mut()).expect("the call entered them");
        let was_limited = route.is_limited;
        if let Some(overload) = route.depart(outcome, now).or(whole.depart(outcome, now)) {
            route.is_limited |= matches!(outcome, Outcome::Answered(it) | Outcome::Lost(it) if it > overload.latency / 2.0);
            self.limit_routes_that_wait(overload.latency, now);
            self.limit = Some(Limit::new(overload, self.limited.into(), now));
            return;
        }
        let Some(limit) = self.limit.as_mut().filter(|_| was_limited) else { return };
        self.limited -= 1;
        let (Outcome::Answered(latency) | Outcome::Lost(latency)) = outcome else { return };
        let Some(latency) = limit.record(latency, now) else { return };
        // The limit is not at fault if other routes are filling the queue.
        if latency > 1.5 * limit.target() && self.limit_routes_that_wait(latency, now) {
            return;
        }
        if self.limit.as_mut().is_some_and(|limit| !limit.adjust(latency)) {
            let limited = self.routes.iter_mut().flatten().filter(|route| route.is_limited);
            limited
                .map(|route| &mut **route)
                .chain(&mut self.whole)
                .for_each(|route| route.usual.latency = latency);
            self.lift_limit();
        }
    }

    /// Says whether it found any more.
    fn limit_routes_that_wait(&mut self, latency: f64, now: Moment) -> bool {
        let free = self.routes.iter_mut().flatten().filter(|route| !route.is_limited);
        let waiting = free.filter(|route| route.waits_with(latency, now));
        let found = waiting.map(|route| route.is_limited = true).count();
        let limited = self.routes.iter().flatten().filter(|route| route.is_limited);
        self.limited = limited.map(|route| route.in_flight).sum();
        self.whole.iter_mut().for_each(|whole| whole.is_limited = true);
        found > 0
    }

    fn lift_limit(&mut self) {
        self.limit = None;
        self.routes.iter_mut().flatten().for_each(|route| route.is_limited = false);
        self.whole.iter_mut().for_each(|whole| whole.is_limited = false);
    }
}
