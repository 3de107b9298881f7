//! `seawall queue`, run on a queue that a real worker has filled.

use std::{fs, io, path::Path, process::Command, time::Duration};

use http_body_util::Full;
use serde_json::{Value, json};
use tempfile::TempDir;
use tower::{Layer, ServiceExt, service_fn};
use tower_seawall_queue::{Delivery, Key, Queue, QueueBuilder, QueueLayer, Worker};

type Body = Full<bytes::Bytes>;

/// Clears the screen, twice, and turns the text around.
const HOSTILE: &str = "\u{1b}[2J\u{9b}2J\u{202e}é";

/// A folder with `queue.db`, in which three PUTs are dead with the status in their path, and one waits.
struct Incident {
    folder: TempDir,
    ids: Vec<String>,
}

impl Incident {
    async fn new(builder: QueueBuilder) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let queue = builder.sqlite(folder.path().join("queue.db")).await.unwrap();
        let layer = QueueLayer::http(&queue);
        let defer = async |path: &str| {
            // Ids are in order only from one millisecond to the next.
            tokio::time::sleep(Duration::from_millis(2)).await;
            let down =
                service_fn(|_| async { Err::<http::Response<Body>, _>(io::Error::other("down")) });
            let put =
                http::Request::put(format!("https://crm.test/{path}")).body(Body::from(HOSTILE));
            match layer.layer(down).oneshot(put.unwrap()).await.unwrap() {
                Delivery::Deferred(id) => id.to_string(),
                Delivery::Answered(_) => panic!("it was answered"),
            }
        };
        let mut ids = vec![defer("500/a").await, defer("500/b").await, defer("422/c").await];
        let refusing = service_fn(|request: http::Request<Body>| async move {
            let response = http::Response::builder().status(&request.uri().path()[1..4]);
            response.header("x-request-id", "req-7").body(Body::from(HOSTILE))
        });
        let all_dead = async { while queue.stats().await.unwrap().depth > 0 {} };
        let worker = Worker::builder(&layer).ramp(Duration::ZERO).build().unwrap();
        worker.run(refusing, all_dead).await.unwrap();
        ids.push(defer("500/a").await);
        Self { folder, ids }
    }

    fn run(&self, arguments: &str) -> (i32, String) {
        seawall(self.folder.path(), arguments, &[])
    }

    fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json")).1).unwrap()
    }

    fn listed(&self, options: &str) -> Vec<String> {
        let page = self.json(&format!("list queue.db crm {options}"));
        let requests = page["requests"].as_array().unwrap().iter();
        requests.map(|request| request["id"].as_str().unwrap().to_owned()).collect()
    }
}

/// The exit status, and all that it printed.
fn seawall(folder: &Path, arguments: &str, variables: &[(&str, &str)]) -> (i32, String) {
    let mut program = Command::new(env!("CARGO_BIN_EXE_seawall"));
    program.arg("queue").args(arguments.split_whitespace()).current_dir(folder);
    program.env_remove("SEAWALL_QUEUE_KEY").env_remove("SEAWALL_QUEUE_OLD_KEYS");
    let output = program.envs(variables.iter().copied()).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[track_caller]
fn assert_says((code, text): (i32, String), expected: i32, part: &str) {
    assert!(code == expected && text.contains(part), "it exited with {code}:\n{text}");
}

#[tokio::test]
async fn an_incident_is_handled_from_the_command_line() {
    let incident = Incident::new(Queue::builder("crm")).await;
    let ids = &incident.ids;
    let stats = &incident.json("stats queue.db")["queues"][0];
    assert_eq!(
        [&stats["name"], &stats["depth"], &stats["dead"]],
        [&json!("crm"), &json!(1), &json!(3)]
    );
    assert_says(incident.run("list queue.db crm"), 0, "PUT https://crm.test/422/c");
    assert_says(incident.run(&format!("show queue.db crm {}", ids[2])), 0, "request id  req-7");

    assert_says(
        incident.run("discard queue.db crm --all --dry-run"),
        0,
        "Would discard 3 requests",
    );
    let retried = incident.json("retry queue.db crm --all --status 500");
    assert_eq!(retried, json!({ "dry_run": false, "changed": [ids[1]], "skipped": [ids[0]] }));
    assert_says(incident.run(&format!("retry queue.db crm {}", ids[0])), 1, "overtaken");
    assert_says(incident.run(&format!("retry queue.db crm {} --force", ids[0])), 0, "Retried 1");

    let discard = format!("discard queue.db crm {}", ids[2]);
    assert_says(incident.run(&discard), 0, "Discarded 1 request.");
    assert_says(incident.run(&discard), 2, "delivered or discarded");
    assert_says(incident.run("discard queue.db crm"), 2, "required");
    assert_says(incident.run("discard queue.db crm --all --waiting"), 0, "Discarded 3 requests.");
}

#[tokio::test]
async fn a_list_is_filtered_and_paged() {
    let incident = Incident::new(Queue::builder("crm")).await;
    let ids = &incident.ids;
    assert_eq!(incident.listed("--dead"), ids[..3]);
    assert_eq!(incident.listed("--waiting"), ids[3..]);
    assert_eq!(incident.listed("--status 422"), ids[2..3]);
    assert_eq!(incident.listed("--contains /500/b"), ids[1..2]);
    assert!(incident.listed("--older-than 1h").is_empty());

    assert_eq!(incident.json("list queue.db crm --limit 2")["next"], ids[1]);
    let rest = format!("--limit 2 --after {}", ids[1]);
    assert_eq!(incident.listed(&rest), ids[2..]);
    assert_eq!(incident.json(&format!("list queue.db crm {rest}"))["next"], Value::Null);
}

#[tokio::test]
async fn stored_text_cannot_act_on_the_terminal() {
    let incident = Incident::new(Queue::builder("crm")).await;
    Queue::sqlite("a\u{202e}é", incident.folder.path().join("queue.db")).await.unwrap();
    let show = format!("show queue.db crm {}", incident.ids[0]);
    for command in [&show, &format!("{show} --json"), "stats queue.db", "stats queue.db cmr"] {
        let (_, text) = incident.run(command);
        assert!(text.contains('é') && !text.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{text:?}");
    }
    assert_eq!(incident.json(&show)["request"]["body"], HOSTILE);
}

#[tokio::test]
async fn a_mistyped_path_or_name_lists_the_queues_and_creates_nothing() {
    let incident = Incident::new(Queue::builder("crm")).await;
    for command in ["stats", "list", "upgrade", "reencrypt", "retry --all", "discard --all"] {
        assert_says(incident.run(&format!("{command} queue.db cmr")), 2, r#"has ["crm"]"#);
        let listing = r#"queue.db has the queues ["crm"]"#;
        assert_says(incident.run(&format!("{command} qeueu.db crm")), 2, listing);
    }
    assert!(!incident.folder.path().join("qeueu.db").exists());
    assert_eq!(incident.json("stats queue.db")["queues"].as_array().unwrap().len(), 1);

    let (code, text) = incident.run("stats postgers://ada:hunter2@127.0.0.1/crm");
    assert!(code == 2 && !text.contains("hunter2"), "{text}");
}

#[tokio::test]
async fn keys_come_from_the_environment_and_rotate() {
    let incident = Incident::new(Queue::builder("crm").key(Key::new([0x11; 32]))).await;
    let (old, new) = ("11".repeat(32), "22".repeat(32));
    let with = |arguments, key: &str, old_keys: &str| {
        let variables = [("SEAWALL_QUEUE_KEY", key), ("SEAWALL_QUEUE_OLD_KEYS", old_keys)];
        seawall(incident.folder.path(), arguments, &variables)
    };
    assert_says(with("stats queue.db", "", ""), 0, "crm");
    assert_says(with("list queue.db crm", "", ""), 2, "no key was given");
    assert_says(with("list queue.db crm", "hunter2", ""), 2, "64 hexadecimal digits");
    assert_says(with("reencrypt queue.db crm", &new, ""), 2, "only other keys");

    assert_says(with("reencrypt queue.db crm", &new, &old), 0, "Encrypted 4 requests");
    assert_says(with("list queue.db crm", &new, ""), 0, "crm.test/500/a");
}

#[test]
fn a_queue_of_format_1_is_upgraded_only_when_asked() {
    let folder = tempfile::tempdir().unwrap();
    let sample = "../tower-seawall-queue/tests/samples/format-1.db";
    let file = folder.path().join("old.db");
    fs::copy(sample, &file).unwrap();
    let run = |arguments| seawall(folder.path(), arguments, &[]);

    assert_says(run("list old.db orders"), 2, "seawall queue upgrade");
    assert_eq!(fs::read(&file).unwrap(), fs::read(sample).unwrap());
    assert_says(run("upgrade old.db orders"), 0, "orders");
    assert_says(run("list old.db orders --dead"), 0, r#""item":"anchor""#);
}
