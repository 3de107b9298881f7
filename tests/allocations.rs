//! What the layers allocate, once warm. The counting allocator needs its own binary.

use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use http_body_util::BodyExt;
use testbed::Waits;
use tokio::runtime::Runtime;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, Error, ErrorKind, OnError, Policy, Protect, Replicas,
    RetryLayer, TimeoutLayer, balance::Connect, breaker::Trip, http::RepeatableBody,
};

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap()
}

fn four() -> (RetryLayer, CircuitBreakerLayer, BulkheadLayer, TimeoutLayer) {
    let timeout = TimeoutLayer::new(Duration::from_secs(60));
    (RetryLayer::on_error(), CircuitBreakerLayer::on_error("crm"), BulkheadLayer::new(1), timeout)
}

/// Counts the allocations of 1,000 calls that wait, each on a fresh clone, after one to warm up.
fn allocations<L, S>(layers: &L, expected: Option<ErrorKind>) -> u64
where
    L: Layer<Waits, Service = S>,
    S: Service<u32, Error = Error> + Clone,
{
    let (runtime, stack) = (runtime(), layers.layer(Waits));
    let calls = |count| {
        runtime.block_on(async {
            for request in 0..count {
                assert_eq!(
                    stack.clone().oneshot(request).await.err().map(|error| error.kind()),
                    expected
                );
            }
        });
    };
    calls(1);
    allocation_counter::measure(|| calls(1000)).count_total
}

#[test]
fn counter_sees_an_allocation() {
    let boxing =
        tower::layer::layer_fn(|inner| tower::util::BoxCloneService::new(four().layer(inner)));
    assert!(allocations(&boxing, None) >= 1000);
}

#[test]
fn healthy_call_allocates_nothing() {
    assert_eq!(allocations(&four(), None), 0);
}

#[test]
fn healthy_call_to_a_replica_allocates_nothing() {
    let policy = Policy::new("crm").replicas(Replicas::list(["http://crm"])).on_error().unwrap();
    let balanced = tower::layer::layer_fn(|_| policy.layer(Connect::new(|_| Ok(Waits))));
    assert_eq!(allocations(&balanced, None), 0);
}

#[test]
fn healthy_call_allocates_nothing_on_another_thread() {
    let layers = four();
    assert_eq!(std::thread::spawn(move || allocations(&layers, None)).join().unwrap(), 0);
}

#[test]
fn closure_allocates_nothing() {
    let (runtime, layers) = (runtime(), four());
    let call = || assert_eq!(runtime.block_on(layers.run(|| Waits.call(7))).unwrap(), 7);
    call();
    assert_eq!(allocation_counter::measure(call).count_total, 0);
}

#[test]
fn healthy_calls_do_not_clone_a_boxed_inner_service() {
    let (runtime, mut boxed) = (runtime(), tower::util::BoxCloneService::new(Waits));
    let mut retry = RetryLayer::on_error().layer(boxed.clone());
    let count = |call: &mut dyn FnMut()| {
        (0..2).for_each(|_| call());
        allocation_counter::measure(call).count_total
    };
    let bare = count(&mut || assert!(runtime.block_on(boxed.call(7)).is_ok()));
    assert_eq!(count(&mut || assert!(runtime.block_on(retry.call(7)).is_ok())), bare);
}

#[test]
fn open_breaker_allocates_nothing() {
    let mut layers = four();
    let breaker = CircuitBreakerLayer::builder(OnError::new(), "crm");
    layers.1 = breaker.trip(Trip::consecutive(1)).cooldown(Duration::MAX).build().unwrap();
    let failure = layers.1.layer(service_fn(|()| async { Err::<(), _>("down") })).oneshot(());
    failure.now_or_never().unwrap().unwrap_err();
    assert_eq!(allocations(&layers, Some(ErrorKind::CircuitOpen)), 0);
}

#[test]
fn full_bulkhead_allocates_nothing() {
    let layers = four();
    let _holder = layers.2.layer(Waits).call(0_u32);
    assert_eq!(allocations(&layers, Some(ErrorKind::BulkheadFull)), 0);
}

#[test]
fn four_layers_add_at_most_512_bytes_to_a_future() {
    let added = size_of_val(&four().layer(Waits).call(0_u32)) - size_of_val(&Waits.call(0_u32));
    let policy = Policy::new("crm").on_error().unwrap();
    let by_policy = size_of_val(&policy.layer(Waits).call(0_u32)) - size_of_val(&Waits.call(0_u32));
    println!("The four layers add {added} bytes, and a policy adds {by_policy}.");
    assert!(added <= 512 && by_policy <= 512);
}

#[test]
fn recording_of_tiny_frames_keeps_no_read_buffer_and_stays_near_its_limit() {
    for size in [0, 16] {
        let from_a_new_buffer =
            move || std::io::Result::Ok(Bytes::from(vec![0; 8192]).slice(..size));
        let mut body = Body::from_stream(futures_util::stream::repeat_with(from_a_new_buffer));
        let _spare = body.keep(256 * 1024);
        let read = || (0..100_000).for_each(|_| drop(body.frame().now_or_never().unwrap()));
        let most = allocation_counter::measure(read).bytes_max;
        assert!(most < 1536 * 1024, "{most}");
    }
}

/// The allocations that `layers` add to an HTTP or gRPC call, once warm.
fn added_to<L, B>(layers: L, request: fn() -> Request<Body>) -> u64
where
    L: Layer<Echo, Service: Service<Request<Body>, Response = Response<B>> + Clone>,
    B: http_body::Body,
{
    let runtime = runtime();
    fn count<S: Service<Request<Body>, Response = Response<B>> + Clone, B: http_body::Body>(
        runtime: &Runtime,
        stack: S,
        request: fn() -> Request<Body>,
    ) -> u64 {
        let call = || {
            runtime.block_on(async {
                assert!(
                    stack
                        .clone()
                        .oneshot(request())
                        .await
                        .ok()
                        .unwrap()
                        .into_body()
                        .collect()
                        .await
                        .is_ok()
                )
            })
        };
        call();
        allocation_counter::measure(call).count_total
    }
    count(&runtime, layers.layer(echo()), request) - count(&runtime, echo(), request)
}

type Echo = tower::util::MapResponse<Waits, fn(Request<Body>) -> Response<Body>>;

fn echo() -> Echo {
    Echo::new(Waits, |request| {
        Response::builder().header("grpc-status", 0).body(request.into_body()).unwrap()
    })
}

#[test]
fn http_and_grpc_allocate_only_for_replay() {
    let limit = Duration::from_secs(60);
    let http =
        || (CircuitBreakerLayer::http("crm"), BulkheadLayer::http(9), TimeoutLayer::http(limit));
    let grpc = (
        RetryLayer::grpc(),
        CircuitBreakerLayer::grpc("crm"),
        BulkheadLayer::grpc(9),
        TimeoutLayer::grpc(limit),
    );
    let empty = || Request::get("/").header("accept", "*/*").body(Body::empty()).unwrap();
    let stream = || Request::put("/").header("accept", "*/*").body(Body::from("hello")).unwrap();
    let policy = Policy::new("crm").http().unwrap();
    let added = [
        added_to(http(), stream),
        added_to((RetryLayer::http(), http()), empty),
        added_to((RetryLayer::http(), http()), stream),
        added_to(grpc, stream),
        added_to(&policy, empty),
        added_to(&policy, stream),
        added_to(Policy::new("crm").grpc().unwrap(), stream),
    ];
    assert_eq!(added, [0, 1, 3, 3, 1, 5, 5]);
}

#[test]
fn shedding_allocates_nothing() {
    let empty = || Request::get("/orders/7").body(Body::empty()).unwrap();
    assert_eq!(added_to(tower_seawall::ShedLayer::http(), empty), 0);
    assert_eq!(added_to(Policy::new("api").http_server().unwrap(), empty), 0);
}

#[test]
fn policy_allocates_nothing() {
    let policy = Policy::new("crm").on_error().unwrap();
    assert_eq!(allocations(&policy, None), 0);
    policy.breakers("crm")[0].1.force_open();
    assert_eq!(allocations(&policy, Some(ErrorKind::CircuitOpen)), 0);
}

#[test]
fn idle_key_takes_under_2_kib() {
    let policy = Policy::new("tools").on_error().unwrap();
    let mut service = policy.key_by(|key: &u32| Some(format!("tool-{key}").into())).layer(Waits);
    let runtime = runtime();
    let mut bytes_for_each_key = || {
        let call = |key| assert!(runtime.block_on(async { service.call(key).await }).is_ok());
        allocation_counter::measure(|| (0..1000).for_each(call)).bytes_current / 1000
    };
    let first = bytes_for_each_key();
    let second = std::thread::scope(|scope| scope.spawn(bytes_for_each_key).join().unwrap());
    println!(
        "An idle key takes {first} bytes, and {second} more once a second thread has used it."
    );
    assert!(first < 2048);
}

#[test]
fn watching_a_stream_takes_the_same_memory_for_ten_chunks_as_for_a_million() {
    const TOKEN: &str =
        "data: {\"choices\":[{\"delta\":{\"content\":\"tide\"}}],\"usage\":null}\n\n";
    let (runtime, policy) = (runtime(), Policy::llm("model").http().unwrap());
    let most_bytes = |count: usize, chunks: [&'static str; 2]| {
        let server = service_fn(|_| async {
            let chunks = chunks.into_iter().cycle().take(count).map(Ok::<_, Error>);
            let body = Body::from_stream(futures_util::stream::iter(chunks));
            Response::builder().header("content-type", "text/event-stream").body(body)
        });
        let read = async {
            let request = Request::post("/v1/chat/completions").body(()).unwrap();
            let mut body = policy.layer(server).oneshot(request).await.unwrap().into_body();
            while body.frame().await.transpose().unwrap().is_some() {}
        };
        allocation_counter::measure(|| runtime.block_on(read)).bytes_max
    };
    most_bytes(10, [TOKEN; 2]);
    assert_eq!(most_bytes(10, [TOKEN; 2]), most_bytes(1_000_000, [TOKEN; 2]));
    let halves = TOKEN.split_at(20).into();
    assert_eq!(most_bytes(10, halves), most_bytes(100_000, halves));
}
