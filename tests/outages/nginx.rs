//! A real nginx closes connections as a matter of routine, which is no fault of the dependency.

use std::{
    cell::Cell,
    fs,
    process::{Child, Command},
};

use futures_util::future::{join, join_all};
use tempfile::TempDir;
use testbed::{eventually, ms};
use tokio::time::sleep;
use tower_seawall::BoxError;

use crate::{
    client::{Client, Kind, Outcome, Stack, losses, was_cut_off},
    server::{Port, Server},
};

struct Nginx {
    process: Child,
    prefix: TempDir,
    http: Port,
    grpc: Port,
}

impl Nginx {
    /// It closes a client's connection after this many `requests`.
    async fn start(server: &Server, requests: u32) -> Self {
        let (prefix, http, grpc) = (TempDir::new().unwrap(), Port::reserve(), Port::reserve());
        let [http_address, grpc_address, upstream] =
            [&http, &grpc, &server.port].map(Port::address);
        let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|name| format!("{name}_temp_path {name};"))
            .concat();
        let config = format!(
            "daemon off;
            pid nginx.pid;
            error_log stderr crit;
            events {{ worker_connections 1000; }}
            http {{
                access_log off;
                {temp_paths}
                keepalive_requests {requests};
                upstream over_http {{ server {upstream}; keepalive 128; }}
                upstream over_grpc {{ server {upstream}; keepalive 128; }}
                server {{
                    listen {http_address};
                    proxy_http_version 1.1;
                    proxy_set_header Connection '';
                    location / {{ proxy_pass http://over_http; }}
                }}
                server {{
                    listen {grpc_address} http2;
                    location / {{ grpc_pass grpc://over_grpc; }}
                }}
            }}"
        );
        fs::write(prefix.path().join("nginx.conf"), config).unwrap();
        let process = command(&prefix).spawn().expect("nginx is on the PATH");
        let nginx = Self { process, prefix, http, grpc };
        // It writes this once it is listening.
        eventually(|| nginx.prefix.path().join("nginx.pid").exists()).await;
        nginx
    }

    async fn reload(&self) {
        let mut reload = tokio::process::Command::from(command(&self.prefix));
        assert!(reload.args(["-s", "reload"]).output().await.unwrap().status.success());
    }
}

fn command(prefix: &TempDir) -> Command {
    let mut command = Command::new("nginx");
    command.arg("-p").arg(prefix.path()).args(["-c", "nginx.conf", "-e", "stderr"]);
    command
}

impl Drop for Nginx {
    fn drop(&mut self) {
        // Killing it would leave its workers running.
        if !command(&self.prefix).args(["-s", "stop"]).output().is_ok_and(|it| it.status.success())
        {
            _ = self.process.kill();
        }
        _ = self.process.wait();
    }
}

#[derive(Clone, Copy, Debug)]
enum Routine {
    /// A GOAWAY after every 1,000 requests.
    GoAways,
    Reloads,
}

/// The outcomes of many callers, who each make one call after another. No breaker may trip.
async fn call_through(routine: Routine, kind: Kind, stack: Stack) -> Vec<Outcome> {
    let (callers, requests, reloads, least_calls) = match routine {
        Routine::GoAways => (500, 1000, 0, 5000),
        Routine::Reloads => (100, 1_000_000, 4, 0),
    };
    let server = Server::new();
    let _running = server.start();
    let nginx = Nginx::start(&server, requests).await;
    let port =
        if matches!(kind, Kind::Grpc | Kind::IdempotentGrpc) { &nginx.grpc } else { &nginx.http };
    let client = Client::new(kind, stack, &port.url());

    let (made, has_reloaded) = (Cell::new(0), Cell::new(false));
    let caller = async |_| {
        let mut outcomes = Vec::new();
        while made.get() < least_calls || !has_reloaded.get() {
            outcomes.push((client.call)(made.replace(made.get() + 1)).await);
            // A rejection comes at once, and must not keep the others from running.
            sleep(ms(1)).await;
        }
        outcomes
    };
    let reload = async {
        for _ in 0..reloads {
            sleep(ms(300)).await;
            nginx.reload().await;
        }
        sleep(ms(300)).await;
        has_reloaded.set(true);
    };
    let (outcomes, ()) = join(join_all((0..callers).map(caller)), reload).await;

    assert_eq!((client.trips)(), 0, "{stack:?} tripped");
    if !matches!(kind, Kind::Get | Kind::IdempotentGrpc) {
        server.assert_no_call_ran_twice();
    }
    outcomes.into_iter().flatten().collect()
}

/// Only `is_excused` errors may reach the caller.
async fn assert_no_loss(routine: Routine, kind: Kind, is_excused: fn(&BoxError) -> bool) {
    for stack in Stack::DEFAULTS {
        let lost = losses(&call_through(routine, kind, stack).await, is_excused);
        assert!(lost.is_empty(), "{routine:?}, {kind:?}, {stack:?}: {lost:?}");
    }
}

#[tokio::test]
#[ignore = "needs `nginx` on the PATH"]
async fn bare_tonic_loses_calls_to_goaways_and_reloads() {
    for routine in [Routine::GoAways, Routine::Reloads] {
        let outcomes = call_through(routine, Kind::Grpc, Stack::Bare).await;
        println!("{routine:?}: {:?}", losses(&outcomes, |_| false));
        assert!(outcomes.iter().any(Result::is_err) && outcomes.iter().any(Result::is_ok));
    }
}

#[tokio::test]
#[ignore = "needs `nginx` on the PATH"]
async fn goaways_and_reloads_trip_nothing_and_lose_no_idempotent_grpc_call() {
    assert_no_loss(Routine::GoAways, Kind::IdempotentGrpc, |_| false).await;
    assert_no_loss(Routine::Reloads, Kind::IdempotentGrpc, |_| false).await;
}

#[tokio::test]
#[ignore = "needs `nginx` on the PATH"]
async fn goaways_and_reloads_trip_nothing_and_lose_or_repeat_no_other_grpc_call() {
    assert_no_loss(Routine::GoAways, Kind::Grpc, |_| false).await;
    assert_no_loss(Routine::Reloads, Kind::Grpc, |_| false).await;
}

#[tokio::test]
#[ignore = "needs `nginx` on the PATH"]
async fn reloads_trip_nothing_and_lose_only_the_posts_that_were_cut_off() {
    assert_no_loss(Routine::Reloads, Kind::Get, |_| false).await;
    assert_no_loss(Routine::Reloads, Kind::Post, was_cut_off).await;
}
