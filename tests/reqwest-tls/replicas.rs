//! reqwest checks a replica's certificate against its name.

use std::{convert::Infallible, net::IpAddr, sync::Arc};

use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;
use tower::{Layer, ServiceExt};
use tower_seawall::{Error, Policy, Replicas, balance::Connect};

/// Answers with each request's head, under a certificate for `name`. Gives its port and a client that trusts it.
#[expect(deprecated, reason = "ring builds in seconds")]
async fn serve(name: &str) -> (u16, impl Fn() -> reqwest::ClientBuilder + use<>) {
    let _ = rustls::crypto::ring::default_provider().install_default();
    let pair = rcgen::generate_simple_self_signed([name.into()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(pair.signing_key.serialize_der().into());
    let config = ServerConfig::builder().with_no_client_auth();
    let config = config.with_single_cert(vec![pair.cert.der().clone()], key).unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok(mut stream) = acceptor.accept(listener.accept().await.unwrap().0).await {
            let mut answer = b"HTTP/1.0 200 OK\r\n\r\n".to_vec();
            answer.reserve(1024);
            stream.read_buf(&mut answer).await.unwrap();
            stream.write_all(&answer).await.unwrap();
            stream.shutdown().await.unwrap();
        }
    });
    let root = reqwest::Certificate::from_der(pair.cert.der()).unwrap();
    (port, move || reqwest::Client::builder().no_proxy().tls_certs_only([root.clone()]))
}

fn get() -> reqwest::Request {
    reqwest::Request::new(reqwest::Method::GET, "https://stock.test/".parse().unwrap())
}

async fn check(outcome: Result<reqwest::Response, Error>, host: Option<String>) {
    match host {
        Some(host) => {
            assert!(outcome.unwrap().text().await.unwrap().contains(&format!("host: {host}")))
        }
        None => assert!(format!("{:?}", outcome.unwrap_err()).contains("NotValidForName")),
    }
}

#[tokio::test]
async fn replica_from_dns_must_have_the_name() {
    for name in ["stock.test", "127.0.0.1", "other.test"] {
        let (port, builder) = serve(name).await;
        let replicas = Replicas::dns(format!("https://stock.test:{port}"))
            .resolver(async |_| Ok::<_, Infallible>(vec![IpAddr::from([127, 0, 0, 1])]));
        let clients = Connect::new(move |it| Ok(builder().dns_resolver(it.resolver()).build()?));
        let client = Policy::new("stock").replicas(replicas).http().unwrap().layer(clients);
        check(
            client.oneshot(get()).await,
            (name == "stock.test").then(|| format!("{name}:{port}")),
        )
        .await;
    }
}

#[tokio::test]
async fn listed_replica_must_have_its_own_host() {
    for name in ["127.0.0.1", "stock.test"] {
        let (port, builder) = serve(name).await;
        let policy =
            Policy::new("stock").replicas(Replicas::list([format!("https://127.0.0.1:{port}")]));
        let client = policy.http().unwrap().layer(builder().build().unwrap());
        check(client.oneshot(get()).await, (name == "127.0.0.1").then(|| format!("{name}:{port}")))
            .await;
    }
}
