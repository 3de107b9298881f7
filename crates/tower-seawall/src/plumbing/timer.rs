//! A timer that is nearly free if it never fires.
//!
//! Registering a tokio timer takes the driver's lock, and so does dropping it. Most timeouts never
//! fire, so each thread keeps its alarms registered between calls, and changes only whom they wake.

use std::task::{Context, Poll, Waker};

use super::{
    alarm::Alarm,
    pool::{LIMIT, with_pools},
};
use crate::clock::Moment;

/// Takes an alarm from the thread's pool when first polled, and returns it when dropped.
#[derive(Debug, Default)]
pub(crate) struct Timer(Option<Box<Alarm>>);

impl Timer {
    /// Is ready once `deadline` has passed. Each poll may name another deadline.
    #[inline]
    pub(crate) fn poll_until(&mut self, deadline: Moment, cx: &mut Context<'_>) -> Poll<()> {
        if deadline.is_never() {
            return Poll::Pending;
        }
        self.0.get_or_insert_with(|| take(cx.waker())).poll_until(deadline, cx)
    }
}

/// A timer whose first poll may come from `Service::call`, where there may be no runtime.
#[derive(Debug, Default)]
pub(crate) struct QueueTimer(Option<Timer>);

impl QueueTimer {
    pub(crate) fn poll_until(&mut self, deadline: Moment, cx: &mut Context<'_>) -> Poll<()> {
        let Some(timer) = &mut self.0 else {
            self.0 = Some(Timer::default());
            cx.waker().wake_by_ref();
            return Poll::Pending;
        };
        timer.poll_until(deadline, cx)
    }
}

impl Drop for Timer {
    #[inline]
    fn drop(&mut self) {
        if let Some(alarm) = self.0.take() {
            give_back(alarm);
        }
    }
}

#[inline]
fn take(waker: &Waker) -> Box<Alarm> {
    match with_pools(|pools| pools.alarms.pop()).flatten() {
        Some(alarm) if alarm.serves_this_runtime(waker) => alarm,
        other => replace(other),
    }
}

/// If one alarm is `stale`, because it belongs to another runtime, so are the rest.
#[cold]
fn replace(stale: Option<Box<Alarm>>) -> Box<Alarm> {
    if stale.is_some() {
        with_pools(|pools| pools.alarms.clear());
    }
    Box::new(Alarm::new())
}

/// Idle alarms that still hold a waker are at the pool's end, and all hold the same one. So the pool
/// keeps the memory of one task at most.
fn give_back(mut alarm: Box<Alarm>) {
    alarm.rest();
    with_pools(|pools| {
        if pools.alarms.last().is_some_and(|idle| idle.wakes_another_than(&alarm)) {
            forget_wakers(&mut pools.alarms, &alarm);
        }
        if pools.alarms.len() < LIMIT {
            pools.alarms.push(alarm);
        }
    });
}

#[cold]
fn forget_wakers(idle: &mut [Box<Alarm>], latest: &Alarm) {
    let others = idle.iter_mut().rev().take_while(|idle| idle.wakes_another_than(latest));
    others.for_each(|it| _ = it.set_waker(None));
}
