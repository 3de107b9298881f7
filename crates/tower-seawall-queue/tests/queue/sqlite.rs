//! The SQLite file, in good times and bad.

use std::fs;

use futures_util::future::join_all;
use sqlx::{Connection, SqliteConnection, sqlite::SqliteConnectOptions};
use testbed::{Logs, Script, Step, eventually, secs};
use tokio::sync::{mpsc, oneshot};
use tower::service_fn;
use tower_seawall::OnError;
use tower_seawall_queue::{Queue, QueueError, QueueLayer, SerdeCodec};

use crate::support::{Site, call, deferred, fill, hasty, messages, reason, start};

/// Runs `sql` behind the queue's back.
pub(crate) async fn tamper(site: &Site, sql: &'static str) -> SqliteConnection {
    let options = SqliteConnectOptions::new().filename(site.file());
    let mut connection = SqliteConnection::connect_with(&options).await.unwrap();
    sqlx::raw_sql(sql).execute(&mut connection).await.unwrap();
    connection
}

#[tokio::test]
async fn a_failed_write_gives_an_error_with_both_causes() {
    let site = Site::new();
    let layer = QueueLayer::on_error(&site.sqlite().await);
    let sql = "CREATE TRIGGER t BEFORE INSERT ON seawall_queue_requests
               BEGIN SELECT RAISE(FAIL, 'bad disk'); END";
    tamper(&site, sql).await;

    let error = call(&layer, &Script::new([Step::FAIL]), 1).await.unwrap_err();
    assert!(matches!(reason(&error), QueueError::Store(_)));
    let message = messages(&error);
    assert!(message.contains("call 1 failed") && message.contains("bad disk"), "{message}");
}

#[tokio::test]
async fn no_call_is_reported_as_deferred_while_its_write_waits() {
    let site = Site::new();
    site.sqlite().await;
    let queue = Queue::builder(&*site.name).timeout(secs(3)).sqlite(site.file()).await.unwrap();
    let _writer = tamper(&site, "BEGIN IMMEDIATE").await;

    let error = call(&QueueLayer::on_error(&queue), &Script::new([Step::FAIL]), 1).await;
    assert!(messages(&error.unwrap_err()).ends_with("did not answer within 3s"));
}

#[tokio::test]
async fn a_worker_outlasts_a_failing_store_and_sends_nothing_twice() {
    let logs = Logs::capture(tracing::Level::WARN);
    let site = Site::new();
    let queue = site.sqlite().await;
    fill(&queue, 5).await;
    let sql = "CREATE TRIGGER t BEFORE DELETE ON seawall_queue_requests
               BEGIN SELECT RAISE(ROLLBACK, 'bad disk'); END";
    tamper(&site, sql).await;
    let script = Script::new([Step::OK]);
    let worker = start!(hasty(&QueueLayer::on_error(&queue)), script, u32);
    eventually(|| logs.text().contains("bad disk")).await;
    eventually(|| queue.stalled().is_some_and(|cause| cause.contains("bad disk"))).await;

    tamper(&site, "DROP TRIGGER t").await;
    assert!(worker.drain(&queue).await.is_empty());
    assert_eq!((script.calls(), queue.stalled()), (5, None));
}

#[tokio::test]
async fn an_ordered_attempt_stops_once_its_lease_cannot_be_renewed() {
    let site = Site::new();
    let codec = SerdeCodec::new(OnError::new()).order_by(|_: &u32| Some("one key".into()));
    let layer = QueueLayer::new(&site.sqlite().await, codec);
    deferred(call(&layer, &Script::new([Step::FAIL]), 1).await);
    let (started, mut attempts) = mpsc::unbounded_channel();
    let hanging = service_fn(move |_: u32| {
        let (answer, answered) = oneshot::channel::<()>();
        started.send(answer).unwrap();
        answered
    });
    let _worker = start!(hasty(&layer).lease(secs(1)), hanging, u32);
    let attempt = attempts.recv().await.unwrap();

    let _writer = tamper(&site, "BEGIN IMMEDIATE").await;
    eventually(|| attempt.is_closed()).await;
}

#[tokio::test]
async fn many_may_create_one_file_together_and_each_queue_keeps_to_itself() {
    let site = Site::new();
    let opening = (0..4).map(|number| Queue::sqlite(format!("queue {number}"), site.file()));
    let queues: Vec<_> = join_all(opening).await.into_iter().map(Result::unwrap).collect();
    fill(&queues[0], 1).await;
    fill(&queues[1], 2).await;

    let script = Script::new([Step::OK]);
    start!(hasty(&QueueLayer::on_error(&queues[0])), script, u32).drain(&queues[0]).await;
    assert_eq!((script.calls(), queues[1].stats().await.unwrap().depth), (1, 2));
}

#[tokio::test]
async fn a_file_that_is_no_database_is_named_and_left_alone() {
    let site = Site::new();
    let notes = "my only copy of these notes\n".repeat(100);
    fs::write(site.file(), &notes).unwrap();

    let message = Queue::sqlite("crm", site.file()).await.unwrap_err().to_string();
    assert!(message.contains("queue.db") && message.contains("not a database"), "{message}");
    assert_eq!(fs::read_to_string(site.file()).unwrap(), notes);
}

#[cfg(unix)]
#[tokio::test]
async fn the_file_and_its_journal_are_private_whoever_made_them() {
    use std::os::unix::fs::PermissionsExt;
    for content in [None, Some(&[][..]), Some(&include_bytes!("../samples/format-1.db")[..])] {
        let site = Site::new();
        if let Some(content) = content {
            fs::write(site.file(), content).unwrap();
            fs::set_permissions(site.file(), PermissionsExt::from_mode(0o666)).unwrap();
        }
        let _queue = site.sqlite().await;
        for file in [site.file(), site.file().with_extension("db-wal")] {
            assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);
        }
    }
}

/// A limit on the size of files stands in for a full disk, since it needs no privilege.
#[cfg(unix)]
#[tokio::test]
async fn a_worker_delivers_although_the_log_has_no_room_to_grow() {
    use crate::processes::Child;

    if let Some([name, file, _]) = Child::orders() {
        let queue = Queue::sqlite(name, file).await.unwrap();
        let (layer, down) = (QueueLayer::on_error(&queue), Script::new([Step::FAIL]));
        let mut ids = Vec::new();
        while let outcome @ Ok(_) = call(&layer, &down, "x".repeat(9000)).await {
            ids.push(deferred(outcome));
        }
        let up = Script::new([Step::OK]);
        let _worker = start!(hasty(&layer), up, String);
        eventually(|| up.calls() >= ids.len()).await;
        Child::report(ids[0]);
        return std::future::pending().await;
    }
    let site = Site::new();
    let orders = [&site.name, site.file().to_str().unwrap(), ""].map(str::to_owned);
    let child =
        Child::spawn_after("trap '' XFSZ; ulimit -f 1024", orders.each_ref().map(|it| &**it));
    eventually(|| child.has_reported()).await;
    child.kill().await;
}
