//! One of three replicas dies and comes back, and no call is lost.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use axum::Router;
use reqwest::{Method, Request};
use tokio::{net::TcpListener, sync::oneshot, time::interval};
use tower::{Layer, ServiceExt};
use tower_seawall::{Policy, Replicas};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let any_port = ([127, 0, 0, 1], 0).into();
    let (a, b, c) =
        (serve("a", any_port).await?, serve("b", any_port).await?, serve("c", any_port).await?);

    let replicas = Replicas::list([&a, &b, &c].map(|server| format!("http://{}", server.address)));
    let policy = Policy::new("inventory").replicas(replicas).http()?;
    let client = policy.layer(reqwest::Client::builder().no_proxy().build()?);

    // The policy puts a replica in place of this host.
    let url: reqwest::Url = "http://inventory/stock".parse()?;
    let call_for_a_second = async || {
        let (mut answers, mut pace) = (BTreeMap::new(), interval(Duration::from_millis(10)));
        for _ in 0..100 {
            pace.tick().await;
            let response = client.clone().oneshot(Request::new(Method::GET, url.clone())).await?;
            *answers.entry(response.text().await?).or_insert(0) += 1;
        }
        let failed: u64 = policy.snapshot()[0].replicas.iter().map(|it| it.failures).sum();
        println!("    100 calls were answered by {answers:?}; failed attempts so far: {failed}");
        anyhow::Ok(())
    };

    println!("All three replicas are up.");
    call_for_a_second().await?;

    println!(
        "\nReplica b dies. An attempt that finds it so goes to another, and few try it again."
    );
    let address = b.address;
    drop(b);
    call_for_a_second().await?;

    println!("\nReplica b is back. Once its failures have faded, it gets its share again.");
    let _b = serve("b", address).await?;
    for _ in 0..3 {
        call_for_a_second().await?;
    }
    Ok(())
}

/// A server that stops when this is dropped.
struct Server {
    address: SocketAddr,
    _stop: oneshot::Sender<()>,
}

async fn serve(name: &'static str, address: SocketAddr) -> anyhow::Result<Server> {
    let (listener, (stop, stopped)) = (TcpListener::bind(address).await?, oneshot::channel());
    let address = listener.local_addr()?;
    let server = axum::serve(listener, Router::new().fallback(async move || name));
    tokio::spawn(server.with_graceful_shutdown(async { _ = stopped.await }).into_future());
    Ok(Server { address, _stop: stop })
}
