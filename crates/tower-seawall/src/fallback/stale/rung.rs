//! The stale rung, and what it keeps for any service.

use std::{future::Pending, hash::Hash, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{Kept, Key, Read, Scope, Store, Write};
use crate::{
    OnError, Standard,
    fallback::{
        Answer, Degrade,
        ladder::{Ladder, Outcome, Started, Turn},
    },
    protocol::{Classify, Inspect},
};

/// A rung that serves the last good answer.
#[derive(Debug)]
pub struct StaleRung<C, Q> {
    pub(super) caller: C,
    pub(super) question: Q,
    pub(super) store: Store,
}

impl<C, Q, P, Req, Res> Ladder<P, Req, Res> for StaleRung<C, Q>
where
    C: Identify<Req>,
    P: Remember<Req, Res, Q>,
{
    type Note = Option<P::Asked>;
    type Attempt = Pending<Outcome<P, Res>>;

    fn note(&self, protocol: &P, request: &Req) -> Self::Note {
        protocol.ask(request, self.caller.caller(request), &self.question, &self.store)
    }

    fn learn(&self, _: &P, note: Self::Note, outcome: Outcome<P, Res>) -> Outcome<P, Res> {
        match note {
            Some(asked) => P::remember(asked, outcome, &self.store),
            None => outcome,
        }
    }

    fn dismiss(&self, note: Self::Note) {
        note.into_iter().for_each(P::dismiss);
    }

    fn start(
        &self,
        note: &Self::Note,
        _: Turn<'_, P, Req>,
    ) -> Option<Started<Self::Attempt, P::Answer>> {
        self.store.evict();
        let (answer, age) = P::recall(note.as_ref()?, &self.store)?;
        Some(Started::Answered { answer, age: Some(age) })
    }
}

/// Who may be served an answer.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Caller {
    /// Every caller.
    Anyone,
    /// The caller with this key.
    Only(Key),
}

/// A way to name a request's caller.
pub trait Identify<Req> {
    /// `None` if the caller is unknown, and so gets no stale answer.
    fn caller(&self, request: &Req) -> Option<Caller>;
}

/// Says that every caller may see every answer.
#[derive(Clone, Copy, Debug)]
pub struct Public;

impl<Req> Identify<Req> for Public {
    fn caller(&self, _: &Req) -> Option<Caller> {
        Some(Caller::Anyone)
    }
}

impl<Req, K: Hash + Eq + Send + Sync + 'static, F: Fn(&Req) -> Option<K>> Identify<Req> for F {
    fn caller(&self, request: &Req) -> Option<Caller> {
        Some(Caller::Only(Key::new(self(request)?)))
    }
}

/// A way to say what a request asks for.
#[diagnostic::on_unimplemented(
    message = "a stale rung cannot look up requests of type `{Req}`",
    note = "make them `Clone`, `Hash` and `Eq`, or use `Stale::by`"
)]
pub trait Question<Req> {
    /// What tells this request from others.
    fn key(&self, request: &Req) -> Key;
}

#[diagnostic::do_not_recommend]
impl<Req: Clone + Hash + Eq + Send + Sync + 'static> Question<Req> for Standard {
    fn key(&self, request: &Req) -> Key {
        Key::new(request.clone())
    }
}

#[diagnostic::do_not_recommend]
impl<Req, K: Hash + Eq + Send + Sync + 'static, F: Fn(&Req) -> K> Question<Req> for F {
    fn key(&self, request: &Req) -> Key {
        Key::new(self(request))
    }
}

/// A protocol whose answers can be kept.
#[diagnostic::on_unimplemented(
    message = "the `{Self}` form of `FallbackLayer` cannot keep a `{Res}` for a `{Req}`",
    note = "a stale rung takes `Http`, without `Stale::by`, or `OnError` with `Clone` responses",
    note = "for gRPC, put it around a function that returns the decoded message"
)]
pub trait Remember<Req, Res, Q>: Degrade<Res> {
    /// What is noted of a request.
    type Asked;

    /// `None` if the request has nothing to do with the store.
    fn ask(
        &self,
        request: &Req,
        caller: Option<Caller>,
        question: &Q,
        store: &Store,
    ) -> Option<Self::Asked>;

    /// The request failed, and is known to have had no effect.
    fn dismiss(asked: Self::Asked);

    /// Brings the store up to date with an outcome that was no failure.
    fn remember(
        asked: Self::Asked,
        outcome: Outcome<Self, Res>,
        store: &Store,
    ) -> Outcome<Self, Res>;

    /// The last good answer, and its age.
    fn recall(asked: &Self::Asked, store: &Store) -> Option<(Self::Answer, Duration)>;
}

/// What is noted of a request to any service.
#[derive(Debug)]
pub struct Asked(Access);

#[derive(Debug)]
enum Access {
    Read { key: Key, read: Read, own: Scope },
    Write(Write),
}

impl<Req, Res, Q, C, I, R> Remember<Req, Res, Q> for OnError<C, I, R>
where
    Self: Inspect<Req> + Classify<Res>,
    Res: Clone + Send + Sync + 'static,
    Q: Question<Req>,
{
    type Asked = Asked;

    fn ask(
        &self,
        request: &Req,
        caller: Option<Caller>,
        question: &Q,
        store: &Store,
    ) -> Option<Asked> {
        let (question, scopes) = (question.key(request), &store.scopes);
        let everyones = scopes.of(&question);
        // An old answer to a write would claim that this one took place.
        if !self.is_idempotent(request) {
            return Some(Asked(Access::Write(Write::new(scopes, everyones))));
        }
        let key = Key::new((caller?, question));
        let own = scopes.of(&key);
        Some(Asked(Access::Read { key, read: scopes.begin_read(&[everyones, own]), own }))
    }

    fn dismiss(Asked(access): Asked) {
        if let Access::Write(write) = access {
            write.dismiss();
        }
    }

    fn remember(
        Asked(access): Asked,
        outcome: Outcome<Self, Res>,
        store: &Store,
    ) -> Outcome<Self, Res> {
        match (access, &outcome) {
            (Access::Read { key, read, .. }, Ok(Answer { value, degraded: None })) => {
                let answer = Arc::new(value.clone());
                store.keep(key, Kept { answer, read, received: Instant::now(), bytes: 0 });
            }
            (Access::Read { own, .. }, Err(_)) => store.scopes.invalidate(own),
            _ => {}
        }
        outcome
    }

    fn recall(Asked(access): &Asked, store: &Store) -> Option<(Answer<Res>, Duration)> {
        let Access::Read { key, .. } = access else { return None };
        let (value, age) = store.recall::<Res>(key)?;
        Some((Answer { value: Res::clone(&value), degraded: None }, age))
    }
}
