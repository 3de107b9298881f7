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

fn take(waker: &Waker) -> Box<Alarm> {
    match with_pools(|pools| pools.alarms.pop()).flatten() {
        Some(alarm) if alarm.serves_this_runtime(waker) => return alarm,
        Some(_) => _ = with_pools(|pools| pools.alarms.clear()),
        None => {}
    }
    Box::new(Alarm::new())
}

/// Idle alarms that still hold a waker are at the pool's end, and all hold the same one. So the pool
/// keeps the memory of one task at most.
fn give_back(mut alarm: Box<Alarm>) {
    alarm.rest();
    with_pools(|pools| {
        let idle = pools.alarms.iter_mut().rev();
        idle.take_while(|idle| idle.wakes_another_than(&alarm))
            .for_each(|it| _ = it.set_waker(None));
        if pools.alarms.len() < LIMIT {
            pools.alarms.push(alarm);
        }
    });
}
