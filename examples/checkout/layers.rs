//! Every layer of the service, from one `Policies`.

use axum::Router;
use reqwest::{Client, Url};
use reqwest_middleware::{ClientBuilder, ClientWithMiddleware};
use sqlx::SqlitePool;
use testbed::shop::PaymentsClient;
use tonic::transport::Channel;
use tower::Layer;
use tower_seawall::{
    AttemptSpanLayer, Credentials, Error, Grpc, OnError, Policies, ServerLayer,
    closure::When,
    credentials::Authorize,
    http::ReqwestMiddleware,
    policy::{PolicyLayer, PolicyService},
};

/// What the handlers have in axum's `State`.
#[derive(Clone)]
pub struct Clients {
    pub rest: ClientWithMiddleware,
    pub payments: PaymentsClient<Authorize<PolicyService<Channel, Grpc>, Grpc>>,
    pub db: PolicyLayer<OnError<When>>,
    pub pool: SqlitePool,
}

pub fn app(
    policies: &Policies,
    client: Client,
    tokens: Url,
    channel: Channel,
    pool: SqlitePool,
) -> anyhow::Result<Router> {
    let issuer = client.clone();
    let credentials = Credentials::new("shop", move || new_token(issuer.clone(), tokens.clone()));
    let rest = (credentials.http(), policies.http()?, AttemptSpanLayer::http());
    let payments = (credentials.grpc(), policies.grpc()?.only("payments")?);
    let clients = Clients {
        rest: ClientBuilder::new(client).with(ReqwestMiddleware::new(rest)).build(),
        payments: PaymentsClient::new(payments.layer(channel)),
        db: policies.client(OnError::new().when(is_temporary as _))?.only("db")?,
        pool,
    };
    let server = (ServerLayer::http(), policies.http_server()?);
    Ok(crate::handlers::router().with_state(clients).layer(server))
}

async fn new_token(client: Client, url: Url) -> reqwest::Result<String> {
    client.post(url).send().await?.error_for_status()?.text().await
}

/// A locked or unreachable database may recover. A bad query will not, and is no outage.
fn is_temporary(error: &Error) -> bool {
    match error.downcast_ref() {
        Some(sqlx::Error::Database(error)) => error.message().contains("locked"),
        Some(sqlx::Error::Io(_) | sqlx::Error::PoolTimedOut) => true,
        _ => false,
    }
}
