//! Shedding as a gate.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use super::{
    class::{Class, Priority, ROUTES},
    controller::Controller,
    probe::Probe,
    route::Outcome,
    scheduler::{TARGET, Turn},
};
use crate::{
    Error, ErrorKind, Gate, Health,
    attempt::{End, Head, Timeline},
    clock::{AtomicMoment, Moment},
    event::{Event, Reporter},
    plumbing::{Mutex, Shared, lock, opaque_debug},
    protocol::Upload,
};

/// Once a busy route has given its sample, one call is counted in each such time.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(2);

/// One server's state.
pub(crate) struct Shedder {
    probe: Arc<Probe>,
    /// Until then, each route's calls take no lock.
    uncounted_until: [AtomicMoment; ROUTES],
    controller: Mutex<Controller>,
    reporter: Reporter,
}

opaque_debug!(Shedder);

impl Shedder {
    pub(crate) fn new(reporter: Reporter) -> Shared<Self> {
        Shared::new(Self {
            probe: Probe::new(),
            uncounted_until: std::array::from_fn(|_| AtomicMoment::past()),
            controller: Mutex::new(Controller::new()),
            reporter,
        })
    }

    #[cfg(feature = "http")]
    pub(super) fn is_shedding(&self) -> bool {
        self.decide(|controller| {
            controller.stop_if_relieved(Moment::now());
            controller.signals().iter().any(|(_, is_shedding)| *is_shedding)
        })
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
    /// It is timing its wait for the scheduler.
    Yielding {
        arrived: Moment,
        served: u32,
        turn: u16,
        scale: u8,
    },
    InFlight,
}

/// A ticket keeps its scale in these steps, so that it fits in two words.
const SCALE_STEP: f64 = 1.0 / 64.0;

impl ShedGate {
    #[inline(never)]
    fn count(&self, is_timed: bool, now: Moment) -> Result<Stage, Error> {
        let stage = self.shedder.decide(|controller| {
            let scale = controller.arrive(self.class, now);
            if !is_timed {
                return self.enter(controller, scale, now);
            }
            let (served, turn) = (controller.scheduler.arrive(), self.shedder.probe.turn());
            Some(Stage::Yielding {
                arrived: now,
                served,
                turn,
                scale: (scale / SCALE_STEP).round() as u8,
            })
        });
        stage.ok_or_else(|| self.reject())
    }

    fn enter(&self, controller: &mut Controller, scale: f64, now: Moment) -> Option<Stage> {
        if controller.enter(self.class, scale, now)? {
            self.uncounted_until().set(now + SAMPLE_INTERVAL);
        }
        Some(Stage::InFlight)
    }

    #[inline]
    fn uncounted_until(&self) -> &AtomicMoment {
        &self.shedder.uncounted_until[usize::from(self.class.route)]
    }

    #[cold]
    fn poll_turn(&self, stage: &mut Stage, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        let (Stage::Yielding { arrived, served, turn, scale }, probe) =
            (*stage, &self.shedder.probe)
        else {
            return Poll::Ready(Ok(()));
        };
        if probe.turn() == turn {
            probe.yield_turn(cx.waker());
            return Poll::Pending;
        }
        let (now, scale) = (Moment::now(), f64::from(scale) * SCALE_STEP);
        let entered = self.shedder.decide(|controller| {
            if now.seconds_since(arrived) > TARGET / 2.0 || controller.scheduler.is_shedding() {
                probe.stay_busy(now);
            }
            let is_in_time = controller
                .scheduler
                .admits(Turn { arrived, served, scale, cost: probe.cost() }, now);
            is_in_time.then(|| self.enter(controller, scale, now))?
        });
        *stage = entered.unwrap_or(Stage::Uncounted);
        Poll::Ready(entered.map(drop).ok_or_else(|| self.reject()))
    }

    #[inline(never)]
    fn finish(&self, stage: Stage, timeline: &Timeline, health: Health) {
        let now = Moment::now();
        if let Stage::Yielding { .. } = stage {
            return self.shedder.decide(|controller| controller.scheduler.lose());
        }
        self.shedder.probe.send_if_due(now);
        // Or callers who trickle their uploads could pass for a queue.
        let upload = self.upload.as_deref();
        let start = upload.and_then(Upload::last_sent).unwrap_or(timeline.start);
        let outcome = match health {
            _ if upload.is_some_and(Upload::is_waiting_for_the_caller) => Outcome::Unknown,
            Health::Neutral if !timeline.was_sent() => Outcome::Refused,
            Health::Success => Outcome::Answered(now.seconds_since(start)),
            _ => Outcome::Lost(now.seconds_since(start)),
        };
        self.shedder.decide(|controller| controller.leave(self.class, outcome, now));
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
        let now = timeline.start();
        let is_timed = self.shedder.probe.is_busy(now) && self.class.priority != Priority::Critical;
        if !is_timed && now < self.uncounted_until().get() {
            return Ok(Ticket(Stage::Uncounted));
        }
        self.count(is_timed, now).map(Ticket)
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
        if timeline.was_sent() {
            self.shedder.probe.count_end();
        }
        if !matches!(stage, Stage::Uncounted) {
            self.finish(*stage, timeline, end.health);
        }
    }
}
