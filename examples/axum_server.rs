//! An axum server that sheds load, times out, passes deadlines on and tells callers when not to retry.

use std::{convert::Infallible, time::Duration};

use axum::{
    Router,
    extract::Request,
    http::{HeaderName, Method},
    response::{Sse, sse::Event},
    routing::get,
};
use futures_util::{future::join_all, stream};
use reqwest::{RequestBuilder, Url};
use testbed::http::{Upstream, closed_port, serve};
use tokio::time::sleep;
use tower::{ServiceBuilder, ServiceExt};
use tower_seawall::{
    BulkheadLayer, CircuitBreakerLayer, Error, Http, RetryLayer, ServerLayer, TimeoutLayer,
    breaker::Trip,
};

const DEADLINE: HeaderName = HeaderName::from_static("x-timeout-ms");

fn app(dead_crm: Url, slow_search: Url) -> anyhow::Result<Router> {
    let http = Http::new().deadline_header(DEADLINE);
    let client = reqwest::Client::builder().no_proxy().build()?;
    let breaker = CircuitBreakerLayer::builder(http.clone(), "crm").trip(Trip::consecutive(3));
    let crm = ServiceBuilder::new()
        .layer(RetryLayer::builder(http.clone()).build()?)
        .layer(breaker.cooldown(Duration::from_secs(30)).build()?)
        .service(client.clone());
    let search = ServiceBuilder::new()
        .layer(TimeoutLayer::builder(http.clone(), Duration::from_secs(9)).build()?)
        .service(client);

    // Handlers use `?` on our error.
    let customer = async move || {
        Ok::<_, Error>(crm.oneshot(reqwest::Request::new(Method::GET, dead_crm)).await?.status())
    };
    let find = async move || {
        Ok::<_, Error>(
            search.oneshot(reqwest::Request::new(Method::GET, slow_search)).await?.status(),
        )
    };
    let ticks = async || {
        Sse::new(stream::iter(
            ["one", "two"].map(|tick| Ok::<_, Infallible>(Event::default().data(tick))),
        ))
    };

    let two_at_once =
        ServiceBuilder::new().layer(ServerLayer::http()).layer(BulkheadLayer::http(2));
    Ok(Router::new()
        .route("/report", get(|| sleep(Duration::from_millis(200))).layer(two_at_once))
        .route("/stuck", get(std::future::pending::<()>))
        .route("/customer", get(customer))
        .route("/search", get(find))
        .route("/ticks", get(ticks))
        .layer(
            ServiceBuilder::new()
                .layer(ServerLayer::new(http))
                .layer(TimeoutLayer::http(Duration::from_secs(1))),
        ))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let search = Upstream::start(async |_, request: Request| {
        println!("  search was told that it has {:?} ms", request.headers()[DEADLINE]);
        std::future::pending::<()>().await;
    });
    let url = serve(app(closed_port().parse()?, search.await.url("/").parse()?)?).await;
    let client = reqwest::Client::builder().no_proxy().build()?;
    let get = |path| client.get(format!("{url}{path}"));

    println!("Three requests at once to a route with two slots:");
    join_all((0..3).map(|_| show(get("/report")))).await.into_iter().try_for_each(|shown| shown)?;
    println!("\nA handler that hangs:");
    show(get("/stuck")).await?;
    println!(
        "\nA handler whose dependency is down uses up its retries, and then meets an open breaker:"
    );
    show(get("/customer")).await?;
    show(get("/customer")).await?;
    println!("\nThe caller allows 300 ms, and the handler's own call inherits that:");
    show(get("/search").header(DEADLINE, 300)).await?;
    println!("\nServer-sent events pass through:");
    show(get("/ticks")).await
}

async fn show(request: RequestBuilder) -> anyhow::Result<()> {
    let response = request.send().await?;
    let mut lines = vec![response.status().to_string()];
    for name in ["retry-after", "x-should-retry"] {
        lines.extend(response.headers().get(name).map(|value| format!("{name}: {value:?}")));
    }
    lines.extend(response.text().await?.lines().filter(|line| !line.is_empty()).map(str::to_owned));
    println!("  {}", lines.join("\n      "));
    Ok(())
}
