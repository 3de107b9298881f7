//! What each command prints, for a person and as JSON.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tower_seawall_queue::{Change, Changes, Entry, Stats};

use super::terminal::{escape, table};

/// The most characters of a request or an error in a list.
const CELL: usize = 60;
/// The most ids that are printed for a person. JSON has them all.
const MOST_IDS: usize = 20;

pub(super) struct Output {
    pub(super) text: String,
    pub(super) json: Value,
    pub(super) passed: bool,
}

pub(super) fn stats(queues: &[(String, Stats)]) -> Output {
    let header = ["QUEUE", "WAITING", "SENDING", "DEAD", "CAPACITY", "OLDEST"].map(String::from);
    let row = |(name, stats): &(String, Stats)| {
        let waiting = stats.depth.saturating_sub(stats.sending);
        let [waiting, sending, dead, capacity] =
            [waiting, stats.sending, stats.dead, stats.capacity].map(|count| count.to_string());
        let oldest = if stats.depth == 0 { "-".to_owned() } else { roughly(stats.age) };
        [name.clone(), waiting, sending, dead, capacity, oldest]
    };
    let object = |(name, stats): &(String, Stats)| {
        json!({
            "name": name,
            "depth": stats.depth,
            "sending": stats.sending,
            "dead": stats.dead,
            "capacity": stats.capacity,
            "age_seconds": stats.age.as_secs(),
        })
    };
    Output {
        text: table([header].into_iter().chain(queues.iter().map(row))),
        json: json!({ "queues": queues.iter().map(object).collect::<Value>() }),
        passed: true,
    }
}

pub(super) fn list(entries: &[Entry], has_more: bool) -> Output {
    let objects: Vec<_> = entries.iter().map(object).collect();
    let header = ["ID", "STATE", "ATTEMPTS", "AGE", "REQUEST", "LAST ERROR"].map(String::from);
    let row = |(entry, object): (&Entry, &Value)| {
        let age = roughly(entry.id.created().elapsed().unwrap_or_default());
        let (state, attempts) = (plain(&object["state"]), entry.attempts.to_string());
        let request = shorten(&request_line(&object["request"]));
        [entry.id.to_string(), state, attempts, age, request, shorten(&entry.error)]
    };
    let mut text = match entries {
        [] => "No request matches.".to_owned(),
        _ => table([header].into_iter().chain(entries.iter().zip(&objects).map(row))),
    };
    let next = entries.last().filter(|_| has_more).map(|last| last.id.to_string());
    if let Some(next) = &next {
        text += &format!("\nFor more, add --after {next}");
    }
    Output { text, json: json!({ "requests": objects, "next": next }), passed: true }
}

pub(super) fn show(entry: &Entry) -> Output {
    let object = object(entry);
    let (request, response) = (&object["request"], &object["response"]);
    let mut lines: Vec<_> = ["id", "state", "attempts", "called", "due", "idempotent"]
        .map(|name| (name, plain(&object[name])))
        .into();
    lines.push(("request", request_line(request)));
    if is_http(request) {
        let headers = request["headers"].as_array().into_iter().flatten();
        lines.extend(
            headers.map(|it| ("  header", format!("{}: {}", plain(&it[0]), plain(&it[1])))),
        );
        lines
            .extend([("  caller", plain(&request["caller"])), ("  body", plain(&request["body"]))]);
    }
    lines.extend([
        ("error", entry.error.clone()),
        ("response", plain(&response["status"])),
        ("  request id", plain(&response["request_id"])),
        ("  body", plain(&response["body"])),
    ]);
    lines.retain(|(_, value)| !value.is_empty());
    let lines = lines.iter().map(|(name, value)| format!("{name:14}{}", escape(value)));
    Output { text: lines.collect::<Vec<_>>().join("\n"), json: object, passed: true }
}

pub(super) fn changes(change: Change, changes: &Changes, is_dry_run: bool) -> Output {
    let [changed, skipped]: [Vec<_>; 2] = [&changes.changed, &changes.skipped]
        .map(|ids| ids.iter().map(ToString::to_string).collect());
    let verb = match (change == Change::Discard, is_dry_run) {
        (true, true) => "Would discard",
        (true, false) => "Discarded",
        (false, true) => "Would retry",
        (false, false) => "Retried",
    };
    let mut text = format!("{verb} {}.", requests(changed.len()));
    if is_dry_run {
        text += &id_lines(&changed);
    }
    if !skipped.is_empty() {
        let cause = match change {
            Change::Retry => "being sent, or overtaken by a later write (see --force)",
            Change::ForceRetry => "being sent, or with a later write that is",
            _ => "being sent",
        };
        text += &format!("\nSkipped {}: {cause}.{}", requests(skipped.len()), id_lines(&skipped));
    }
    let passed = skipped.is_empty();
    Output {
        text,
        json: json!({ "dry_run": is_dry_run, "changed": changed, "skipped": skipped }),
        passed,
    }
}

pub(super) fn reencrypted(count: usize) -> Output {
    let text = format!("Encrypted {}. The queue now needs only the current key.", requests(count));
    Output { text, json: json!({ "encrypted": count }), passed: true }
}

fn object(entry: &Entry) -> Value {
    json!({
        "id": entry.id.to_string(),
        "state": entry.state,
        "attempts": entry.attempts,
        "called": timestamp(entry.id.created()),
        "due": (!entry.state.is_dead()).then(|| timestamp(entry.due)),
        "idempotent": entry.is_idempotent,
        "request": entry.request_json().unwrap_or_else(|error| json!({ "unreadable": error.to_string() })),
        "error": Some(&entry.error).filter(|error| !error.is_empty()),
        "response": entry.response,
    })
}

fn is_http(request: &Value) -> bool {
    ["method", "url", "headers", "body", "caller"].iter().all(|name| request.get(name).is_some())
}

fn request_line(request: &Value) -> String {
    match is_http(request) {
        true => format!("{} {}", plain(&request["method"]), plain(&request["url"])),
        false => request.to_string(),
    }
}

/// Text without its quotes, and nothing for null.
fn plain(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn shorten(text: &str) -> String {
    text.char_indices()
        .nth(CELL)
        .map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

fn id_lines(ids: &[String]) -> String {
    let more = (ids.len() > MOST_IDS).then(|| format!("and {} more", ids.len() - MOST_IDS));
    ids.iter().take(MOST_IDS).chain(&more).map(|line| format!("\n  {line}")).collect()
}

fn requests(count: usize) -> String {
    format!("{count} request{}", if count == 1 { "" } else { "s" })
}

/// The largest two units, such as `2h 5m`.
fn roughly(time: Duration) -> String {
    let exact = humantime::format_duration(Duration::from_secs(time.as_secs())).to_string();
    exact.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}
