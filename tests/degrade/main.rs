//! The fallback ladder, stale answers, the loop guard and results for agents.

mod agent;
mod clients;
mod ladder;
mod loop_guard;
mod stale;
mod stale_http;
mod unavailable;

use tower::{Service, ServiceExt};

/// One call on a clone of `service`.
async fn call<S: Service<Req> + Clone, Req>(
    service: &S,
    request: Req,
) -> Result<S::Response, S::Error> {
    service.clone().oneshot(request).await
}

fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

/// The name of the rung that gave a response with these extensions.
fn rung(extensions: &http::Extensions) -> Option<&str> {
    extensions.get().map(tower_seawall::fallback::Degraded::rung)
}
