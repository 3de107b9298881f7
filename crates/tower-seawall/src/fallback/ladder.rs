//! Rungs of different types as one list, so that none has to be boxed or `'static`.

use std::{future::Pending, time::Duration};

use futures_util::future::Either;

use super::{Degrade, Failure};
use crate::Error;

pub(crate) type Outcome<P, Res> = Result<<P as Degrade<Res>>::Answer, Error>;

/// One rung, or several in order.
pub trait Ladder<P: Degrade<Res>, Req, Res> {
    /// What it needs to remember of a request.
    type Note;
    /// A rung's work in progress. One that always answers at once never makes one.
    type Attempt: Future<Output = Outcome<P, Res>>;

    /// Looks at a request before the primary takes it.
    fn note(&self, protocol: &P, request: &Req) -> Self::Note;

    /// Sees an outcome that needs no fallback, from the primary or a rung that took the request.
    #[inline]
    fn learn(&self, _protocol: &P, _note: Self::Note, outcome: Outcome<P, Res>) -> Outcome<P, Res> {
        outcome
    }

    /// The request failed, and is known to have had no effect.
    fn dismiss(&self, _note: Self::Note) {}

    /// Starts the rung whose turn it is. `None` passes it over.
    fn start(
        &self,
        note: &Self::Note,
        turn: Turn<'_, P, Req>,
    ) -> Option<Started<Self::Attempt, P::Answer>>;
}

/// What a rung is started with.
pub struct Turn<'a, P, Req> {
    /// How many rungs come after this one.
    pub(super) from_end: usize,
    pub(super) protocol: &'a P,
    pub(super) previous: &'a Failure,
    /// Makes another copy of the request, if it is safe to send one.
    pub(super) request: &'a mut dyn FnMut() -> Option<Req>,
}

impl<P, Req> std::fmt::Debug for Turn<'_, P, Req> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Turn").field("previous", self.previous).finish_non_exhaustive()
    }
}

/// A rung that has taken its turn.
#[derive(Debug)]
pub enum Started<A, T> {
    /// It had an answer ready.
    Answered {
        /// The answer.
        answer: T,
        /// How old it is, if it is stale.
        age: Option<Duration>,
    },
    /// It is still at work.
    Working(A),
}

impl<A, T> Started<A, T> {
    pub(super) fn map<B>(self, wrap: impl FnOnce(A) -> B) -> Started<B, T> {
        match self {
            Self::Answered { answer, age } => Started::Answered { answer, age },
            Self::Working(attempt) => Started::Working(wrap(attempt)),
        }
    }
}

impl<P: Degrade<Res>, Req, Res> Ladder<P, Req, Res> for () {
    type Note = ();
    type Attempt = Pending<Outcome<P, Res>>;

    fn note(&self, _: &P, _: &Req) {}

    fn start(&self, (): &(), _: Turn<'_, P, Req>) -> Option<Started<Self::Attempt, P::Answer>> {
        None
    }
}

impl<P, Req, Res, Earlier, Last> Ladder<P, Req, Res> for (Earlier, Last)
where
    P: Degrade<Res>,
    Earlier: Ladder<P, Req, Res>,
    Last: Ladder<P, Req, Res>,
{
    type Note = (Earlier::Note, Last::Note);
    type Attempt = Either<Earlier::Attempt, Last::Attempt>;

    #[inline]
    fn note(&self, protocol: &P, request: &Req) -> Self::Note {
        (self.0.note(protocol, request), self.1.note(protocol, request))
    }

    #[inline]
    fn learn(&self, protocol: &P, note: Self::Note, outcome: Outcome<P, Res>) -> Outcome<P, Res> {
        self.1.learn(protocol, note.1, self.0.learn(protocol, note.0, outcome))
    }

    fn dismiss(&self, note: Self::Note) {
        self.0.dismiss(note.0);
        self.1.dismiss(note.1);
    }

    fn start(
        &self,
        note: &Self::Note,
        turn: Turn<'_, P, Req>,
    ) -> Option<Started<Self::Attempt, P::Answer>> {
        Some(match turn.from_end.checked_sub(1) {
            Some(from_end) => self.0.start(&note.0, Turn { from_end, ..turn })?.map(Either::Left),
            None => self.1.start(&note.1, turn)?.map(Either::Right),
        })
    }
}
