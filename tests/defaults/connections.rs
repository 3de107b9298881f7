//! Blame for what happens below HTTP, and for gRPC's statuses, on real sockets.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, StatusCode};
use http_body_util::Empty;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use testbed::{
    grpc::{Echo, EchoClient, EchoServer, channel, incoming, note},
    http::Upstream,
    ms, secs,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::sleep,
};
use tonic::{Code, Status, transport::Server};
use tower::{Layer, ServiceExt};
use tower_seawall::{BulkheadLayer, CircuitBreakerLayer, Policy, RetryLayer, TimeoutLayer};

/// Runs `$body` with a policy, and then with the four layers.
macro_rules! with_both {
    ($form:ident, |$layer:ident, $snapshot:ident| $body:block) => {{
        let $layer = Policy::new("crm").$form().unwrap();
        let $snapshot = || {
            let all = $layer.breakers("crm").into_iter().map(|(_, it)| it.snapshot());
            all.max_by_key(|it| it.failures).unwrap()
        };
        $body
        let breaker = CircuitBreakerLayer::$form("crm");
        let $layer =
            (RetryLayer::$form(), &breaker, BulkheadLayer::$form(64), TimeoutLayer::$form(secs(10)));
        let $snapshot = || breaker.snapshot();
        $body
    }};
}

#[tokio::test]
async fn deadline_exceeded_trips_if_no_caller_set_a_deadline() {
    let echo = Echo::new(|_, _| async {
        sleep(ms(10)).await;
        Err(Status::deadline_exceeded("the database was slow"))
    });
    let url = echo.serve().await;
    with_both!(grpc, |layer, snapshot| {
        let mut client = EchoClient::new(layer.layer(channel(&url)));
        for _ in 0..12 {
            assert_eq!(client.unary(note("a")).await.unwrap_err().code(), Code::DeadlineExceeded);
        }
        assert_eq!(snapshot().trips, 1);
    });
}

#[tokio::test]
async fn proxys_status_counts_as_the_grpc_code_that_it_maps_to() {
    for (status, code, failures) in [
        (400, Code::Internal, 1),
        (401, Code::Unauthenticated, 0),
        (403, Code::PermissionDenied, 0),
        (404, Code::Unimplemented, 0),
        (418, Code::Unknown, 1),
        (429, Code::Unavailable, 0),
        (500, Code::Unknown, 1),
        (502, Code::Unavailable, 1),
    ] {
        let status = StatusCode::from_u16(status).unwrap();
        // tonic reads a page as a broken message.
        for (page, code) in [("", code), ("<html>", Code::Internal)] {
            let proxy = Upstream::start(move |_, _| async move { (status, page) }).await;
            with_both!(grpc, |layer, snapshot| {
                let mut client = EchoClient::new(layer.layer(channel(&proxy.url(""))));
                let seen = client.unary(note("a")).await.unwrap_err().code();
                assert_eq!((seen, snapshot().failures), (code, failures), "{status} {page}");
            });
        }
    }
}

#[tokio::test]
async fn call_on_a_connection_past_its_age_succeeds_once_while_a_stream_holds_it_open() {
    with_both!(grpc, |layer, snapshot| {
        let (echo, (connections, url)) = (Echo::new(|_, _| async { Ok(()) }), incoming().await);
        let server = Server::builder().max_connection_age(ms(50));
        tokio::spawn(server.serve_with_incoming(EchoServer::new(echo.clone()), connections));
        let mut client = EchoClient::new(layer.layer(channel(&url)));
        let _stream = client.download(note("hang")).await.unwrap();
        sleep(ms(150)).await;
        client.unary(note("charge")).await.unwrap();
        assert_eq!((echo.hits(), snapshot().failures), (2, 0));
    });
}

#[tokio::test]
async fn tls_alert_is_a_connect_error_only_if_it_tells_of_the_peers_own_trouble() {
    const HANDSHAKE_FAILURE: u8 = 40;
    const PROTOCOL_VERSION: u8 = 70;
    const INTERNAL_ERROR: u8 = 80;
    #[expect(deprecated, reason = "ring builds in seconds, and this handshake is meant to fail")]
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let trust = rustls::ClientConfig::builder_with_provider(ring)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    let connector = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(trust).https_only();
    let client = Client::builder(TokioExecutor::new()).build(connector.enable_http1().build());

    for (alert, hits, failures) in
        [(INTERNAL_ERROR, 3, 3), (HANDSHAKE_FAILURE, 1, 0), (PROTOCOL_VERSION, 1, 0)]
    {
        with_both!(http, |layer, snapshot| {
            let peer = Upstream::raw(move |_, mut stream| async move {
                assert!(stream.read(&mut [0; 4096]).await.unwrap() > 0);
                stream.write_all(&[21, 3, 3, 0, 2, 2, alert]).await.unwrap();
                _ = stream.read_to_end(&mut Vec::new()).await;
            })
            .await;
            let post = Request::post(peer.url("/").replace("http", "https"));
            let post = post.body(Empty::<Bytes>::new()).unwrap();
            assert!(layer.layer(client.clone()).oneshot(post).await.is_err());
            assert_eq!((peer.hits(), snapshot().failures), (hits, failures), "alert {alert}");
        });
    }
}
