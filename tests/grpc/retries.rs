use std::sync::{Arc, Mutex};

use futures_util::{TryStreamExt, stream};
use testbed::{
    grpc::{Echo, EchoClient, channel, note},
    http::closed_port,
    ms,
};
use tonic::{Code, Request, Status};
use tower::{Layer, ServiceExt, service_fn, util::BoxCloneSyncService};
use tower_seawall::{Grpc, RetryLayer, event::Event, http::Idempotent};

use crate::{Layers, every_method, retry_every, unavailable};

/// Makes one call of each kind under `tokio::spawn`. Each fails twice before it gets through.
macro_rules! assert_all_four_kinds_retry {
    ($wrap:expr) => {
        let echo =
            Echo::new(
                |hit, _| async move { if hit % 3 == 0 { Ok(()) } else { Err(unavailable()) } },
            );
        let layers = Layers::idempotent();
        let mut client = EchoClient::new($wrap(layers.stack(&echo.serve().await)));
        let calls = async move {
            let notes = || stream::iter([note("a"), note("b")]);
            assert_eq!(client.unary(note("a")).await?.into_inner(), note("a"));
            assert_eq!(client.upload(notes()).await?.into_inner(), note("ab"));
            let words: Vec<_> =
                client.download(note("a b")).await?.into_inner().try_collect().await?;
            let replies: Vec<_> = client.chat(notes()).await?.into_inner().try_collect().await?;
            Ok::<_, Status>([words, replies])
        };
        assert_eq!(
            tokio::spawn(calls).await.unwrap().unwrap(),
            [[note("a"), note("b")], [note("a"), note("b")]]
        );
        assert_eq!((echo.hits(), layers.failures()), (12, 8));
    };
}

#[tokio::test]
async fn all_four_kinds_are_retried() {
    assert_all_four_kinds_retry!(std::convert::identity);
}

#[tokio::test]
async fn all_four_kinds_are_retried_through_a_boxed_stack() {
    assert_all_four_kinds_retry!(BoxCloneSyncService::new);
}

#[tokio::test]
async fn methods_and_calls_opt_in() {
    let echo = Echo::failing(usize::MAX, unavailable());
    let mut client =
        Layers::new(Grpc::new().idempotent(["/testbed.Echo/Download"])).client(&echo.serve().await);
    client.unary(note("a")).await.unwrap_err();
    assert_eq!(echo.hits(), 1);
    client.download(note("a")).await.unwrap_err();
    assert_eq!(echo.hits(), 4);

    let mut request = Request::new(note("a"));
    request.extensions_mut().insert(Idempotent(true));
    client.unary(request).await.unwrap_err();
    assert_eq!(echo.hits(), 7);
}

#[tokio::test]
async fn call_that_was_never_sent_is_always_retried() {
    let layers = Layers::new(Grpc::new());
    let status = layers.client(&closed_port()).unary(note("a")).await.unwrap_err();
    assert_eq!((status.code(), layers.failures()), (Code::Unavailable, 3));
}

#[tokio::test]
async fn write_is_not_repeated_by_a_service_whose_second_call_was_never_sent() {
    let echo = Echo::failing(0, unavailable());
    let (first, second) = (channel(&echo.serve().await), channel(&closed_port()));
    let write_then_audit = service_fn(move |write: http::Request<tonic::body::Body>| {
        let (first, second) = (first.clone(), second.clone());
        async move {
            first.oneshot(write).await?;
            second.oneshot(http::Request::default()).await
        }
    });
    let mut client = EchoClient::new(RetryLayer::grpc().layer(write_then_audit));
    assert_eq!(client.unary(note("a")).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(echo.hits(), 1);
}

#[tokio::test]
async fn each_retry_says_how_many_came_before() {
    let echo = Echo::failing(2, unavailable());
    Layers::idempotent().client(&echo.serve().await).unary(note("a")).await.unwrap();
    assert_eq!(echo.seen("grpc-previous-rpc-attempts"), [None, Some("1".into()), Some("2".into())]);
}

#[tokio::test]
async fn messages_past_the_cap_go_once() {
    for (size, hits) in [(1_000, 3), (2_000, 1)] {
        let echo = Echo::failing(usize::MAX, unavailable());
        let mut client = Layers::new(every_method().replay_limit(4096)).client(&echo.serve().await);
        let status =
            client.upload(stream::iter(vec![note("x".repeat(size)); 4])).await.unwrap_err();
        assert_eq!((status.message(), echo.hits()), ("restarting", hits));
    }
}

#[tokio::test]
async fn two_way_stream_flows_with_no_wait_for_its_end() {
    let (send, mut outgoing) = tokio::sync::mpsc::unbounded_channel();
    send.send(note("first")).unwrap();
    let mut client = Layers::idempotent().client(&Echo::failing(1, unavailable()).serve().await);
    let mut replies =
        client.chat(stream::poll_fn(move |cx| outgoing.poll_recv(cx))).await.unwrap().into_inner();
    assert_eq!(replies.message().await.unwrap(), Some(note("first")));
    // Far past the replay cap.
    for turn in 0..100 {
        let long = note(turn.to_string().repeat(4096));
        send.send(long.clone()).unwrap();
        assert!(replies.message().await.unwrap() == Some(long));
    }
    drop(send);
    assert_eq!(replies.message().await.unwrap(), None);
}

#[tokio::test]
async fn pushback_sets_the_exact_wait_or_stops_the_retries() {
    let cases: [(Code, &[&str], &[u64]); 9] = [
        (Code::Unavailable, &["25"], &[25, 25]),
        (Code::Unavailable, &["0"], &[0, 0]),
        (Code::Unavailable, &["-1"], &[]),
        (Code::Unavailable, &["soon"], &[]),
        (Code::Unavailable, &["2147483648"], &[]),
        (Code::Unavailable, &["5", "5"], &[]),
        (Code::ResourceExhausted, &["5"], &[5, 5]),
        (Code::ResourceExhausted, &[], &[]),
        (Code::Internal, &["5"], &[]),
    ];
    for (code, pushbacks, expected) in cases {
        let mut status = Status::new(code, "");
        for pushback in pushbacks {
            status.metadata_mut().append("grpc-retry-pushback-ms", pushback.parse().unwrap());
        }
        let waits = Arc::new(Mutex::new(Vec::new()));
        let record = waits.clone();
        let retry = retry_every(ms(10), every_method()).on_event(move |event| {
            if let Event::Retrying { delay, .. } = event {
                record.lock().unwrap().push(delay.as_millis() as u64);
            }
        });
        let layers = Layers { retry: retry.build().unwrap(), ..Layers::idempotent() };
        layers.client(&Echo::failing(9, status).serve().await).unary(note("a")).await.unwrap_err();
        assert_eq!(*waits.lock().unwrap(), expected, "{code:?} {pushbacks:?}");
    }
}
