use testbed::{
    grpc::{Echo, note},
    http::Upstream,
    ms,
};
use tokio::io::AsyncReadExt;
use tonic::{Code, Status};
use tower_seawall::{Error, ErrorKind, Grpc, TimeoutLayer, Verdict};

use crate::{Layers, every_method};

async fn hits_and_failures(grpc: Grpc, code: Code) -> (usize, u64) {
    let (echo, layers) = (Echo::failing(9, Status::new(code, "")), Layers::new(grpc));
    assert_eq!(layers.client(&echo.serve().await).unary(note("a")).await.unwrap_err().code(), code);
    (echo.hits(), layers.failures())
}

#[tokio::test]
async fn each_code_is_retried_and_counted_as_documented() {
    for code in (1..=16).map(Code::from_i32) {
        let expected = match code {
            Code::Unavailable => (3, 3),
            Code::Unknown | Code::DeadlineExceeded | Code::Internal | Code::DataLoss => (1, 1),
            _ => (1, 0),
        };
        assert_eq!(hits_and_failures(every_method(), code).await, expected, "{code:?}");
    }
}

#[tokio::test]
async fn settings_widen_what_is_retried() {
    assert_eq!(
        hits_and_failures(every_method().retry_server_errors(), Code::Internal).await,
        (3, 3)
    );
    let aborted = every_method()
        .classify(|outcome| (outcome.ok()?["grpc-status"] == "10").then_some(Verdict::THROTTLED));
    assert_eq!(hits_and_failures(aborted, Code::Aborted).await, (3, 0));
}

#[tokio::test]
async fn failure_in_real_trailers_is_counted_not_retried_and_arrives_intact() {
    let (echo, layers) = (Echo::new(|_, _| async { Ok(()) }), Layers::idempotent());
    let mut words =
        layers.client(&echo.serve().await).download(note("one fail")).await.unwrap().into_inner();
    assert_eq!(words.message().await.unwrap(), Some(note("one")));
    let status = words.message().await.unwrap_err();
    assert_eq!((status.code(), status.message()), (Code::Unavailable, "failed mid-stream"));
    assert_eq!((echo.hits(), layers.failures(), layers.bulkhead.snapshot().in_flight), (1, 1, 0));
}

#[tokio::test]
async fn servers_status_keeps_its_code_message_and_details() {
    let sent =
        Status::with_details(Code::Unavailable, "zone is draining: 100%", vec![1, 2, 3].into());
    let url = Echo::failing(9, sent.clone()).serve().await;
    let seen = Layers::idempotent().client(&url).unary(note("a")).await.unwrap_err();
    assert_eq!(
        (seen.code(), seen.message(), seen.details()),
        (sent.code(), sent.message(), sent.details())
    );
}

#[tokio::test]
async fn our_errors_reach_the_caller_as_their_codes() {
    let url =
        Echo::new(
            |hit, _| async move { if hit == 1 { Ok(()) } else { std::future::pending().await } },
        )
        .serve()
        .await;
    let layers = Layers::new(Grpc::new());
    let told = |status: Status| (status.code(), Error::find(&status).map(Error::kind));

    let stream = layers.client(&url).download(note("hang")).await.unwrap();
    let full = layers.client(&url).unary(note("a")).await.unwrap_err();
    assert_eq!(told(full), (Code::ResourceExhausted, Some(ErrorKind::BulkheadFull)));
    drop(stream);

    let layers = Layers { timeout: TimeoutLayer::grpc(ms(30)), ..layers };
    let late = layers.client(&url).unary(note("a")).await.unwrap_err();
    assert_eq!(told(late), (Code::DeadlineExceeded, Some(ErrorKind::Timeout)));

    layers.breaker.force_open();
    let open = layers.client(&url).unary(note("a")).await.unwrap_err();
    assert_eq!(open.message(), "echo is unavailable");
    assert_eq!(told(open), (Code::Unavailable, Some(ErrorKind::CircuitOpen)));
}

#[tokio::test]
async fn proxys_503_is_retried() {
    let (proxy, layers) = (Upstream::statuses(&[503]).await, Layers::idempotent());
    assert!(layers.client(&proxy.url("")).unary(note("a")).await.is_err());
    assert_eq!((proxy.hits(), layers.failures()), (3, 3));
}

#[tokio::test]
async fn broken_connection_is_unavailable_and_not_retried_for_a_write() {
    let server = Upstream::raw(|_, mut stream| async move {
        let mut received = Vec::new();
        while !received.windows(6).any(|bytes| bytes == b"charge") {
            assert!(stream.read_buf(&mut received).await.unwrap() > 0);
        }
    })
    .await;
    let layers = Layers::new(Grpc::new());
    let status = layers.client(&server.url("")).unary(note("charge")).await.unwrap_err();
    assert_eq!((status.code(), server.hits(), layers.failures()), (Code::Unavailable, 1, 1));
}
