//! One call's race between two attempts.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use pin_project::pin_project;
use tower_service::Service;

use super::{Hedge, layer::Core};
use crate::{
    BoxError, Error, Health,
    context::{self, Mark, Scope},
    event::Event,
    plumbing::{Dispatch, Shared, Timer, clock::Moment, opaque_debug},
    protocol::{Classify, Repeat, judge},
};

/// The future of [`Hedge`].
#[pin_project]
#[must_use = "futures do nothing unless awaited"]
pub struct ResponseFuture<S, P, Req, F, Spare, Res> {
    #[pin]
    first: Dispatch<S, Req, F>,
    /// Boxed, so that a call that is not hedged does not carry their size.
    second: Option<Pin<Box<Dispatch<S, Req, F>>>>,
    /// The failure of one attempt, while the other is still running.
    failure: Option<Box<Result<Res, Error>>>,
    standby: Option<Standby<S, Spare>>,
    call: Option<Call>,
    /// Its mark passes outward only if the call fails, so that a loser marks nothing.
    scope: Scope,
    protocol: P,
}

opaque_debug!(ResponseFuture<S, P, Req, F, Spare, Res>);

struct Call {
    core: Shared<Core>,
    number: u64,
    start: Moment,
}

/// All that it takes to send the second attempt.
struct Standby<S, Spare> {
    service: S,
    spare: Spare,
    timer: Timer,
    due: Moment,
    delay: Duration,
}

impl<S, P, Req> ResponseFuture<S, P, Req, S::Future, P::Spare, S::Response>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Repeat<Req> + Classify<S::Response>,
{
    pub(super) fn new(Hedge { inner, protocol, core }: &mut Hedge<S, P>, mut request: Req) -> Self {
        // Calls that are never hedged stay out of the percentile too.
        let core = core.clone().filter(|_| protocol.is_idempotent(&request));
        let call =
            core.map(|core| Call { number: core.traffic.begin(), start: Moment::now(), core });
        let standby = call.as_ref().and_then(|call| {
            let (delay, timer) = (call.core.threshold.get()?, Timer::default());
            let spare = protocol.keep(&mut request)?;
            Some(Standby { service: inner.clone(), spare, timer, due: call.start + delay, delay })
        });
        let mut scope = Scope::of(&request, protocol);
        let first = scope.run(|| Dispatch::now(inner, request, protocol));
        let protocol = protocol.clone();
        Self { first, second: None, failure: None, standby, call, scope, protocol }
    }

    /// Sends the second attempt when it is due. Is ready if it has just been sent.
    fn poll_standby(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        let (Some(standby), Some(call)) = (this.standby.as_mut(), &*this.call) else {
            return Poll::Pending;
        };
        loop {
            ready!(standby.timer.poll_until(standby.due, cx));
            if this.scope.mark.is_set() || !this.protocol.can_repeat(&standby.spare) {
                *this.standby = None;
                return Poll::Pending;
            }
            if this.protocol.can_overlap(&standby.spare)
                && call.core.traffic.is_worth_hedging(call.number)
            {
                break;
            }
            // Twice as long each time, so that a hang costs few wake-ups.
            standby.due = Moment::now() + standby.delay;
            standby.delay = standby.delay.saturating_mul(2);
        }

        let Standby { mut service, mut spare, .. } =
            this.standby.take().expect("it was just polled");
        let Some(request) = this.protocol.repeat(&mut spare, 1) else { return Poll::Pending };
        if !call.core.pay() {
            call.core.reporter.report(&Event::NotHedged);
            return Poll::Pending;
        }
        call.core.reporter.report(&Event::Hedged);
        let send = || Dispatch::now(&mut service, request, this.protocol);
        *this.second = Some(Box::pin(this.scope.run(send)));
        Poll::Ready(())
    }

    /// The outcome of an attempt that has ended, and whether it was the second.
    fn poll_attempts(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<(Result<S::Response, Error>, bool)> {
        let mut this = self.project();
        let protocol = &*this.protocol;
        let poll_both = || {
            if !this.first.is_done()
                && let Poll::Ready(outcome) = this.first.as_mut().poll(cx, protocol)
            {
                this.first.set(Dispatch::Done);
                return Poll::Ready((outcome, false));
            }
            let Some(second) = this.second else { return Poll::Pending };
            let outcome = ready!(second.as_mut().poll(cx, protocol));
            *this.second = None;
            Poll::Ready((outcome, true))
        };
        this.scope.run(poll_both)
    }
}

impl<S, P, Req> Future for ResponseFuture<S, P, Req, S::Future, P::Spare, S::Response>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
    P: Repeat<Req> + Classify<S::Response>,
{
    type Output = Result<S::Response, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            let Poll::Ready((outcome, is_second)) = self.as_mut().poll_attempts(cx) else {
                ready!(self.as_mut().poll_standby(cx));
                continue;
            };
            let mut this = self.as_mut().project();
            *this.standby = None;

            let is_good = judge::<S, _, _>(this.protocol, outcome.as_ref(), || None).health
                == Health::Success;
            if let Some(Call { core, number, start }) = this.call.as_ref().filter(|_| is_good) {
                core.traffic.answered(*number);
                core.threshold.record(|| Moment::now().since(*start));
                core.earn();
                if is_second {
                    core.reporter.report(&Event::HedgeWon);
                }
                if is_second || this.second.is_some() || this.failure.is_some() {
                    this.scope.mark = Mark::CLEAR;
                    this.scope.mark.clone().install(|| {
                        context::excused(|| {
                            this.first.set(Dispatch::Done);
                            *this.second = None;
                        });
                    });
                }
                *this.failure = None;
            }

            let was_refused = is_second && outcome.as_ref().is_err_and(Error::is_rejection);
            if let Some(call) = this.call.as_ref().filter(|_| was_refused) {
                call.core.refund();
            }
            if !is_good && (!this.first.is_done() || this.second.is_some()) {
                *this.failure = (!was_refused).then(|| Box::new(outcome));
                continue;
            }
            if this.scope.mark.is_set() {
                Mark::set_current();
            }
            return Poll::Ready(
                this.failure.take().filter(|_| was_refused).map_or(outcome, |failure| *failure),
            );
        }
    }
}
