use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use axum::response::Redirect;
use bytes::Bytes;
use futures_util::stream;
use http::{Method, Request, Response, Version};
use http_body_util::Empty;
use hyper_util::rt::TokioExecutor;
use testbed::{
    http::{Upstream, closed_port},
    ms,
};
use tokio::io::AsyncReadExt;
use tower::{Layer, ServiceExt, service_fn};
use tower_seawall::{ErrorKind, Http, TimeoutLayer};

use crate::clients::{Client, Layers, with_both_clients};

fn over_http2(http: Http) -> Layers {
    Layers { version: Version::HTTP_2, ..Layers::new(http) }
}

async fn hangs_up() -> Upstream {
    Upstream::raw(|_, mut stream| async move {
        assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
    })
    .await
}

async fn hangs() -> Upstream {
    Upstream::start(|_, _| std::future::pending::<()>()).await
}

with_both_clients! {
    async fn post_that_the_server_read_before_hanging_up_is_sent_once(client) {
        let (upstream, layers) = (hangs_up().await, Layers::new(Http::new().redirects_off()));
        client.behind(&layers).post(&upstream.url("/")).await.unwrap_err();
        assert_eq!((upstream.hits(), layers.failures()), (1, 1));
    }

    async fn get_that_the_server_hung_up_on_is_retried(client) {
        let upstream = hangs_up().await;
        assert!(client.behind(&Layers::default()).get(&upstream.url("/")).await.unwrap_err().gave_up());
        assert_eq!(upstream.hits(), 3);
    }

    async fn post_to_a_closed_port_is_retried_unless_a_redirect_could_explain_it(client) {
        let (unsure, sure) = (Layers::default(), Layers::new(Http::new().redirects_off()));
        for layers in [&unsure, &sure] {
            client.behind(layers).post(&closed_port()).await.unwrap_err();
        }
        assert_eq!((unsure.failures(), sure.failures()), (if client == Client::Hyper { 3 } else { 1 }, 3));
    }

    async fn refused_stream_is_retried_for_any_method_and_other_resets_are_not(client) {
        for (reason, streams) in [(h2::Reason::REFUSED_STREAM, 3), (h2::Reason::INTERNAL_ERROR, 1)] {
            let seen = Arc::new(AtomicUsize::new(0));
            let count = seen.clone();
            let upstream = Upstream::raw(move |_, stream| {
                let count = count.clone();
                async move {
                    let mut connection = h2::server::handshake(stream).await.unwrap();
                    while let Some(Ok((_, mut respond))) = connection.accept().await {
                        count.fetch_add(1, SeqCst);
                        respond.send_reset(reason);
                    }
                }
            })
            .await;
            client.behind(&over_http2(Http::new().redirects_off())).post(&upstream.url("/")).await.unwrap_err();
            assert_eq!(seen.load(SeqCst), streams, "{reason}");
        }
    }

    async fn goaway_lets_a_post_retry_only_if_its_stream_is_above_the_last_id(client) {
        for (last_id, connections) in [(0, 1 + 3), (1, 1)] {
            let upstream = Upstream::raw(move |_, mut stream| async move {
                use tokio::io::AsyncWriteExt;
                const SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];
                let goaway = [0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, last_id, 0, 0, 0, 0];
                stream.write_all(&SETTINGS).await.unwrap();
                let mut received = Vec::new();
                while !received.windows(4).any(|bytes| bytes == b"card") {
                    assert!(stream.read_buf(&mut received).await.unwrap() > 0);
                }
                stream.write_all(&goaway).await.unwrap();
                tokio::time::sleep(ms(50)).await;
            })
            .await;
            client.behind(&over_http2(Http::new().redirects_off())).post(&upstream.url("/")).await.unwrap_err();
            assert_eq!(upstream.hits(), connections, "last id {last_id}");
        }
    }

    async fn bad_url_is_neither_retried_nor_counted(client) {
        let layers = Layers::default();
        let url = closed_port().replace("http", "ftp");
        assert!(!client.behind(&layers).get(&url).await.unwrap_err().gave_up());
        assert_eq!((layers.failures(), layers.retry.budget().unwrap().available()), (0, 100.0));
    }

    async fn failure_of_the_requests_own_body_is_neither_retried_nor_counted(client) {
        for layers in [Layers::default(), over_http2(Http::new())] {
            let upstream = Upstream::start(|_, request| async {
                let _ = axum::body::to_bytes(request.into_body(), usize::MAX).await;
                std::future::pending::<()>().await
            })
            .await;
            let broken = stream::iter([Ok("half"), Err(io::Error::from(io::ErrorKind::ConnectionReset))]);
            let sent = client.behind(&layers).send(Method::PUT, &upstream.url("/"), reqwest::Body::wrap_stream(broken)).await;
            assert_eq!((sent.unwrap_err().gave_up(), layers.failures()), (false, 0));
        }
    }

    async fn hang_is_timed_out_counted_and_retried_only_if_idempotent(client) {
        let upstream = hangs().await;
        let layers = Layers { timeout: TimeoutLayer::http(ms(30)), ..Layers::default() };
        assert_eq!(client.behind(&layers).get(&upstream.url("/")).await.unwrap_err().kind(), ErrorKind::Timeout);
        assert_eq!(layers.failures(), 3);
        assert_eq!(client.behind(&layers).post(&upstream.url("/")).await.unwrap_err().kind(), ErrorKind::Timeout);
        assert_eq!((layers.failures(), layers.bulkhead.snapshot().in_flight), (4, 0));
    }
}

#[tokio::test]
async fn post_that_took_effect_and_redirects_to_a_closed_port_is_sent_once() {
    let elsewhere = closed_port();
    let upstream = Upstream::start(move |_, _| std::future::ready(Redirect::to(&elsewhere))).await;
    // The second keeps a spare request, so only the verdict stands between it and a second POST.
    for http in [Http::new(), Http::new().classify(|_| None)] {
        let error =
            Client::Reqwest.behind(&Layers::new(http)).post(&upstream.url("/")).await.unwrap_err();
        assert!(error.downcast_ref::<reqwest::Error>().unwrap().is_connect());
    }
    assert_eq!(upstream.hits(), 2);
}

#[tokio::test]
async fn reqwests_own_timeout_reads_as_a_timeout_and_stays_reachable() {
    let (upstream, layers) = (hangs().await, Layers::default());
    let client = reqwest::Client::builder().no_proxy().timeout(ms(30)).build().unwrap();
    let request = client.get(upstream.url("/")).build().unwrap();
    let error = (&layers.retry, &layers.breaker).layer(client).oneshot(request).await.unwrap_err();
    assert_eq!((error.kind(), layers.failures()), (ErrorKind::Timeout, 3));
    assert!(error.downcast_ref::<reqwest::Error>().unwrap().is_timeout());
}

#[tokio::test]
async fn reset_wrapped_two_errors_deep_is_retried() {
    let layers = Layers::default();
    let service = service_fn(|_: Request<()>| async {
        let reset = io::Error::from(io::ErrorKind::ConnectionReset);
        Err::<Response<Empty<Bytes>>, _>(
            anyhow::Error::new(io::Error::other(reset)).context("calling the CRM"),
        )
    });
    (&layers.retry, &layers.breaker).layer(service).oneshot(Request::new(())).await.unwrap_err();
    assert_eq!(layers.failures(), 3);
}

#[tokio::test]
async fn untrusted_certificate_is_neither_retried_nor_counted() {
    #[expect(deprecated, reason = "ring builds in seconds, and this handshake is meant to fail")]
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let key = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let private = rustls::pki_types::PrivateKeyDer::Pkcs8(key.signing_key.serialize_der().into());
    let server = rustls::ServerConfig::builder_with_provider(ring.clone())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![key.cert.der().clone()], private);
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(server.unwrap()));
    let upstream = Upstream::raw(move |_, stream| {
        let handshake = acceptor.accept(stream);
        async { assert!(handshake.await.is_err()) }
    })
    .await;

    let trust = rustls::ClientConfig::builder_with_provider(ring)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(rustls::RootCertStore::empty())
        .with_no_client_auth();
    let connector = hyper_rustls::HttpsConnectorBuilder::new()
        .with_tls_config(trust)
        .https_only()
        .enable_http1()
        .build();
    let client = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build(connector);
    let request = Request::get(upstream.url("/").replace("http", "https"))
        .body(Empty::<Bytes>::new())
        .unwrap();
    let layers = Layers::default();
    let error = (&layers.retry, &layers.breaker).layer(client).oneshot(request).await.unwrap_err();
    assert!(matches!(error.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))));
    assert_eq!((upstream.hits(), layers.failures()), (1, 0));
}

#[tokio::test]
async fn post_is_not_repeated_because_a_later_call_of_its_handler_was_never_sent() {
    let (writes, url) = (AtomicUsize::new(0), closed_port());
    let client = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http();
    let audit = TimeoutLayer::http(ms(9000)).layer(client);
    let handler = service_fn(|_: Request<()>| async {
        writes.fetch_add(1, SeqCst);
        audit.clone().oneshot(Request::get(&url).body(Empty::<Bytes>::new()).unwrap()).await
    });
    Layers::default()
        .retry
        .layer(handler)
        .oneshot(Request::post("/").body(()).unwrap())
        .await
        .unwrap_err();
    assert_eq!(writes.load(SeqCst), 1);
}

#[tokio::test]
async fn post_is_not_repeated_by_a_service_whose_second_request_was_never_sent() {
    let (upstream, url) = (Upstream::statuses(&[200]).await, closed_port());
    let client = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http();
    let write_then_audit = service_fn(|write: Request<Empty<Bytes>>| async {
        client.request(write).await?;
        client.get(url.parse().unwrap()).await
    });
    let write = Request::post(upstream.url("/")).body(Empty::new()).unwrap();
    Layers::default().retry.layer(write_then_audit).oneshot(write).await.unwrap_err();
    assert_eq!(upstream.hits(), 1);
}

#[tokio::test]
async fn reqwests_error_shows_no_query() {
    let error = Client::Reqwest
        .behind(&Layers::default())
        .get(&format!("{}/a?key=hunter2", closed_port()))
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("/a") && !format!("{error} {error:?}").contains("hunter2"),
        "{error}"
    );
}
