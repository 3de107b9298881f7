//! The queue signal: calls wait for something inside the handler, such as a pool.
//!
//! Each route's calls are summed up a [window] at a time. A [trend] in those windows
//! starts shedding, and the routes that wait then share a [limit] on calls in flight.
//!
//! Times here are in seconds.

mod limit;
mod route;
mod trend;
mod window;

pub(super) use self::window::Outcome;
use self::{limit::Limit, route::Route};
use super::{class::ROUTES, rank::Rank};
use crate::clock::Moment;

/// Every call is counted for this long after any route last showed a trend.
const WATCH: f64 = 1.0;

#[derive(Debug)]
pub(super) struct Queue {
    routes: [Option<Box<Route>>; ROUTES],
    /// All routes as one. It shows a shared queue sooner than any quiet route can.
    whole: Option<Route>,
    /// One limit for all the routes that wait, since most often they wait for the same thing.
    limit: Option<Limit>,
    last_trend: Option<Moment>,
}

impl Default for Queue {
    fn default() -> Self {
        Self { routes: [const { None }; ROUTES], whole: None, limit: None, last_trend: None }
    }
}

impl Queue {
    pub(super) fn is_shedding(&self) -> bool {
        self.limit.is_some()
    }

    /// Whether a sample of the calls is enough.
    pub(super) fn is_calm(&self, now: Moment) -> bool {
        !self.is_shedding() && self.last_trend.is_none_or(|last| now.seconds_since(last) > WATCH)
    }

    pub(super) fn stop_if_over(&mut self, now: Moment) {
        if self.limit.as_ref().is_some_and(|limit| limit.shedding.is_over(now)) {
            self.lift_limit();
        }
    }

    /// Lets a call into its route, unless it is shed. It stands for `skips` uncounted ones too.
    pub(super) fn admits(
        &mut self,
        route: u8,
        rank: Option<Rank>,
        skips: u32,
        now: Moment,
    ) -> bool {
        self.adjust_limit(now);
        let route = self.routes[usize::from(route)].get_or_insert_with(|| Route::new(now).into());
        if let Some(limit) = self.limit.as_mut().filter(|_| route.is_limited)
            && !limit.admits(rank, now)
        {
            return false;
        }
        route.arrive(skips);
        self.whole.get_or_insert_with(|| Route::new(now)).arrive(skips);
        true
    }

    /// Counts the end of a call. Every call since `last_skip` has been counted.
    pub(super) fn leave(
        &mut self,
        route: u8,
        outcome: Outcome,
        last_skip: Option<Moment>,
        now: Moment,
    ) {
        let route = self.routes[usize::from(route)].as_mut();
        let (route, whole) = route.zip(self.whole.as_mut()).expect("the call entered them");
        if let Some(limit) = self.limit.as_mut().filter(|_| route.is_limited) {
            limit.leave(outcome, now);
        }
        let own = route.leave(outcome, last_skip, now);
        let shared = whole.leave(outcome, last_skip, now);
        if route.has_trend() || whole.has_trend() {
            self.last_trend = Some(now);
        }
        if let Some(overload) = own.or(shared) {
            route.is_limited |= own.is_some();
            whole.is_limited = true;
            self.limit.get_or_insert_with(|| Limit::new(overload, now));
            self.limit_routes_that_wait(overload.latency, now);
        }
    }

    fn adjust_limit(&mut self, now: Moment) {
        let Some(limit) = &mut self.limit else { return };
        let Some(load) = limit.end_round(now) else { return };
        // The latency says nothing of the limit if routes outside it are filling the queue.
        if limit.is_far_over(load) && self.limit_routes_that_wait(load.latency, now) {
            return;
        }
        if self.limit.as_mut().is_some_and(|limit| !limit.learn(load)) {
            self.lift_limit();
        }
    }

    /// Limits the routes that are in the queue where calls now take `latency`. Says if any are new.
    fn limit_routes_that_wait(&mut self, latency: f64, now: Moment) -> bool {
        let Some(limit) = &mut self.limit else { return false };
        let free = self.routes.iter_mut().flatten().filter(|route| !route.is_limited);
        let waiting = free.filter(|route| route.waits_with(latency, now));
        let found = waiting.map(|route| route.is_limited = true).count();
        let limited = self.routes.iter().flatten().filter(|route| route.is_limited);
        limit.in_flight = limited.map(|route| route.in_flight).sum();
        found > 0
    }

    fn lift_limit(&mut self) {
        self.limit = None;
        let routes = self.routes.iter_mut().flatten().map(Box::as_mut);
        routes.chain(&mut self.whole).for_each(|route| route.is_limited = false);
    }
}
