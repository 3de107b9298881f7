//! A timer that is nearly free if it never fires.
//!
//! Registering a tokio timer takes the driver's lock, and so does dropping it. Most timeouts never
//! fire, so each thread keeps its alarms registered between calls, and changes only whom they wake.

use std::{
    cell::RefCell,
    task::{Context, Poll, Waker},
};

use super::alarm::Alarm;
use crate::clock::Moment;

/// How many idle alarms a thread keeps. Each takes about 250 bytes.
const POOL_LIMIT: usize = 16 * 1024;

thread_local! {
    /// Idle alarms. Those that still hold a waker are at the end, and all hold the same one, so the
    /// pool keeps the memory of one task at most.
    ///
    /// Dropping a waker can drop a task, whose timers then find the pool borrowed and do without.
    #[expect(clippy::vec_box, reason = "alarms move in and out on every call")]
    static POOL: RefCell<Vec<Box<Alarm>>> = const { RefCell::new(Vec::new()) };
}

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

fn take(waker: &Waker) -> Box<Alarm> {
    let Some(alarm) = with_pool(Vec::pop).flatten() else { return Box::new(Alarm::new()) };
    if alarm.serves_this_runtime(waker) {
        return alarm;
    }
    with_pool(Vec::clear);
    Box::new(Alarm::new())
}

fn give_back(mut alarm: Box<Alarm>) {
    alarm.rest();
    with_pool(|pool| {
        let others = pool.iter_mut().rev().take_while(|idle| idle.wakes_another_than(&alarm));
        others.for_each(|idle| _ = idle.set_waker(None));
        if pool.len() < POOL_LIMIT {
            pool.push(alarm);
        }
    });
}

/// `None` if the pool is borrowed, or the thread is exiting.
#[inline]
fn with_pool<T>(work: impl FnOnce(&mut Vec<Box<Alarm>>) -> T) -> Option<T> {
    POOL.try_with(|pool| Some(work(&mut *pool.try_borrow_mut().ok()?))).ok()?
}
