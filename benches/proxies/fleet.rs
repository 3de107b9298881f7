//! Five servers that answer in 10 ms, and their faults.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use axum::{Router, extract::Path, routing::any, serve::ListenerExt};
use bytes::Bytes;
use http::StatusCode;
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use testbed::{ms, secs};
use tokio::{net::TcpSocket, sync::oneshot, time::sleep};

pub const REPLICAS: usize = 5;

/// Unless it says otherwise, it strikes the first replica.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// It shuts down, and finishes the calls that it has.
    Refuses,
    /// This many answer 503 at once.
    Unavailable(usize),
    Hangs,
    Slow,
    /// All answer 503 to 5% of attempts.
    Noise,
}

struct State {
    fault: Option<Fault>,
    random: Xoshiro256PlusPlus,
    /// The replica and the call's number, for each attempt.
    hits: Vec<(usize, usize)>,
}

pub struct Fleet {
    state: Arc<Mutex<State>>,
    /// Bound throughout, so that nothing else takes a port while its server is down.
    ports: Vec<TcpSocket>,
    /// Dropping one stops its server.
    running: Vec<Option<oneshot::Sender<()>>>,
}

pub fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address).map(|()| socket)
}

impl Fleet {
    pub fn start(seed: u64) -> io::Result<Self> {
        let state =
            State { fault: None, random: SeedableRng::seed_from_u64(!seed), hits: Vec::new() };
        let ports =
            (0..REPLICAS).map(|_| bind(([127, 0, 0, 1], 0).into())).collect::<Result<_, _>>()?;
        let mut fleet = Self { state: Arc::new(Mutex::new(state)), ports, running: Vec::new() };
        fleet.running = (0..REPLICAS).map(|replica| Some(fleet.serve(replica))).collect();
        Ok(fleet)
    }

    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.ports.iter().map(|port| port.local_addr().unwrap()).collect()
    }

    pub fn hits(&self) -> Vec<(usize, usize)> {
        self.state.lock().unwrap().hits.clone()
    }

    pub fn set(&mut self, fault: Option<Fault>) {
        self.state.lock().unwrap().fault = fault;
        let first = self.running[0].take();
        self.running[0] =
            (fault != Some(Fault::Refuses)).then(|| first.unwrap_or_else(|| self.serve(0)));
    }

    fn serve(&self, replica: usize) -> oneshot::Sender<()> {
        let state = self.state.clone();
        let answer = async move |Path(path): Path<String>, _: Bytes| {
            let (wait, status) = state.lock().unwrap().answer(replica, path.parse().ok());
            if !wait.is_zero() {
                sleep(wait).await;
            }
            status
        };
        let listener = bind(self.addresses()[replica]).unwrap().listen(1024).unwrap();
        let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
        let (stop, stopped) = oneshot::channel();
        let server = axum::serve(listener, Router::new().route("/{path}", any(answer)));
        tokio::spawn(server.with_graceful_shutdown(async { _ = stopped.await }).into_future());
        stop
    }
}

impl State {
    /// A health check has no `number`. It meets the same faults, and is no hit.
    fn answer(
        &mut self,
        replica: usize,
        number: Option<usize>,
    ) -> (std::time::Duration, StatusCode) {
        self.hits.extend(number.map(|number| (replica, number)));
        match self.fault {
            Some(Fault::Unavailable(count)) if replica < count => {
                (ms(0), StatusCode::SERVICE_UNAVAILABLE)
            }
            Some(Fault::Noise) if self.random.random_bool(0.05) => {
                (ms(0), StatusCode::SERVICE_UNAVAILABLE)
            }
            Some(Fault::Hangs) if replica == 0 => (secs(20), StatusCode::OK),
            Some(Fault::Slow) if replica == 0 => (ms(100), StatusCode::OK),
            _ => (ms(10), StatusCode::OK),
        }
    }
}
