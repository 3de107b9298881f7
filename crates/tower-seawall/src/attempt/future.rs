//! One attempt: the wait for its gate, the wait for the service's readiness, and the response.

use std::{
    convert::Infallible,
    mem,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
};

use pin_project::pin_project;
use tower_service::Service;

use super::{Gate, Permit, ServiceType, Timeline};
use crate::{
    BoxError, Error,
    clock::Moment,
    context::{Deadlines, Progress},
    plumbing::ByValue,
    protocol::Inspect,
};

/// Calls an inner service by Tower's rules, from a layer that is always ready.
///
/// `F` is always `S::Future`. Here and in every future that holds this, it is a parameter of its own:
/// given a `Service` bound, the compiler cannot prove the future `Send` when the error is a `BoxError`.
#[pin_project]
pub(crate) struct Attempt<S, Req, F, G: Gate> {
    #[pin]
    state: State<S, Req, F>,
    permit: Permit<G>,
}

/// An attempt that passes no gate.
pub(crate) type Ungated<S, Req, F> = Attempt<S, Req, F, Infallible>;

#[pin_project(project = Projection, project_replace = Owned)]
enum State<S, Req, F> {
    Running(#[pin] F),
    Waiting(S, Req),
    Refused(Error),
    Done,
}

impl<S, Req, F, G: Gate> Attempt<S, Req, F, G> {
    /// Readies and calls `service` when first polled.
    #[inline]
    pub(crate) fn later(service: S, request: Req) -> Self {
        Self::unsent(State::Waiting(service, request), None)
    }

    /// Fails with `error` when polled.
    #[inline]
    pub(crate) fn refused(error: Error) -> Self {
        Self::refused_by(None, error)
    }

    #[inline]
    pub(crate) fn refused_by(gate: Option<G>, error: Error) -> Self {
        Self::unsent(State::Refused(error), gate)
    }

    #[inline]
    fn unsent(state: State<S, Req, F>, gate: Option<G>) -> Self {
        Progress::Queued.report();
        Self { state, permit: Permit::new(gate, None, Timeline::UNTIMED) }
    }

    #[inline(always)]
    pub(crate) fn map_gate<H: Gate<Ticket = G::Ticket>>(
        self,
        gate: impl FnOnce(G) -> H,
    ) -> Attempt<S, Req, F, H> {
        let mut old = mem::ManuallyDrop::new(self.permit);
        let permit = Permit::new(old.gate.take().map(gate), old.ticket.take(), old.timeline);
        Attempt { state: self.state, permit }
    }

    #[inline]
    pub(crate) fn permit(self: Pin<&mut Self>) -> &mut Permit<G> {
        self.project().permit
    }

    /// Drops the request or the service's future.
    #[inline(never)]
    pub(crate) fn close(self: Pin<&mut Self>) {
        let mut this = self.project();
        // In context, so that a breaker further in sees whose limit the call ran to.
        let _context = this.permit.deadlines().enter();
        this.state.set(State::Done);
    }

    pub(crate) fn is_closed(&self) -> bool {
        matches!(self.state, State::Done)
    }
}

impl<S, Req> Ungated<S, Req, S::Future>
where
    S: Service<Req, Error: Into<BoxError> + 'static> + Clone,
{
    #[inline(always)]
    pub(crate) fn now(service: &mut S, request: Req, protocol: &impl Inspect<Req>) -> Self {
        Self::start(service, request, protocol, Permit::new(None, None, Timeline::UNTIMED))
    }
}

impl<S, Req, G: Gate> Attempt<S, Req, S::Future, G>
where
    S: Service<Req, Error: Into<BoxError> + 'static>,
{
    /// Asks `gate`, and then starts. The attempt keeps the gate even if it is refused.
    #[inline(always)]
    pub(crate) fn through(
        gate: G,
        mut timeline: Timeline,
        service: &mut S,
        request: Req,
        protocol: &impl Inspect<Req>,
    ) -> Self
    where
        S: Clone,
    {
        let mut gate = ByValue::new(gate);
        match gate.get().admit(path_of(&request, protocol), &mut timeline).map(ByValue::new) {
            Ok(ticket) => {
                let permit =
                    Permit::new(Some(gate.into_inner()), Some(ticket.into_inner()), timeline);
                Self::start(service, request, protocol, permit)
            }
            Err(rejection) => Self::refused_by(Some(gate.into_inner()), rejection),
        }
    }

    /// Calls `service` now if it and the gate are both ready, as they nearly always are.
    #[inline(always)]
    pub(crate) fn start(
        service: &mut S,
        mut request: Req,
        protocol: &impl Inspect<Req>,
        permit: Permit<G>,
    ) -> Self
    where
        S: Clone,
    {
        let mut permit = ByValue::new(permit);
        let cx = &mut Context::from_waker(Waker::noop());
        match permit.get().poll_admitted(path_of(&request, protocol), cx) {
            Poll::Ready(Ok(())) => {}
            Poll::Ready(Err(error)) => {
                return Self::refused_by(permit.into_inner().cancel(), error);
            }
            Poll::Pending => {
                Progress::Queued.report();
                return Self {
                    state: State::Waiting(service.clone(), request),
                    permit: permit.into_inner(),
                };
            }
        }
        let _context = permit.get().deadlines().enter();
        // Before readiness, which may reserve something that only a call gives back.
        if !advertise_deadline(&mut request, protocol) {
            return Self::refused_by(permit.into_inner().cancel(), Error::too_late());
        }
        #[cfg(feature = "balance")]
        if let Err(error) = permit.get().direct::<S, _>(&mut request, protocol) {
            return Self::refused_by(permit.into_inner().cancel(), error);
        }
        permit.get().enter_service();
        let state = match service.poll_ready(cx) {
            Poll::Ready(Ok(())) => {
                let future = permit.get().with_replica(
                    ServiceType::of::<S>().is_layer(),
                    #[inline(always)]
                    || service.call(request),
                );
                permit.get().advance(Self::progress_inside());
                return Self { state: State::Running(future), permit: permit.into_inner() };
            }
            Poll::Ready(Err(error)) => {
                // By Tower's contract, that instance must not be used again.
                *service = service.clone();
                State::Refused(Error::new(error).unready())
            }
            // The polled instance may hold a place in a queue, so it is the one that waits.
            Poll::Pending => {
                let fresh = service.clone();
                State::Waiting(mem::replace(service, fresh), request)
            }
        };
        permit.get().advance(Progress::Unready);
        Self { state, permit: permit.into_inner() }
    }

    /// How far the service that was just called or polled has got. Only our layers can say.
    #[inline]
    fn progress_inside() -> Progress {
        let reported = Progress::reported();
        let is_sent = reported == Progress::Sent || !ServiceType::of::<S>().is_layer();
        if is_sent { Progress::Sent } else { reported }
    }

    /// Is ready with the response's head or the error. The gate has yet to hear of either.
    #[inline(always)]
    pub(crate) fn poll(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        protocol: &impl Inspect<Req>,
    ) -> Poll<Result<S::Response, Error>> {
        let was_sent = self.permit.timeline.progress == Progress::Sent;
        if !was_sent && let Err(error) = self.as_mut().poll_call(cx, protocol) {
            return Poll::Ready(Err(protocol.explain(error)));
        }
        let this = self.as_mut().project();
        if let Projection::Running(future) = this.state.project() {
            let _context = this.permit.deadlines().enter();
            let progress = this.permit.enter_service();
            // A layer inside may call `Connect` later, from a queue or for a retry.
            let may_call =
                ServiceType::of::<S>().is_layer() && !ServiceType::of::<S>().is_connect();
            let poll = this.permit.with_replica(
                may_call,
                #[inline(always)]
                || future.poll(cx),
            );
            this.permit.timeline.progress = progress;
            if !was_sent {
                Self::follow(this.permit);
            }
            if poll.is_ready() {
                // In context, since a client's own timeout may be one that we advertised.
                return poll.map_err(|error| protocol.explain(Error::from_service::<S>(error)));
            }
        }
        let error = ready!(this.permit.poll_cancel(cx));
        self.close();
        Poll::Ready(Err(protocol.explain(error)))
    }

    /// Catches up with a layer further in that was holding the attempt back.
    #[cold]
    fn follow(permit: &mut Permit<G>) {
        match permit.timeline.progress {
            Progress::Sent => Progress::Sent.report(),
            progress => {
                if progress == Progress::Queued {
                    permit.timeline.restart();
                }
                permit.advance(Self::progress_inside());
            }
        }
    }

    /// Calls the service, if it has yet to be called and both it and the gate are ready.
    #[inline(never)]
    fn poll_call(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        protocol: &impl Inspect<Req>,
    ) -> Result<(), Error> {
        let this = self.project();
        let (mut state, permit) = (this.state, this.permit);
        let (service, request) = match state.as_mut().project() {
            Projection::Running(_) => return Ok(()),
            Projection::Waiting(service, request) => (service, request),
            _ => {
                permit.timeline.progress.report();
                let Owned::Refused(error) = state.project_replace(State::Done) else {
                    panic!("a response future was polled after it ended")
                };
                return Err(error);
            }
        };
        if permit.timeline.progress == Progress::Queued {
            permit.timeline.restart();
            let admitted = permit.poll_admitted(path_of(request, protocol), cx);
            Progress::Queued.report();
            if admitted?.is_pending() {
                return Ok(());
            }
        }
        let _context = permit.deadlines().enter();
        permit.enter_service();
        let readiness = service.poll_ready(cx).map_err(|error| Error::new(error).unready());
        permit.advance(Progress::Unready);
        if readiness?.is_pending() {
            return Ok(());
        }
        let Owned::Waiting(mut service, mut request) = state.as_mut().project_replace(State::Done)
        else {
            unreachable!("it was waiting")
        };
        let is_late = Deadlines::current().earliest().has_passed();
        if is_late || !advertise_deadline(&mut request, protocol) {
            return Err(Error::too_late());
        }
        #[cfg(feature = "balance")]
        permit.direct::<S, _>(&mut request, protocol)?;
        permit.enter_service();
        let future =
            permit.with_replica(ServiceType::of::<S>().is_layer(), || service.call(request));
        state.set(State::Running(future));
        permit.advance(Self::progress_inside());
        Ok(())
    }
}

#[inline(always)]
pub(crate) fn path_of<'a, Req>(request: &'a Req, protocol: &impl Inspect<Req>) -> &'a str {
    protocol.route(request).map_or("", |(_, path)| path)
}

/// Writes the whole-call deadline into the request, if there is one. Says whether any time is left.
#[inline(always)]
fn advertise_deadline<Req>(request: &mut Req, protocol: &impl Inspect<Req>) -> bool {
    let deadline = Deadlines::current().whole_call();
    if deadline.is_never() {
        return true;
    }
    let left = deadline.since(Moment::now());
    if protocol.time_left(request).is_none_or(|stated| stated > left) {
        protocol.advertise(request, left);
    }
    !left.is_zero()
}
