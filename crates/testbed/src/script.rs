//! A service that follows a script.

use std::{
    collections::VecDeque,
    io,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard},
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::time::{Instant, Sleep, sleep, sleep_until};
use tower::Service;

/// What a [`Script`] does with one call.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    delay: Duration,
    end: End,
}

#[derive(Clone, Copy, Debug)]
enum End {
    Ok,
    Fail(io::ErrorKind),
    Hang,
    Panic,
}

impl Step {
    /// Answers with the call's number, from 1.
    pub const OK: Self = Self::at_once(End::Ok);
    /// Fails with a reset that reads "call N failed".
    pub const FAIL: Self = Self::error(io::ErrorKind::ConnectionReset);
    /// Never answers.
    pub const HANG: Self = Self::at_once(End::Hang);
    /// Panics when polled.
    pub const PANIC: Self = Self::at_once(End::Panic);

    /// Fails with this kind of error.
    pub const fn error(kind: io::ErrorKind) -> Self {
        Self::at_once(End::Fail(kind))
    }

    /// Takes this long first.
    pub const fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    const fn at_once(end: End) -> Self {
        Self { delay: Duration::ZERO, end }
    }
}

/// Takes one [`Step`] for each call, and repeats the last for ever. Clones share the script.
///
/// It holds its callers to Tower's contract: an instance that was not itself polled ready panics.
#[derive(Debug)]
pub struct Script {
    state: Arc<Mutex<State>>,
    ready: bool,
    wait: Option<Pin<Box<Sleep>>>,
}

#[derive(Debug)]
struct State {
    steps: VecDeque<Step>,
    start: Instant,
    calls: Vec<Duration>,
    unready_until: Option<Instant>,
    broken: bool,
}

impl Script {
    /// Follows `steps`.
    pub fn new(steps: impl IntoIterator<Item = Step>) -> Self {
        let steps = steps.into_iter().collect();
        let state = State {
            steps,
            start: Instant::now(),
            calls: Vec::new(),
            unready_until: None,
            broken: false,
        };
        Self { state: Arc::new(Mutex::new(state)), ready: false, wait: None }
    }

    /// Follows `steps` from the next call on.
    pub fn set(&self, steps: impl IntoIterator<Item = Step>) {
        self.state().steps = steps.into_iter().collect();
    }

    /// Makes `poll_ready` pending for this long.
    pub fn unready_for(&self, time: Duration) {
        self.state().unready_until = Some(Instant::now() + time);
    }

    /// Makes `poll_ready` fail from now on.
    pub fn break_readiness(&self) {
        self.state().broken = true;
    }

    /// How many calls have reached it.
    pub fn calls(&self) -> usize {
        self.state().calls.len()
    }

    /// When each call reached it, from the moment that it was made.
    pub fn call_times(&self) -> Vec<Duration> {
        self.state().calls.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl Clone for Script {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), ready: false, wait: None }
    }
}

impl<Req> Service<Req> for Script {
    type Response = usize;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<usize>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let State { broken, unready_until, .. } = *self.state();
        if broken {
            return Poll::Ready(Err(io::Error::other("not ready")));
        }
        if let Some(until) = unready_until.filter(|until| Instant::now() < *until) {
            ready!(self.wait.insert(Box::pin(sleep_until(until))).as_mut().poll(cx));
        }
        self.ready = true;
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Req) -> Self::Future {
        assert!(std::mem::take(&mut self.ready), "called without being ready");
        let mut state = self.state();
        let now = state.start.elapsed();
        state.calls.push(now);
        let (number, step) = (state.calls.len(), state.steps[0]);
        if state.steps.len() > 1 {
            state.steps.pop_front();
        }
        let delay = (!step.delay.is_zero()).then(|| sleep(step.delay));
        Box::pin(async move {
            if let Some(delay) = delay {
                delay.await;
            }
            match step.end {
                End::Ok => Ok(number),
                End::Fail(kind) => Err(io::Error::new(kind, format!("call {number} failed"))),
                End::Hang => std::future::pending().await,
                // Without the panic hook, so that test output stays readable.
                End::Panic => std::panic::resume_unwind(Box::new("scripted panic")),
            }
        })
    }
}
