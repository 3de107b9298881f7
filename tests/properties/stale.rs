//! Reads, late body reads, writes and refusals from several callers, answered in any order.

use std::{cell::Cell, pin::Pin};

use axum::body::Body;
use futures_util::FutureExt;
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use proptest::{collection::vec, prelude::*, sample::select};
use tokio::sync::oneshot;
use tower::{Layer, Service, service_fn};
use tower_seawall::{Error, FallbackLayer, Http, fallback::Stale};

use crate::{check, poll_once};

/// Who asks for what. Two callers may differ in their token alone, or in another header alone.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Ask {
    token: u8,
    account: u8,
    record: u8,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Start(Ask, Op),
    /// The head of this call among those in flight arrives.
    Answer(usize),
    /// The caller reads this body among those that have arrived.
    ReadBody(usize),
    Outage(Ask),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Op {
    Read,
    Refused,
    Gone,
    Write,
    /// The caller stops waiting for this write.
    LostWrite,
}

fn request(Ask { token, account, record }: Ask, method: Method, trace: usize) -> Request<Body> {
    let head =
        Request::builder().method(method).uri(format!("/{record}")).header("traceparent", trace);
    head.header("authorization", u16::from(token))
        .header("x-account", u16::from(account))
        .body(Body::empty())
        .unwrap()
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    use Op::*;
    let ask = || {
        (0..2_u8, 0..2_u8, 0..2_u8).prop_map(|(token, account, record)| Ask {
            token,
            account,
            record,
        })
    };
    let op = select(&[Read, Read, Read, Read, Read, Read, Refused, Gone, Write, LostWrite]);
    let step = prop_oneof![
        (ask(), op).prop_map(|(ask, op)| Step::Start(ask, op)),
        (0..4_usize).prop_map(Step::Answer),
        (0..4_usize).prop_map(Step::ReadBody),
        ask().prop_map(Step::Outage),
    ];
    vec(step, 0..120)
}

/// Runs `steps`, and says how many stale answers were served. `same_caller` says whom a refusal binds.
async fn run<L, B>(layer: L, steps: &[Step], same_caller: fn(Ask, Ask) -> bool) -> usize
where
    L: Layer<Primary, Service: Service<Request<Body>, Response = Response<B>, Error = Error>>,
    B: http_body::Body<Error: std::fmt::Debug>,
{
    let start = |request: Request<Body>| {
        let (answer, answered) = oneshot::channel();
        (Box::pin(layer.layer(primary(answered)).call(request)), answer)
    };
    let text = |body: B| body.collect().now_or_never().unwrap().unwrap().to_bytes();
    let (mut in_flight, mut bodies, mut served) = (Vec::new(), Vec::new(), 0);
    // Each write or refusal that was seen: when, by whom, and what.
    let mut seen: Vec<(usize, Ask, Op)> = Vec::new();
    for (now, step) in steps.iter().enumerate() {
        match *step {
            Step::Start(ask, op) => {
                let is_write = matches!(op, Op::Write | Op::LostWrite);
                let method = if is_write { Method::DELETE } else { Method::GET };
                in_flight.push((start(request(ask, method, now)), now, ask, op));
            }
            Step::Answer(which) if which < in_flight.len() => {
                let ((mut call, answer), began, ask, op): (
                    (Pin<Box<_>>, oneshot::Sender<_>),
                    _,
                    _,
                    _,
                ) = in_flight.remove(which);
                seen.extend((op != Op::Read).then_some((now, ask, op)));
                let status = match op {
                    Op::LostWrite => continue,
                    Op::Read | Op::Write => 200,
                    Op::Refused => 403,
                    Op::Gone => 404,
                };
                let response = Response::builder().status(status).body(began.to_string().into());
                answer.send(response.unwrap()).unwrap();
                bodies.push(poll_once(&mut call).unwrap().unwrap().into_body());
            }
            Step::ReadBody(which) if which < bodies.len() => drop(text(bodies.remove(which))),
            Step::Outage(ask) => {
                let (mut call, _) = start(request(ask, Method::GET, now));
                let Ok(stale) = poll_once(&mut call).unwrap() else { continue };
                let began: usize =
                    str::from_utf8(&text(stale.into_body())).unwrap().parse().unwrap();
                assert!(
                    matches!(steps[began], Step::Start(own, Op::Read) if own == ask),
                    "step {now}"
                );
                let outdates = |&(when, by, op): &(usize, Ask, Op)| {
                    when > began
                        && by.record == ask.record
                        && (op != Op::Refused || same_caller(by, ask))
                };
                assert!(!seen.iter().any(outdates), "step {now} got the answer to step {began}");
                served += 1;
            }
            Step::Answer(_) | Step::ReadBody(_) => {}
        }
    }
    served
}

type Primary =
    tower::util::BoxCloneService<Request<Body>, Response<Body>, oneshot::error::RecvError>;

/// Gives the one response that is sent to it, or fails if there will be none.
fn primary(answered: oneshot::Receiver<Response<Body>>) -> Primary {
    let answered = std::sync::Arc::new(std::sync::Mutex::new(Some(answered)));
    Primary::new(service_fn(move |_| answered.lock().unwrap().take().unwrap()))
}

#[test]
fn stale_answer_is_the_callers_own_and_no_older_than_a_write_or_refusal() {
    let served = [Cell::new(0), Cell::new(0)];
    check(steps(), async |steps| {
        let builder = || FallbackLayer::builder(Http::new());
        let token = |request: &Request<Body>| request.headers().get("authorization").cloned();
        let public = builder().stale("stale", Stale::public()).build().unwrap();
        let per_caller = builder().stale("stale", Stale::per_caller(token)).build().unwrap();
        served[0]
            .update(|served| served + run(&public, &steps, |_, _| true).now_or_never().unwrap());
        let own = run(&per_caller, &steps, |a, b| a.token == b.token).await;
        served[1].update(|served| served + own);
    });
    assert!(served.iter().all(|served| served.get() > 100), "too few were served: {served:?}");
}
