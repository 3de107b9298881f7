//! Worker processes that share a real PostgreSQL, which `.ci/postgres` provides.

use std::{collections::HashSet, env};

use sqlx::{Connection, PgConnection};
use testbed::{Logs, eventually, ms, secs};
use tokio::process::Command;
use tower_seawall_queue::{Delivery, Id, Queue, QueueLayer};

use crate::{
    database::Database,
    processes::{CONCURRENCY, Child, Dependency, submit, work},
    support::{POSTGRES_URL, Recorder, Site, fill, send, until},
};

fn setting(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run .ci/postgres"))
}

/// A backlog, and two processes that are both delivering it.
struct Fleet {
    queue: Queue,
    dependency: Dependency,
    deferred: HashSet<Id>,
    writes: u64,
    workers: Vec<Child>,
}

impl Fleet {
    /// In a child, this is the worker, and never returns.
    async fn start() -> Self {
        if let Some([name, url, worker]) = Child::orders() {
            let _worker = work(&Queue::postgres(name, &url).await.unwrap(), &worker);
            return std::future::pending().await;
        }
        let (site, url, dependency) =
            (Site::new(), setting(POSTGRES_URL), Dependency::start().await);
        let queue = Queue::postgres(&*site.name, &url).await.unwrap();
        let mut fleet =
            Self { queue, dependency, deferred: HashSet::new(), writes: 0, workers: Vec::new() };
        while fleet.deferred.len() < 1000 {
            fleet.submit().await;
        }
        fleet.workers = ["a", "b"].map(|worker| Child::spawn([&site.name, &url, worker])).into();
        eventually(|| fleet.deliveries().iter().all(|&count| count >= 20)).await;
        fleet
    }

    async fn submit(&mut self) {
        self.writes += 1;
        self.deferred.extend(submit(&self.queue, &self.dependency.url, self.writes).await);
    }

    fn deliveries(&self) -> [usize; 2] {
        ["a", "b"].map(|worker| self.dependency.delivered_by(worker))
    }

    /// Waits until all is delivered, and returns the number of duplicates.
    async fn finish(self) -> usize {
        until(&self.queue, |stats| stats.depth == 0).await;
        assert_eq!(self.queue.stats().await.unwrap().dead, 0);
        for worker in self.workers {
            worker.kill().await;
        }
        self.dependency.duplicates_of(&self.deferred)
    }
}

#[tokio::test]
#[ignore = "needs a server; run .ci/postgres"]
async fn two_workers_share_the_queue_and_send_nothing_twice() {
    assert_eq!(Fleet::start().await.finish().await, 0);
}

#[tokio::test]
#[ignore = "needs a server; run .ci/postgres"]
async fn nothing_is_lost_when_a_worker_dies() {
    let mut fleet = Fleet::start().await;
    fleet.workers.remove(0).kill().await;
    assert!(fleet.queue.stats().await.unwrap().depth > 0, "the kill came too late");
    assert!(fleet.finish().await <= CONCURRENCY);
}

#[tokio::test]
#[ignore = "needs a server; run .ci/postgres"]
async fn nothing_is_lost_when_the_database_crashes_and_restarts() {
    let mut fleet = Fleet::start().await;
    let mut restart = Command::new(setting("SEAWALL_POSTGRES_RESTART")).spawn().unwrap();
    while restart.try_wait().unwrap().is_none() {
        fleet.submit().await;
    }
    assert!(restart.wait().await.unwrap().success());

    let before = fleet.deliveries();
    while fleet.deliveries().iter().zip(before).any(|(&now, before)| now == before) {
        assert!(fleet.deferred.len() < 20_000, "a worker did not come back");
        fleet.submit().await;
        tokio::time::sleep(ms(1)).await;
    }
    assert!(fleet.finish().await <= 2 * CONCURRENCY);
}

#[tokio::test]
#[ignore = "needs a server; run .ci/postgres"]
async fn a_write_waits_for_the_disk_although_the_server_is_set_not_to() {
    let url = setting(POSTGRES_URL);
    let queue = Queue::postgres("durable", &url).await.unwrap();
    let mut connection = PgConnection::connect(&url).await.unwrap();
    let level = sqlx::query_scalar::<_, String>("SHOW synchronous_commit");
    assert_eq!(level.fetch_one(&mut connection).await.unwrap(), "off");
    let guard = "ALTER TABLE seawall.queue_requests
                 ADD CHECK (current_setting('synchronous_commit') = 'on') NOT VALID";
    sqlx::raw_sql(guard).execute(&mut connection).await.unwrap();

    assert_eq!(fill(&queue, 3).await.len(), 3);
}

#[tokio::test]
#[ignore = "needs a server; run .ci/postgres"]
async fn a_server_that_does_not_sync_is_refused() {
    async fn reconfigure(url: &str, change: &'static str, fsync: &str) {
        let mut connection = PgConnection::connect(url).await.unwrap();
        for sql in [change, "SELECT pg_reload_conf()"] {
            sqlx::raw_sql(sql).execute(&mut connection).await.unwrap();
        }
        let show = || sqlx::query_scalar::<_, String>("SHOW fsync");
        while show().fetch_one(&mut connection).await.unwrap() != fsync {}
    }
    let url = setting(POSTGRES_URL);
    reconfigure(&url, "ALTER SYSTEM SET fsync = off", "off").await;
    let opened = Queue::postgres("crm", &url).await;
    reconfigure(&url, "ALTER SYSTEM RESET fsync", "on").await;
    assert!(opened.unwrap_err().to_string().contains("fsync off"));
}

#[tokio::test]
async fn a_server_that_cannot_be_reached_is_an_error_without_the_password() {
    let url = testbed::http::closed_port().replace("http://", "postgres://ada:hunter2@");
    let error = Queue::builder("crm").timeout(secs(60)).postgres(&url).await.unwrap_err();
    let message = format!("{error} {error:?}");
    assert!(message.contains("refused") && !message.contains("hunter2"), "{message}");
}

#[tokio::test]
#[ignore = "needs a server; run .ci/postgres"]
async fn the_privileges_that_the_manual_names_are_enough() {
    let database = Database::new().await;
    let as_role = |role: &str| {
        let (_, server) = database.address.split_once('@').unwrap();
        format!("postgres://{role}:test@{server}")
    };
    database
        .run(
            "CREATE ROLE queue_owner LOGIN PASSWORD 'test'; CREATE ROLE app LOGIN PASSWORD 'test';
             ALTER ROLE app SET default_transaction_isolation = serializable;
             REVOKE ALL ON SCHEMA public FROM PUBLIC; CREATE SCHEMA apalis",
        )
        .await;
    let error = Queue::postgres("crm", &as_role("queue_owner")).await.unwrap_err().to_string();
    assert!(
        error.contains("permission denied") && error.contains("must own the schema"),
        "{error}"
    );

    let manual = include_str!("../../../../docs/queue.md").split("```sql").nth(1).unwrap();
    let (for_owner, for_others) = manual.split_once("```").unwrap().0.split_once("\n\n").unwrap();
    for (grants, role) in [(for_owner, "queue_owner"), (for_others, "app")] {
        database.run(grants).await;
        let queue = Queue::postgres(role, &as_role(role)).await.unwrap();
        crate::application::exercise(&queue).await;
    }
}

#[tokio::test]
#[ignore = "needs a server; run .ci/postgres"]
async fn a_first_attempt_that_succeeds_costs_one_read_with_a_key_and_none_without() {
    let queue = Queue::postgres("healthy", &setting(POSTGRES_URL)).await.unwrap();
    let (layer, server) = (QueueLayer::http(&queue), Recorder::start(&[200]).await);
    let logs = Logs::capture(tracing::Level::DEBUG);
    for (request, statements) in [(server.post("/"), 0), (server.put("/"), 1)] {
        assert!(matches!(send(&layer, request).await, Ok(Delivery::Answered(_))));
        let text = logs.text();
        assert_eq!(
            text.lines().filter(|line| line.contains("seawall.")).count(),
            statements,
            "{text}"
        );
    }
}
