//! One quota, and the queue for its tokens.
//!
//! Tokens are reserved when an attempt is admitted, and spent when it is sent. So one that is refused
//! further in costs nothing, and those that wait further in cannot all go at once.

use std::{
    collections::BTreeMap,
    mem,
    sync::Arc,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use super::{Rate, ledger::Ledger};
use crate::{
    Error, ErrorKind, Gate,
    attempt::{End, Head, Timeline},
    clock::Moment,
    event::Reporter,
    plumbing::{Mutex, QueueTimer, lock},
};

#[derive(Debug)]
pub(crate) struct Quota {
    state: Mutex<State>,
    reporter: Reporter,
}

#[derive(Debug)]
struct State {
    ledger: Ledger,
    /// The latest reading of the clock. Tokens that were free then still are.
    now: Moment,
    paused_until: Moment,
    reserved: u64,
    /// By order of arrival. A waiter learns that it has its tokens by finding itself gone from here.
    waiting: BTreeMap<u64, (u64, Waker)>,
    /// The tokens that the queue wants. Each call counts as at least one, which bounds its length.
    wanted: u64,
    arrivals: u64,
}

impl State {
    fn tick(&mut self) -> Moment {
        self.now = self.now.max(Moment::now());
        self.now
    }

    fn ready_at(&self, tokens: u64) -> Moment {
        self.ledger.ready_at(self.reserved + tokens, self.now.max(self.paused_until))
    }

    fn reserve(&mut self, tokens: u64) -> bool {
        let is_ready = self.ready_at(tokens) <= self.now;
        self.reserved += if is_ready { tokens } else { 0 };
        is_ready
    }

    fn leave(&mut self, number: u64) -> Option<Waker> {
        let (cost, waker) = self.waiting.remove(&number)?;
        self.wanted -= cost.max(1);
        Some(waker)
    }

    /// Reserves tokens for the waiters, in order, and returns their wakers.
    fn serve(&mut self) -> Vec<Waker> {
        let mut served = Vec::new();
        self.tick();
        while let Some((&number, &(cost, _))) = self.waiting.first_key_value()
            && self.reserve(cost)
        {
            served.extend(self.leave(number));
        }
        served
    }

    /// Only the first waiter has a timer for its tokens, so it must hear of every change.
    fn first_waker(&mut self) -> Option<Waker> {
        self.waiting
            .values_mut()
            .next()
            .map(|(_, waker)| mem::replace(waker, Waker::noop().clone()))
    }
}

impl Quota {
    /// `rate` must have been checked.
    pub(crate) fn new(rate: Rate, reporter: Reporter) -> Arc<Self> {
        let (now, (reserved, waiting, wanted, arrivals)) = (Moment::now(), Default::default());
        let (ledger, paused_until) = (Ledger::new(rate, now), now);
        let state = State { ledger, now, paused_until, reserved, waiting, wanted, arrivals };
        Arc::new(Self { state: Mutex::new(state), reporter })
    }

    /// Call [`wake_queue`](Self::wake_queue) next, once no lock is held.
    pub(crate) fn set_rate(&self, rate: Rate) {
        let mut state = lock(&self.state);
        let now = state.tick();
        state.ledger.set_rate(rate, now);
    }

    pub(crate) fn wake_queue(&self) {
        self.change(|_| {});
    }

    /// Whether it differs from a new one.
    pub(crate) fn is_in_use(&self) -> bool {
        let mut state = lock(&self.state);
        let now = state.tick();
        state.wanted > 0 || state.ready_at(state.ledger.rate.capacity().into()) > now
    }

    #[inline]
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.state);
        let (result, first) = (change(&mut state), state.first_waker());
        drop(state);
        first.into_iter().for_each(Waker::wake);
        result
    }

    fn reject(&self, wait: Option<Duration>) -> Error {
        self.reporter.reject(Error::rejection(ErrorKind::RateLimited, wait))
    }
}

/// What one call costs, and the quota that it is taken from.
#[derive(Clone, Debug)]
pub(crate) struct Charge {
    pub(crate) quota: Arc<Quota>,
    pub(crate) cost: u64,
}

pub(crate) enum Tokens {
    Awaited(Box<Waiter>),
    Reserved,
    Spent,
}

pub(crate) struct Waiter {
    number: u64,
    until: Moment,
    timer: QueueTimer,
}

impl Charge {
    #[cold]
    fn poll_turn(&self, waiter: &mut Waiter, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        loop {
            let mut waker = cx.waker().clone();
            let mut state = lock(&self.quota.state);
            let mut woken = state.serve();
            if !woken.is_empty() {
                woken.extend(state.first_waker());
            }
            let is_waiting = state.waiting.get_mut(&waiter.number);
            let is_waiting = is_waiting.map(|(_, stored)| mem::swap(stored, &mut waker)).is_some();
            let is_first = state.waiting.keys().next() == Some(&waiter.number);
            let (now, turn) =
                (state.now, state.ready_at(if is_first { self.cost } else { state.wanted }));
            drop(state);
            woken.into_iter().for_each(Waker::wake);
            if !is_waiting {
                return Poll::Ready(Ok(()));
            }
            // The wait was foreseen to fit, but a pause or a wait further in may have lengthened it.
            if now >= waiter.until {
                return Poll::Ready(Err(self.quota.reject(Some(turn.since(now)))));
            }
            ready!(
                waiter
                    .timer
                    .poll_until(if is_first { turn.min(waiter.until) } else { waiter.until }, cx)
            );
        }
    }
}

impl Gate for Charge {
    type Ticket = Tokens;

    fn admit(&self, _: &str, timeline: &mut Timeline) -> Result<Tokens, Error> {
        let (mut state, cost) = (lock(&self.quota.state), self.cost);
        let reserve = |state: &mut State| state.waiting.is_empty() && state.reserve(cost);
        if reserve(&mut state) {
            return Ok(Tokens::Reserved);
        }
        let (now, rate) = (state.tick(), state.ledger.rate);
        if reserve(&mut state) {
            return Ok(Tokens::Reserved);
        }
        let turn = (cost <= rate.capacity().into()).then(|| state.ready_at(state.wanted + cost));
        let until = timeline.latest().min(now + rate.max_wait);
        if turn.is_none_or(|turn| turn > until) {
            drop(state);
            return Err(self.quota.reject(turn.map(|turn| turn.since(now))));
        }
        let number = state.arrivals;
        state.arrivals += 1;
        state.wanted += cost.max(1);
        state.waiting.insert(number, (cost, Waker::noop().clone()));
        Ok(Tokens::Awaited(Box::new(Waiter { number, until, timer: QueueTimer::default() })))
    }

    #[inline]
    fn poll_admitted(
        &self,
        tokens: &mut Tokens,
        _: &str,
        _: &mut Timeline,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        if let Tokens::Awaited(waiter) = tokens {
            ready!(self.poll_turn(waiter, cx))?;
            *tokens = Tokens::Reserved;
        }
        Poll::Ready(Ok(()))
    }

    fn sent(&self, tokens: &mut Tokens, _: &mut Timeline) {
        *tokens = Tokens::Spent;
        self.quota.change(|state| {
            let now = state.tick();
            state.reserved -= self.cost;
            state.ledger.spend(self.cost, now);
        });
    }

    #[inline]
    fn head(&self, _: &mut Tokens, _: &mut Timeline, head: &mut Head<'_>) -> bool {
        // One replica does not speak for the others.
        if let Some(hint) =
            head.verdict.hint.filter(|_| !crate::context::Signal::Elsewhere.is_raised())
        {
            self.quota.change(|state| {
                let until = state.tick() + hint.duration().min(state.ledger.rate.longest_pause);
                state.paused_until = state.paused_until.max(until);
            });
        }
        false
    }

    #[inline]
    fn end(&self, tokens: &mut Tokens, _: &mut Timeline, _: End) {
        let place = match tokens {
            Tokens::Spent => return,
            Tokens::Reserved => None,
            Tokens::Awaited(waiter) => Some(waiter.number),
        };
        self.quota.change(|state| {
            let waker = place.and_then(|number| state.leave(number));
            state.reserved -= if waker.is_none() { self.cost } else { 0 };
            waker
        });
    }
}
