//! Shedding as a gate.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    task::{Context, Poll},
};

use super::{
    Class, Priority, controller::Controller, probe::Probe, queue::Outcome, rank::Rank,
    scheduler::Turn,
};
use crate::{
    Error, ErrorKind, Gate, Health,
    attempt::{End, Head, Timeline},
    clock::Moment,
    event::{Event, Reporter},
    plumbing::{Mutex, Shared, lock, opaque_debug},
    protocol::{Inspect, Upload},
};

/// One server's state.
pub(crate) struct Shedder {
    probe: Arc<Probe>,
    /// How many more calls may pass uncounted.
    skips: AtomicU32,
    controller: Mutex<Controller>,
    reporter: Reporter,
}

opaque_debug!(Shedder);

impl Shedder {
    pub(crate) fn new(reporter: Reporter) -> Shared<Self> {
        Shared::new(Self {
            probe: Probe::new(),
            skips: 0.into(),
            controller: Mutex::default(),
            reporter,
        })
    }

    #[cfg(feature = "http")]
    pub(super) fn is_shedding(&self) -> bool {
        self.decide(|controller| {
            controller.stop_if_over(Moment::now());
            controller.signals().iter().any(|(_, is_shedding)| *is_shedding)
        })
    }

    /// Whether this call may pass uncounted.
    #[inline]
    fn take_skip(&self) -> bool {
        self.skips.try_update(Relaxed, Relaxed, |skips| skips.checked_sub(1)).is_ok()
    }

    /// Runs `decide` under the lock, and then reports any start or stop.
    fn decide<T>(&self, decide: impl FnOnce(&mut Controller) -> T) -> T {
        let mut controller = lock(&self.controller);
        let (before, decision) = (controller.signals(), decide(&mut controller));
        let after = controller.signals();
        drop(controller);
        for (_, (signal, is_shedding)) in before.into_iter().zip(after).filter(|(a, b)| a != b) {
            self.reporter.report(&match is_shedding {
                true => Event::SheddingStarted(signal),
                false => Event::SheddingStopped(signal),
            });
        }
        decision
    }
}

/// Admits or sheds one call.
#[derive(Clone, Debug)]
pub struct ShedGate {
    pub(crate) shedder: Shared<Shedder>,
    pub(crate) class: Class,
    pub(crate) upload: Option<Arc<Upload>>,
}

/// How far a call has got through a [`ShedGate`].
#[derive(Debug)]
pub struct Ticket(Stage);

#[derive(Clone, Copy, Debug)]
enum Stage {
    Uncounted,
    /// It is timing its wait for the scheduler. With a [`Turn`] here, a ticket would not fit in two words.
    Yielding {
        rank: Rank,
        arrived: Moment,
        served: u32,
        wakes: u16,
    },
    InFlight,
}

impl ShedGate {
    /// The gate for a call, or `None` if it may pass uncounted. That takes no hash, lock or clock.
    ///
    /// A critical call always has a gate, which tells a policy of its priority.
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    #[inline]
    pub(crate) fn of<P: Inspect<Req>, Req>(
        shedder: &Shared<Shedder>,
        request: &Req,
        protocol: &P,
        priority: Option<Priority>,
        key: Option<&str>,
    ) -> Option<Self> {
        if Priority::of(request, protocol, priority) != Priority::Critical && shedder.take_skip() {
            return None;
        }
        let class = Class::of(request, protocol, priority, key);
        Some(Self { shedder: shedder.clone(), class, upload: None })
    }

    #[inline(never)]
    fn count(&self, now: Moment) -> Result<Stage, Error> {
        let Shedder { probe, skips, .. } = &*self.shedder;
        let stage = self.shedder.decide(|controller| {
            let (rank, is_busy) = (controller.arrive(self.class, now), probe.is_busy(now));
            let Controller { scheduler, queue, sampler, .. } = controller;
            if let Some(rank) = rank.filter(|_| is_busy) {
                let (served, wakes) = (scheduler.arrive(rank), probe.wakes());
                return Some(Stage::Yielding { rank, arrived: now, served, wakes });
            }
            let more = sampler.arrive(!is_busy && queue.is_calm(now), now);
            skips.fetch_add(more, Relaxed);
            queue.admits(self.class.route, rank, more, now).then_some(Stage::InFlight)
        });
        stage.ok_or_else(|| self.reject())
    }

    #[cold]
    fn poll_turn(&self, stage: &mut Stage, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let Stage::Yielding { rank, arrived, served, wakes } = *stage else {
            return Poll::Ready(Ok(()));
        };
        let probe = &self.shedder.probe;
        if probe.wakes() == wakes {
            probe.yield_turn(cx.waker());
            return Poll::Pending;
        }
        let (turn, now) = (Turn { rank, arrived, served }, Moment::now());
        let is_admitted = self.shedder.decide(|Controller { scheduler, queue, .. }| {
            if scheduler.is_strained(turn, now) {
                probe.stay_busy(now);
            }
            scheduler.admits(turn, probe.cost(), now)
                && queue.admits(self.class.route, Some(rank), 0, now)
        });
        *stage = if is_admitted { Stage::InFlight } else { Stage::Uncounted };
        Poll::Ready(if is_admitted { Ok(()) } else { Err(self.reject()) })
    }

    #[inline(never)]
    fn finish(&self, stage: Stage, timeline: &Timeline, health: Health) {
        if let Stage::Yielding { rank, .. } = stage {
            return self.shedder.decide(|controller| controller.scheduler.lose(rank));
        }
        let now = Moment::now();
        if timeline.was_sent() {
            self.shedder.probe.count_end(now);
        }
        // Or callers who trickle their uploads could pass for a queue.
        let upload = self.upload.as_deref();
        let start = upload.and_then(Upload::last_sent).unwrap_or(timeline.start);
        let outcome = match health {
            _ if upload.is_some_and(Upload::is_waiting_for_the_caller) => Outcome::Unknown,
            Health::Neutral if !timeline.was_sent() => Outcome::Refused,
            Health::Success => Outcome::Answered(now.seconds_since(start)),
            _ => Outcome::Lost(now.seconds_since(start)),
        };
        self.shedder.decide(|Controller { queue, sampler, .. }| {
            sampler.end();
            queue.leave(self.class.route, outcome, sampler.last_skip, now);
        });
    }

    #[cold]
    fn reject(&self) -> Error {
        let mut rejection = Error::rejection(ErrorKind::Overloaded, None);
        rejection.give_up();
        self.shedder.reporter.reject(rejection)
    }
}

impl Gate for ShedGate {
    type Ticket = Ticket;

    #[inline]
    fn admit(&self, _: &str, timeline: &mut Timeline) -> Result<Ticket, Error> {
        if self.shedder.take_skip() {
            return Ok(Ticket(Stage::Uncounted));
        }
        self.count(timeline.start()).map(Ticket)
    }

    #[inline]
    fn poll_admitted(
        &self,
        Ticket(stage): &mut Ticket,
        _: &str,
        _: &mut Timeline,
        cx: &mut Context<'_>,
    ) -> Poll<Result<(), Error>> {
        match stage {
            Stage::Yielding { .. } => self.poll_turn(stage, cx),
            _ => Poll::Ready(Ok(())),
        }
    }

    /// A stream or a WebSocket is over, for this gate, once its head has gone out.
    #[inline]
    fn head(&self, _: &mut Ticket, _: &mut Timeline, _: &mut Head<'_>) -> bool {
        false
    }

    #[inline]
    fn end(&self, Ticket(stage): &mut Ticket, timeline: &mut Timeline, end: End) {
        if !matches!(stage, Stage::Uncounted) {
            self.finish(*stage, timeline, end.health);
        }
    }
}
