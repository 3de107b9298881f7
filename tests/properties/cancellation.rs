//! Drops a call at each of its await points, through every layer, and finds everything returned.

use std::{
    future::poll_fn,
    io,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    task::Poll,
};

use axum::body::Body;
use futures_util::{FutureExt, StreamExt, TryFutureExt, future::BoxFuture, stream};
use http::{Request, Response};
use http_body_util::BodyExt;
use testbed::{Script, Step, ms, secs};
use tokio::time::{Instant, advance, sleep};
use tower::{Layer, Service, ServiceExt, util::BoxCloneSyncService};
use tower_seawall::{
    BoxError, BulkheadLayer, CircuitBreakerLayer, FallbackLayer, HedgeLayer, Http, LoopGuardLayer,
    Policy, RateLimitLayer, RetryLayer, ServerLayer, TimeoutLayer,
    breaker::{State, Trip},
    rate_limit::Rate,
};

type Dependency = BoxCloneSyncService<Request<Body>, Response<Body>, io::Error>;
type Caller = Box<dyn Fn() -> BoxFuture<'static, Result<(), BoxError>>>;

/// A body of two slow chunks, which holds `witness` for as long as it lives.
fn body(witness: Arc<()>) -> Body {
    Body::from_stream(stream::iter(["a", "b"]).then(move |chunk| {
        let witness = witness.clone();
        sleep(ms(1)).map(move |()| io::Result::Ok(chunk).inspect(|_| drop(witness)))
    }))
}

/// Reads the request, and then follows `script`.
fn dependency(script: &Script, witness: &Arc<()>) -> Dependency {
    let witness = Arc::downgrade(witness);
    BoxCloneSyncService::new(tower::service_fn({
        let script = script.clone();
        move |request: Request<Body>| {
            let (script, witness) = (script.clone(), witness.upgrade().unwrap());
            async move {
                request.into_body().collect().await.map_err(io::Error::other)?;
                script.oneshot(()).await.map(|_| Response::new(body(witness)))
            }
        }
    }))
}

fn caller<S, B>(stack: S, witness: &Arc<()>) -> Caller
where
    S: Service<
            Request<Body>,
            Response = Response<B>,
            Error: Into<BoxError> + Send,
            Future: Send + 'static,
        > + Clone
        + 'static,
    B: http_body::Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let witness = Arc::downgrade(witness);
    Box::new(move || {
        let call =
            stack.clone().call(Request::put("/").body(body(witness.upgrade().unwrap())).unwrap());
        call.map_err(Into::into)
            .and_then(|response| response.into_body().collect().map_ok(drop).map_err(Into::into))
            .boxed()
    })
}

struct Rig {
    call: Caller,
    breaker: Box<dyn Fn() -> State>,
    in_use: Box<dyn Fn() -> (usize, usize)>,
}

const RATE: fn() -> Rate = || Rate::per_second(100).burst(1).max_wait(secs(1));

fn separate_layers(dependency: Dependency, witness: &Arc<()>) -> Rig {
    let breaker = CircuitBreakerLayer::builder(Http::new(), "crm")
        .trip(Trip::consecutive(3))
        .cooldown(secs(1))
        .build()
        .unwrap();
    let bulkhead = BulkheadLayer::builder(Http::new(), 2).queue(9, secs(9)).build().unwrap();
    let replica = TimeoutLayer::http(secs(1)).layer(dependency.clone());
    let layers = (
        ServerLayer::http(),
        LoopGuardLayer::builder()
            .by(|request: &Request<Body>| request.uri().to_string())
            .repeats(100)
            .build()
            .unwrap(),
        FallbackLayer::builder(Http::new()).service("replica", replica).build().unwrap(),
        TimeoutLayer::http(secs(9)),
        RetryLayer::builder(Http::new()).max_attempts(2).seed(1).build().unwrap(),
        HedgeLayer::http(ms(40)),
        breaker.clone(),
        RateLimitLayer::http(RATE()),
        bulkhead.clone(),
        TimeoutLayer::http(ms(200)),
    );
    let in_use = move || (bulkhead.snapshot().in_flight, bulkhead.snapshot().queued);
    Rig {
        call: caller(layers.layer(dependency), witness),
        breaker: Box::new(move || breaker.state()),
        in_use: Box::new(in_use),
    }
}

fn policy(dependency: Dependency, witness: &Arc<()>) -> Rig {
    let layer = Policy::new("crm")
        .attempt_timeout(ms(200))
        .retry(|retry| retry.seed(1))
        .hedge(ms(40))
        .breaker(|breaker| breaker.trip(Trip::consecutive(4)).cooldown(secs(1)))
        .rate_limit(RATE())
        .bulkhead(|bulkhead| bulkhead.limit(2).adaptive(2..=2).queue(9, secs(9)))
        .http()
        .unwrap();
    let (call, breaker) =
        (caller(layer.layer(dependency), witness), layer.breakers("crm").remove(0).1);
    let in_use = move || {
        layer.snapshot()[0].keys[0].bulkhead.map(|slots| (slots.in_flight, slots.queued)).unwrap()
    };
    Rig { call, breaker: Box::new(move || breaker.state()), in_use: Box::new(in_use) }
}

/// Drops the call once it has been pending `limit` times, and says whether it was still unfinished.
async fn drop_after(limit: usize, call: impl Future) -> bool {
    let (mut call, pendings) = (pin!(call), AtomicUsize::new(0));
    poll_fn(|cx| match limit {
        0 => Poll::Ready(true),
        _ if call.as_mut().poll(cx).is_ready() => Poll::Ready(false),
        _ if pendings.fetch_add(1, SeqCst) + 1 == limit => Poll::Ready(true),
        _ => Poll::Pending,
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn call_dropped_at_any_await_point_returns_everything() {
    let slow = Step::OK.after(ms(30));
    // Past a full bulkhead, a hang, a hedge, a timeout, a retry and a failure; and as a probe.
    let stories =
        [(false, vec![slow, slow, Step::HANG, Step::FAIL, Step::FAIL, slow]), (true, vec![slow])];
    for rig in [separate_layers, policy] {
        for (is_probe, steps) in stories.clone() {
            let mut points = 0;
            loop {
                let (script, witness) = (Script::new([Step::FAIL]), Arc::new(()));
                let Rig { call, breaker, in_use } = rig(dependency(&script, &witness), &witness);
                while is_probe && breaker() == State::Closed {
                    let _ = call().await;
                }
                advance(secs(1)).await;
                script.set(steps.clone());
                let earlier = script.calls();
                let others = (0..if is_probe { 0 } else { 2 })
                    .map(|_| tokio::spawn(call()))
                    .collect::<Vec<_>>();
                let was_cut_short = drop_after(points, call()).await;
                futures_util::future::join_all(others).await;
                assert_eq!(
                    (in_use(), Arc::strong_count(&witness)),
                    ((0, 0), 1),
                    "after {points} polls"
                );

                // No probe's place, token or turn is still held, so a new call takes only its own time.
                script.set([Step::OK]);
                advance(secs(1)).await;
                let (start, before) = (Instant::now(), script.calls());
                call().await.unwrap();
                assert_eq!(
                    (start.elapsed(), script.calls()),
                    (ms(4), before + 1),
                    "after {points} polls"
                );
                if !was_cut_short {
                    println!("{points} await points");
                    assert_eq!(before - earlier, steps.len(), "the story did not run to its end");
                    break;
                }
                points += 1;
            }
        }
    }
}
