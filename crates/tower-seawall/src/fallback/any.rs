//! A ladder whose type names only the request and the response.

use std::any::Any;

use futures_core::future::BoxFuture;

use super::{
    Degrade,
    ladder::{Ladder, Outcome, Started, Turn},
};
use crate::plumbing::opaque_debug;

type AnyNote = Box<dyn Any + Send>;
type AnyAttempt<P, Res> = BoxFuture<'static, Outcome<P, Res>>;
type Erased<P, Req, Res> =
    dyn Ladder<P, Req, Res, Note = AnyNote, Attempt = AnyAttempt<P, Res>> + Send + Sync;

/// Rungs of any types. See [`FallbackBuilder::any_rungs`](super::FallbackBuilder::any_rungs).
pub struct AnyRungs<P: Degrade<Res>, Req, Res>(pub(super) Box<Erased<P, Req, Res>>);

opaque_debug!(AnyRungs<P, Req, Res> where P: Degrade<Res>);

impl<P: Degrade<Res>, Req, Res> Ladder<P, Req, Res> for AnyRungs<P, Req, Res> {
    type Note = AnyNote;
    type Attempt = AnyAttempt<P, Res>;

    fn note(&self, protocol: &P, request: &Req) -> AnyNote {
        self.0.note(protocol, request)
    }

    fn learn(&self, protocol: &P, note: AnyNote, outcome: Outcome<P, Res>) -> Outcome<P, Res> {
        self.0.learn(protocol, note, outcome)
    }

    fn dismiss(&self, note: AnyNote) {
        self.0.dismiss(note);
    }

    fn start(
        &self,
        note: &AnyNote,
        turn: Turn<'_, P, Req>,
    ) -> Option<Started<Self::Attempt, P::Answer>> {
        self.0.start(note, turn)
    }
}

pub(super) struct Erase<L>(pub(super) L);

const OWN: &str = "it is this ladder's own";

impl<P, Req: 'static, Res: 'static, L> Ladder<P, Req, Res> for Erase<L>
where
    P: Degrade<Res> + Send + 'static,
    L: Ladder<P, Req, Res, Note: Send, Attempt: Send> + 'static,
{
    type Note = AnyNote;
    type Attempt = AnyAttempt<P, Res>;

    fn note(&self, protocol: &P, request: &Req) -> AnyNote {
        Box::new(self.0.note(protocol, request))
    }

    fn learn(&self, protocol: &P, note: AnyNote, outcome: Outcome<P, Res>) -> Outcome<P, Res> {
        self.0.learn(protocol, *note.downcast().expect(OWN), outcome)
    }

    fn dismiss(&self, note: AnyNote) {
        self.0.dismiss(*note.downcast().expect(OWN));
    }

    fn start(
        &self,
        note: &AnyNote,
        turn: Turn<'_, P, Req>,
    ) -> Option<Started<Self::Attempt, P::Answer>> {
        let started = self.0.start(note.downcast_ref().expect(OWN), turn)?;
        Some(started.map(|attempt| Box::pin(attempt) as Self::Attempt))
    }
}
