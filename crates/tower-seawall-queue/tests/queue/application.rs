//! The queue in a database that belongs to an application.

use std::fs;

use futures_util::future::try_join_all;
use testbed::{Script, Step};
use tower_seawall_queue::{Queue, QueueLayer};

use crate::{
    database::Database,
    support::{fill, hasty, start},
};

/// Tables with the names that sqlx and apalis use, among them a job with the queue's name.
const SQLITE: &str = "
    PRAGMA user_version = 7; PRAGMA application_id = 8;
    CREATE TABLE _sqlx_migrations (version BIGINT PRIMARY KEY, description TEXT);
    CREATE TABLE Jobs (id TEXT, job_type TEXT);
    CREATE VIEW generate_ulid AS SELECT 'ours';
    CREATE TRIGGER audit AFTER DELETE ON Jobs BEGIN DELETE FROM _sqlx_migrations; END;
    INSERT INTO _sqlx_migrations VALUES (1, 'first'); INSERT INTO Jobs VALUES ('1', 'crm')";
const SQLITE_CONTENTS: &str = "
    SELECT sql FROM sqlite_schema WHERE tbl_name NOT GLOB 'seawall_*' AND name NOT GLOB 'sqlite_*';
    SELECT journal_mode || user_version || application_id
    FROM pragma_journal_mode, pragma_user_version, pragma_application_id;
    SELECT version || description FROM _sqlx_migrations; SELECT id || job_type FROM Jobs";

const POSTGRES: &str = "
    CREATE TABLE _sqlx_migrations (version BIGINT PRIMARY KEY, description TEXT);
    CREATE SCHEMA apalis; CREATE TABLE apalis.jobs (id TEXT, job_type TEXT);
    CREATE FUNCTION generate_ulid() RETURNS TEXT LANGUAGE sql AS 'SELECT ''ours''';
    CREATE TABLE queue_requests (id TEXT DEFAULT generate_ulid());
    INSERT INTO _sqlx_migrations VALUES (1, 'first'); INSERT INTO apalis.jobs VALUES ('1', 'crm')";
/// `xmin` changes whenever a row of the catalog is written.
const POSTGRES_CONTENTS: &str = "
    SELECT oid || ' ' || xmin FROM pg_class
    WHERE relnamespace::regnamespace::text IN ('public', 'apalis') ORDER BY oid;
    SELECT pg_get_functiondef(oid) || xmin FROM pg_proc
    WHERE oid >= 16384 AND pronamespace::regnamespace::text <> 'seawall' ORDER BY oid;
    SELECT nspname || xmin FROM pg_namespace WHERE nspname <> 'seawall' ORDER BY oid;
    SELECT extname::text FROM pg_extension;
    SELECT tgname::text FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid
    WHERE relnamespace::regnamespace::text <> 'seawall';
    SELECT version || description FROM _sqlx_migrations; SELECT id || job_type FROM apalis.jobs";

/// Stores, delivers, retries and discards.
pub(crate) async fn exercise(queue: &Queue) {
    let worker = || hasty(&QueueLayer::on_error(queue)).max_attempts(1);
    fill(queue, 3).await;
    let script = Script::new([Step::FAIL, Step::FAIL, Step::OK]);
    let dead = start!(worker(), script, u32).drain(queue).await;
    assert!(queue.requeue(dead[0].id).await.unwrap() && queue.discard(dead[1].id).await.unwrap());
    assert!(start!(worker(), script, u32).drain(queue).await.is_empty());
    assert_eq!(script.calls(), 4);
}

#[tokio::test]
async fn nothing_of_the_applications_is_changed() {
    let database = Database::new().await;
    database.run(database.pick(SQLITE, POSTGRES)).await;
    let contents = || async {
        let permissions = fs::metadata(&database.address).ok().map(|file| file.permissions());
        (database.run(database.pick(SQLITE_CONTENTS, POSTGRES_CONTENTS)).await, permissions)
    };
    let before = contents().await;
    assert!(before.0.iter().any(|text| text.contains("'ours'")), "{before:?}");

    // Several instances of it start together.
    let queues = try_join_all((0..3).map(|_| database.open(Queue::builder("crm")))).await.unwrap();
    exercise(&queues[0]).await;
    assert_eq!(contents().await, before);
}
