//! The certificate of a replica from DNS is checked against the name.
//!
//! reqwest's test is in `tests/reqwest-tls`, since its TLS feature would change every client here.

use std::{io, sync::Arc};

use axum::{Router, body::Body, extract::Request, serve::Listener};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use rcgen::{Certificate, CertifiedKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig, pki_types::PrivateKeyDer};
use testbed::grpc::{Echo, EchoClient, EchoServer, note};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tonic::transport::{ClientTlsConfig, Endpoint};
use tower::{Layer, ServiceExt};
use tower_seawall::{Policy, balance::Connect};

use crate::clients::by_name;

#[expect(deprecated, reason = "ring builds in seconds")]
fn ring() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

struct Tls(TcpListener, TlsAcceptor);

impl Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = ();

    async fn accept(&mut self) -> (Self::Io, ()) {
        loop {
            if let Ok(stream) = self.1.accept(self.0.accept().await.unwrap().0).await {
                return (stream, ());
            }
        }
    }

    fn local_addr(&self) -> io::Result<()> {
        Ok(())
    }
}

/// Serves gRPC, and each request's host at `/`, with a certificate for `name`.
async fn serve(name: &str) -> (Policy, Certificate) {
    let CertifiedKey { cert, signing_key } =
        rcgen::generate_simple_self_signed([name.into()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(ring())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let mut config = config.with_single_cert(vec![cert.der().clone()], key).unwrap();
    config.alpn_protocols = vec![b"h2".into()];
    let app = Router::new()
        .route("/", axum::routing::get(async |uri: http::Uri| uri.host().unwrap().to_owned()))
        .fallback_service(EchoServer::new(Echo::forgetful()));
    let (listener, address) = testbed::http::listen().await;
    tokio::spawn(axum::serve(Tls(listener, Arc::new(config).into()), app).into_future());
    (Policy::new("stock").replicas(by_name(&format!("https://{address}"))), cert)
}

const NAMES: [(&str, bool); 3] =
    [("stock.test", true), ("127.0.0.1", false), ("other.test", false)];

#[tokio::test]
async fn hyper_checks_the_name() {
    for (name, is_right) in NAMES {
        let (policy, certificate) = serve(name).await;
        let mut roots = RootCertStore::empty();
        roots.add(certificate.der().clone()).unwrap();
        let tls = ClientConfig::builder_with_provider(ring()).with_safe_default_protocol_versions();
        let tls = tls.unwrap().with_root_certificates(roots).with_no_client_auth();
        let clients = Connect::new(move |replica| {
            let mut tcp = HttpConnector::new_with_resolver(replica.resolver());
            tcp.enforce_http(false);
            let https = hyper_rustls::HttpsConnectorBuilder::new().with_tls_config(tls.clone());
            Ok(Client::builder(TokioExecutor::new())
                .build(https.https_only().enable_http2().wrap_connector(tcp)))
        });
        match policy.http().unwrap().layer(clients).oneshot(Request::new(Body::empty())).await {
            Ok(response) => {
                let host = axum::body::to_bytes(Body::new(response.into_body()), 99).await.unwrap();
                assert!(is_right && host == "stock.test");
            }
            Err(error) => assert!(!is_right && format!("{error:?}").contains("NotValidForName")),
        }
    }
}

#[tokio::test]
async fn tonic_checks_the_name() {
    for (name, is_right) in NAMES {
        let (policy, certificate) = serve(name).await;
        let root = tonic::transport::Certificate::from_pem(certificate.pem());
        let tls = ClientTlsConfig::new().ca_certificate(root);
        let channels = Connect::new(move |replica| {
            let endpoint =
                Endpoint::from(replica.address_url().clone()).origin(replica.url().clone());
            Ok(endpoint.tls_config(tls.clone().domain_name(replica.host()))?.connect_lazy())
        });
        match EchoClient::new(policy.grpc().unwrap().layer(channels)).unary(note("")).await {
            Ok(_) => assert!(is_right),
            Err(status) => assert!(!is_right && format!("{status:?}").contains("NotValidForName")),
        }
    }
}
