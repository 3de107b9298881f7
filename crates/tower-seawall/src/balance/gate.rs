//! The balancer as a gate: wait for the first replicas, choose one, and pass its breaker.

use std::{
    task::{Context, Poll, ready},
    time::Duration,
};

use super::{
    member::Member,
    pool::Pool,
    ticket::{Chosen, Step, Ticket},
};
use crate::{
    Error, Gate, Health, Hint, OnError, Resend, Verdict,
    attempt::{End, Gated, Head, Timeline},
    clock::Moment,
    context::Tried,
    error::Stage,
    plumbing::{Flag, PooledBox, Shared},
    replica::Replica,
};

/// The service of a [`BalanceLayer`](super::BalanceLayer).
pub type Balance<S, P = OnError> = Gated<S, P, BalanceGate>;

/// Chooses each attempt's replica, and learns from how the attempt went.
#[derive(Clone, Debug)]
pub struct BalanceGate(pub(crate) Shared<Pool>);

impl BalanceGate {
    #[inline(always)]
    fn next_step(&self, path: &str, timeline: &mut Timeline) -> Result<Step, Error> {
        let (pool, now, tried) = (&*self.0, timeline.start(), Tried::current());
        if let Some((tier, until)) = pool.awaited(now) {
            return wait(tier.has_answered.subscribe(), until, timeline);
        }
        let (member, breaker) =
            pool.choose(tried, now, |it| it.breaker.gate.admit(path, timeline))?;
        Tried::add(member.id);
        let is_sampled = pool.sampler().takes_sample(now) || member.load.has_strikes();
        if is_sampled {
            member.load.start();
        }
        Ok(Step::Chosen(Chosen { member, breaker, is_sampled: is_sampled.into(), head: None }))
    }

    /// Counts an attempt against its replica, unless we or the caller ended it, or it was routine.
    #[cold]
    fn hear_failure(&self, member: &Member, head: &mut Head<'_>) {
        if let Some(error) = &mut head.error {
            error.name_after(self.0.reporter.name());
        }
        let stage = head.error.as_ref().map(|error| error.stage());
        if head.end.health == Health::Cancelled
            || *head.verdict == Verdict::TURNED_AWAY
            || matches!(stage, Some(Stage::Rejected | Stage::Abandoned))
        {
            return;
        }
        // A 429 or a bad certificate trips no breaker, but another replica may do better.
        let (now, rest) = (Moment::now(), head.verdict.hint.map_or(Duration::ZERO, Hint::duration));
        if head.verdict.resend != Resend::Always && !member.load.has_strikes() {
            self.0.doubt_the_others(now);
        }
        self.0.blame(member, rest, now);
        if stage.is_some() {
            self.0.tiers.iter().for_each(|tier| tier.connection_failed.notify_one());
        }
        Tried::set_elsewhere(self.0.has_untried(Tried::current(), now));
    }
}

#[cold]
fn wait(
    mut has_answered: tokio::sync::watch::Receiver<bool>,
    until: Moment,
    timeline: &Timeline,
) -> Result<Step, Error> {
    if timeline.latest().has_passed() {
        return Err(Error::too_late());
    }
    let until = until.min(timeline.latest()).instant();
    Ok(Step::Waiting(Box::pin(async move {
        let _ = tokio::time::timeout_at(until, has_answered.wait_for(|it| *it)).await;
    })))
}

impl Gate for BalanceGate {
    type Ticket = Ticket;

    #[inline(always)]
    fn admit(&self, path: &str, timeline: &mut Timeline) -> Result<Ticket, Error> {
        self.next_step(path, timeline).map(|step| Ticket(PooledBox::new(step)))
    }

    #[inline(always)]
    fn poll_admitted(
        &self,
        ticket: &mut Ticket,
        path: &str,
        timeline: &mut Timeline,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        loop {
            match &mut *ticket.0 {
                Step::Chosen(Chosen { member, breaker, .. }) => {
                    return member.breaker.gate.poll_admitted(breaker, path, timeline, cx);
                }
                Step::Waiting(answer) => ready!(answer.as_mut().poll(cx)),
            }
            *ticket.0 = self.next_step(path, timeline)?;
        }
    }

    #[inline(always)]
    fn replica<'a>(&self, ticket: &'a Ticket) -> Option<&'a Replica> {
        if let Step::Chosen(chosen) = &*ticket.0 { Some(&chosen.member.replica) } else { None }
    }

    #[inline(always)]
    fn head(&self, ticket: &mut Ticket, timeline: &mut Timeline, head: &mut Head<'_>) -> bool {
        let Step::Chosen(chosen) = &mut *ticket.0 else { return false };
        let member = &*chosen.member;
        chosen.head = Some(head.end.health);
        if head.end.health != Health::Success {
            self.hear_failure(member, head);
        } else if chosen.is_sampled == Flag::Yes {
            member.load.measure(timeline.latency(), Moment::now());
        }
        member.breaker.gate.head(&mut chosen.breaker, timeline, head)
    }

    #[inline(always)]
    fn end(&self, ticket: &mut Ticket, timeline: &mut Timeline, end: End) {
        let Step::Chosen(chosen) = &mut *ticket.0 else { return };
        if chosen.is_sampled == Flag::Yes
            || end.health != Health::Success
            || chosen.member.load.has_strikes()
        {
            chosen.record(&self.0, timeline, end.health);
        }
        chosen.member.breaker.gate.end(&mut chosen.breaker, timeline, end);
    }
}

impl Chosen {
    #[inline(never)]
    fn record(&self, pool: &Pool, timeline: &mut Timeline, health: Health) {
        let (member, load) = (&*self.member, &self.member.load);
        if self.is_sampled == Flag::Yes {
            load.finish();
        }
        match health {
            Health::Success if load.has_strikes() => {
                load.succeed(Moment::now()).into_iter().for_each(|change| member.report(change));
            }
            // A failed head has been counted already.
            Health::Failure if matches!(self.head, None | Some(Health::Success)) => {
                pool.blame(member, Duration::ZERO, Moment::now());
            }
            // It was dropped, as the loser of a hedge is. Its answer would have taken at least this long.
            _ if self.head.is_none() && timeline.was_sent() => {
                let waited = timeline.latency();
                if load.latency().is_none_or(|usual| waited > usual) {
                    load.measure(waited, Moment::now());
                }
            }
            _ => {}
        }
    }
}
