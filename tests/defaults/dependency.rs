//! An HTTP dependency on the paused clock.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::body::Body;
use http::{Request, Response};
use testbed::{ms, secs};
use tokio::time::{Instant, sleep};
use tower::{service_fn, util::BoxCloneSyncService};

/// A status, and how long it takes.
pub type Answer = (u16, Duration);

pub const OK: Answer = (200, ms(20));
pub const BROKEN: Answer = (500, ms(1));
pub const DOWN: Answer = (503, ms(1));
pub const HANG: Answer = (200, secs(86_400));

#[derive(Clone, Debug)]
pub struct Hit {
    /// Since the dependency was made.
    pub at: Duration,
    pub path: String,
}

#[derive(Clone)]
pub struct Dependency {
    pub service: BoxCloneSyncService<Request<Body>, Response<Body>, io::Error>,
    pub start: Instant,
    hits: Arc<Mutex<Vec<Hit>>>,
}

impl Dependency {
    pub fn new(answer: impl Fn(&Hit) -> Answer + Send + Sync + 'static) -> Self {
        let (start, hits, answer) =
            (Instant::now(), Arc::new(Mutex::new(vec![])), Arc::new(answer));
        let log = hits.clone();
        let service = service_fn(move |request: Request<Body>| {
            let hit = Hit { at: start.elapsed(), path: request.uri().path().into() };
            let (status, latency) = answer(&hit);
            log.lock().unwrap().push(hit);
            async move {
                sleep(latency).await;
                Ok(Response::builder().status(status).body(Body::empty()).unwrap())
            }
        });
        Self { service: BoxCloneSyncService::new(service), start, hits }
    }

    /// Gives each answer from its time on.
    pub fn phases<const N: usize>(phases: [(Duration, Answer); N]) -> Self {
        Self::new(move |hit| phases.iter().rfind(|(from, _)| hit.at >= *from).map_or(OK, |it| it.1))
    }

    /// Goes down after a second.
    pub fn restarting(down_for: Duration) -> Self {
        Self::phases([(secs(1), DOWN), (secs(1) + down_for, OK)])
    }

    /// Grows ten times slower after 2 s, and refuses all calls through the fourth second.
    pub fn overloaded_and_then(
        answer: impl Fn(Duration) -> Answer + Send + Sync + 'static,
    ) -> Self {
        Self::new(move |hit| match hit.at.as_secs() {
            0..2 => OK,
            2 => (200, ms(200)),
            3 => (503, ms(200)),
            _ => answer(hit.at),
        })
    }

    pub fn hits(&self) -> Vec<Hit> {
        self.hits.lock().unwrap().clone()
    }
}
