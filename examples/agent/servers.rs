//! The CRM and the search engine, on loopback.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use axum::{Json, extract::Request, http::StatusCode};
use serde_json::json;
use testbed::http::Upstream;

pub(crate) struct Servers {
    pub(crate) crm: Upstream,
    pub(crate) search: Upstream,
    crm_hangs: Arc<AtomicBool>,
}

impl Servers {
    pub(crate) async fn start() -> Self {
        let crm_hangs = Arc::new(AtomicBool::new(false));
        let hangs = crm_hangs.clone();
        let crm = Upstream::start(move |_, request: Request| {
            let hangs = hangs.load(SeqCst);
            async move {
                if hangs {
                    std::future::pending::<()>().await;
                }
                let id: u32 = request.uri().path()[1..].parse().or(Err(StatusCode::NOT_FOUND))?;
                Ok::<_, StatusCode>(Json(json!({ "customer": id, "plan": "harbour" })))
            }
        });
        let search = Upstream::start(|_, request: Request| async move {
            Json(json!({ "hits": [format!("all about {}", &request.uri().path()[1..])] }))
        });
        Self { crm: crm.await, search: search.await, crm_hangs }
    }

    pub(crate) fn set_crm_hanging(&self, hangs: bool) {
        self.crm_hangs.store(hangs, SeqCst);
    }
}
