//! The one copy of a request that all rungs share, made only if some rung takes requests.

use crate::protocol::{Repeat, Target};

/// Whether a ladder copies requests.
pub trait Copying<P, Req> {
    /// What is kept of a request.
    type Spare;

    /// See [`Repeat::keep_regardless`].
    fn keep(protocol: &P, request: &mut Req) -> Option<Self::Spare>;

    /// See [`Repeat::repeat`].
    fn repeat(protocol: &P, spare: &mut Self::Spare, attempts: u32) -> Option<Req>;

    /// See [`Repeat::target`].
    fn target<'a>(protocol: &P, spare: &'a Self::Spare) -> Target<'a>;
}

/// No rung takes the request, so it need not be repeatable.
#[derive(Debug)]
pub enum NoCopy {}

impl<P, Req> Copying<P, Req> for NoCopy {
    type Spare = Self;

    fn keep(_: &P, _: &mut Req) -> Option<Self> {
        None
    }

    fn repeat(_: &P, never: &mut Self, _: u32) -> Option<Req> {
        match *never {}
    }

    fn target<'a>(_: &P, never: &'a Self) -> Target<'a> {
        match *never {}
    }
}

/// Some rung takes the request.
#[derive(Debug)]
pub enum WithCopy {}

impl<P: Repeat<Req>, Req> Copying<P, Req> for WithCopy {
    type Spare = P::Spare;

    #[inline]
    fn keep(protocol: &P, request: &mut Req) -> Option<P::Spare> {
        protocol.keep_regardless(request)
    }

    fn repeat(protocol: &P, spare: &mut P::Spare, attempts: u32) -> Option<Req> {
        protocol.repeat(spare, attempts)
    }

    fn target<'a>(protocol: &P, spare: &'a P::Spare) -> Target<'a> {
        protocol.target(spare)
    }
}
