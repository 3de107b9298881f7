//! Makes calls as fast as it can, in the same way for every contender.

use std::{
    future::poll_fn,
    hint::black_box,
    io,
    pin::pin,
    sync::{Arc, Barrier, LazyLock},
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::try_join_all;
use testbed::WaitOnce;
use tokio::{
    runtime::Runtime,
    task::{LocalSet, coop::unconstrained},
    time::Instant,
};
use tower::{Service, ServiceExt};

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
});

/// What the inner service is to do.
#[derive(Clone, Copy, Debug)]
pub struct Order {
    pub number: u64,
    pub waits: bool,
    pub fails: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Inner;

impl Service<Order> for Inner {
    type Response = u64;
    type Error = io::Error;
    type Future = WaitOnce<io::Result<u64>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, Order { number, waits, fails }: Order) -> Self::Future {
        WaitOnce::new(
            if fails { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok(number) },
            waits,
        )
    }
}

/// How the calls are made.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub threads: usize,
    /// Each call goes to a fresh clone of one shared stack, as in hyper and axum.
    pub clones: bool,
    pub in_flight: usize,
    /// This many tasks take turns through tokio's scheduler, as a server's connections do.
    pub tasks: Option<u64>,
}

impl Load {
    pub const ONE: Self = Self { threads: 1, clones: false, in_flight: 1, tasks: None };
}

/// Polls a future until it is ready, with the task's real waker, and with no trip through the
/// scheduler, whose cost is the same for all.
#[inline]
pub fn finish<F: Future>(future: F, cx: &mut Context<'_>) -> F::Output {
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(cx) {
            return output;
        }
    }
}

/// Times `work` on this many of the runtime's threads at once.
pub fn time<W>(threads: usize, mut work: impl FnMut() -> W) -> Duration
where
    W: FnMut(&mut Context<'_>) + Send + 'static,
{
    let start_together = Arc::new(Barrier::new(threads));
    let tasks = (0..threads).map(|_| {
        let (mut work, start_together) = (work(), start_together.clone());
        RUNTIME.spawn(unconstrained(poll_fn(move |cx| {
            start_together.wait();
            let start = Instant::now();
            work(cx);
            Poll::Ready(start.elapsed())
        })))
    });
    tasks.collect::<Vec<_>>().into_iter().map(|task| RUNTIME.block_on(task).unwrap()).max().unwrap()
}

/// Each task yields between its calls, so that no two calls in a row come from the same one.
fn in_turns<S, Req, R>(stack: &S, tasks: u64, calls: u64, request: &R) -> Duration
where
    S: Service<Req> + Clone + 'static,
    R: Fn(u64) -> (Req, bool) + Clone + 'static,
    Req: 'static,
{
    let (each, all, mut running) = (calls.div_ceil(tasks), LocalSet::new(), Vec::new());
    for _ in 0..tasks {
        let (mut stack, request) = (stack.clone(), request.clone());
        running.push(all.spawn_local(async move {
            for number in 0..each {
                let (request, succeeds) = black_box(request(number));
                assert_eq!((&mut stack).oneshot(request).await.is_ok(), succeeds);
                WaitOnce::new((), true).await;
            }
        }));
    }
    let start = Instant::now();
    all.block_on(&RUNTIME, try_join_all(running)).unwrap();
    start.elapsed().mul_f64(calls as f64 / (each * tasks) as f64)
}

/// Times calls to `stack`. `request` also says whether each should succeed, and that is checked.
pub fn drive<S, Req, R>(stack: S, load: Load, request: R) -> impl FnMut(u64) -> Duration
where
    S: Service<Req> + Clone + Send + Sync + 'static,
    R: Fn(u64) -> (Req, bool) + Clone + Send + 'static,
    Req: 'static,
{
    let shared = Arc::new(stack);
    move |calls| {
        if let Some(tasks) = load.tasks {
            return in_turns(&*shared, tasks, calls, &request);
        }
        // Whole batches are made, so the time is scaled back to the number that was asked for.
        let made = calls.next_multiple_of(load.in_flight as u64);
        let time = time(load.threads, || {
            let (shared, request) = (shared.clone(), request.clone());
            move |cx: &mut Context<'_>| {
                let mut own = S::clone(&shared);
                let mut start = |number, cx: &mut Context<'_>| {
                    let (request, succeeds) = black_box(request(number));
                    let mut fresh = load.clones.then(|| S::clone(&shared));
                    let stack = fresh.as_mut().unwrap_or(&mut own);
                    assert!(finish(poll_fn(|cx| stack.poll_ready(cx)), cx).is_ok());
                    (stack.call(request), succeeds)
                };
                if load.in_flight == 1 {
                    for number in 0..made {
                        let (call, succeeds) = start(number, cx);
                        assert_eq!(black_box(finish(call, cx)).is_ok(), succeeds);
                    }
                    return;
                }
                let mut batch: Vec<_> = (0..load.in_flight).map(|_| Box::pin(None)).collect();
                for _ in 0..made / load.in_flight as u64 {
                    for (number, place) in (0..).zip(&mut batch) {
                        place.set(Some(start(number, cx).0));
                        assert!(place.as_mut().as_pin_mut().unwrap().poll(cx).is_pending());
                    }
                    for place in &mut batch {
                        assert!(finish(place.as_mut().as_pin_mut().unwrap(), cx).is_ok());
                        place.set(None);
                    }
                }
            }
        });
        time.mul_f64(calls as f64 / made as f64)
    }
}
