//! A database of format 1 opens whole.

use std::fs;

use axum::body::Body;
use tower::service_fn;
use tower_seawall_queue::{Filter, Key, Queue, QueueError, QueueLayer, State};

use crate::{
    database::Database,
    support::{call, deferred},
};

async fn sample() -> Database {
    let database = Database::new().await;
    if database.is_sqlite() {
        fs::write(&database.address, include_bytes!("../samples/format-1.db")).unwrap();
    } else {
        database.run(include_str!("../samples/format-1.sql")).await;
    }
    database
}

#[tokio::test]
async fn each_request_keeps_its_state_attempts_error_and_time() {
    let database = sample().await;
    let (later, queues) = database.pick(
        ("UPDATE Jobs SET run_at = unixepoch() + 900", "seawall_queues"),
        ("UPDATE apalis.jobs SET run_at = now() + '900s'", "apalis.seawall_queues"),
    );
    database.run(&format!("{later}; UPDATE {queues} SET capacity = 1")).await;
    let builder = || Queue::builder("orders");
    assert!(matches!(
        database.open(builder().existing()).await,
        Err(QueueError::NeedsUpgrade { .. })
    ));

    let queue = database.open(builder().key(Key::new([1; 32]))).await.unwrap();
    let mut entries = queue.list(&Filter::all(), None, 9).await.unwrap();
    entries.sort_by_key(|entry| entry.attempts);
    let kept: Vec<_> = entries.iter().map(|it| (it.state, it.attempts, &*it.error)).collect();
    assert_eq!(
        kept,
        [(State::Waiting, 0, ""), (State::Dead, 1, "the service failed: call 2 failed")]
    );
    assert_eq!(entries[0].request_json().unwrap()["item"], "rope");
    assert!(entries[0].due.elapsed().is_err(), "it is due later");
    let stats = queue.stats().await.unwrap();
    assert_eq!((stats.depth, stats.dead, stats.capacity), (1, 1, 1));
    assert!(!fs::read(&database.address).is_ok_and(|file| file.windows(4).any(|it| it == b"rope")));
}

#[tokio::test]
async fn a_new_write_waits_behind_one_of_format_1() {
    let database = sample().await;
    let layer = QueueLayer::http(&database.open(Queue::builder("http")).await.unwrap());
    let up = service_fn(|_| async { Ok::<_, std::io::Error>(http::Response::new(Body::empty())) });
    let delete = http::Request::delete("https://crm.example/contacts/7").body(Body::empty());
    deferred(call(&layer, &up, delete.unwrap()).await);
}

#[cfg(unix)]
#[tokio::test]
async fn an_upgrade_that_is_killed_halfway_loses_and_repeats_nothing() {
    use crate::processes::Child;

    if let Some([address, ..]) = Child::orders() {
        let _ = Database::at(&address).open(Queue::builder("orders")).await;
        return std::future::pending().await;
    }
    let database = sample().await;
    let jobs = database.pick("Jobs", "apalis.jobs");
    // A thousand more, and a trigger that never ends once the upgrade reaches the 500th.
    let copies = format!(
        "WITH RECURSIVE numbers(n) AS (SELECT 1000 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1999)
         INSERT INTO {jobs} (id, job_type, job, status)
         SELECT '010000' || n || '0000000000000000', job_type, job, 'Queued' FROM numbers, {jobs}
         WHERE job_type = 'orders' AND status = 'Pending'"
    );
    let (stall, release) = database.pick(
        (
            "CREATE TRIGGER stall AFTER DELETE ON Jobs WHEN OLD.id LIKE '0100001500%' BEGIN
                 SELECT count(*) FROM Jobs a, Jobs b, Jobs c, Jobs d, Jobs e, Jobs f; END",
            "DROP TRIGGER stall",
        ),
        (
            "CREATE TABLE stall (); CREATE FUNCTION stall() RETURNS TRIGGER LANGUAGE plpgsql AS $$
             BEGIN WHILE NOT EXISTS (SELECT FROM stall) LOOP PERFORM pg_sleep(0.01); END LOOP;
             RETURN NULL; END $$;
             CREATE TRIGGER stall AFTER DELETE ON apalis.jobs FOR EACH ROW
             WHEN (OLD.id LIKE '0100001500%') EXECUTE FUNCTION stall()",
            "INSERT INTO stall DEFAULT VALUES",
        ),
    );
    database.run(&format!("{copies}; {stall}")).await;
    let old_ids = format!("SELECT id FROM {jobs} WHERE job_type = 'orders'");
    let mut before = database.run(&old_ids).await;
    before.sort();

    let child = Child::spawn([&database.address, "", ""]);
    let is_halfway = async { while database.run(&old_ids).await.len() > 650 {} };
    tokio::time::timeout(testbed::secs(60), is_halfway).await.unwrap();
    child.kill().await;
    assert!(database.run(&old_ids).await.len() > 500);
    database.run(release).await;

    // Two finish it together.
    let open = || database.open(Queue::builder("orders"));
    let (queue, _) = tokio::try_join!(open(), open()).unwrap();
    let entries = queue.list(&Filter::all(), None, 2000).await.unwrap();
    assert_eq!(entries.iter().map(|entry| entry.id.to_string()).collect::<Vec<_>>(), before);
    assert_eq!((queue.stats().await.unwrap().depth, database.run(&old_ids).await.len()), (1001, 0));
}
