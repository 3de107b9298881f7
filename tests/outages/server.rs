//! A server of HTTP and gRPC that can stop, and start again on the same port.

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use axum::{Router, extract::Path, routing::any, serve::ListenerExt};
use testbed::{
    grpc::{Echo, EchoServer},
    ms,
};
use tokio::{net::TcpSocket, sync::oneshot, task::JoinHandle, time::sleep};

/// A port of loopback that is kept from other tests. It refuses connections while nothing listens.
pub struct Port(TcpSocket);

impl Port {
    pub fn reserve() -> Self {
        Self(bind(([127, 0, 0, 1], 0).into()))
    }

    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }
}

fn bind(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(address).unwrap();
    socket
}

pub struct Server {
    pub port: Port,
    /// The number of each call that has run.
    ran: Arc<Mutex<Vec<u32>>>,
}

pub struct Running(oneshot::Sender<()>, JoinHandle<std::io::Result<()>>);

impl Server {
    pub fn new() -> Self {
        Self { port: Port::reserve(), ran: Arc::default() }
    }

    pub fn start(&self) -> Running {
        let ran = self.ran.clone();
        // Long enough that some calls are always in flight.
        let run = move |number| {
            ran.lock().unwrap().push(number);
            sleep(ms(20))
        };
        let run_grpc = run.clone();
        let echo = Echo::new(move |_, metadata| {
            let run = run_grpc(metadata.get("number").unwrap().to_str().unwrap().parse().unwrap());
            async {
                run.await;
                Ok(())
            }
        });
        let app = Router::new()
            .route("/orders/{number}", any(move |Path(number)| run(number)))
            .fallback_service(EchoServer::new(echo));

        let listener = bind(self.port.address()).listen(1024).unwrap();
        let listener = listener.tap_io(|stream| stream.set_nodelay(true).unwrap());
        let (stop, stopped) = oneshot::channel();
        let serve = axum::serve(listener, app).with_graceful_shutdown(async { _ = stopped.await });
        Running(stop, tokio::spawn(serve.into_future()))
    }

    #[track_caller]
    pub fn assert_no_call_ran_twice(&self) {
        let mut ran = self.ran.lock().unwrap().clone();
        ran.sort_unstable();
        assert!(!ran.is_empty(), "no call ran");
        assert_eq!(ran.windows(2).find(|pair| pair[0] == pair[1]), None);
    }
}

impl Running {
    /// Stops accepting, finishes the calls in flight, and closes every connection.
    pub async fn stop(self) {
        self.0.send(()).unwrap();
        self.1.await.unwrap().unwrap();
    }
}
