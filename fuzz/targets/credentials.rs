//! The queue's search for credentials, and its redaction of errors.

#![no_main]
#![allow(dead_code)]

// Both are private to the queue.
#[path = "../../crates/tower-seawall-queue/src/redact.rs"]
mod redact;
#[path = "../../crates/tower-seawall-queue/src/secrets.rs"]
mod secrets;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let secrets = secrets::Secrets::default();
    secrets.is_parameter(text, text);
    secrets.find(text.as_bytes());
    let body = serde_json::json!({ "note": text, "password": "p" }).to_string();
    assert!(secrets.find(body.as_bytes()).is_some());

    let redacted = redact::redact(&format!("{text}?key=\u{e000}"), &secrets);
    assert!(!redacted.contains(char::is_control));
    assert!(text.contains('\u{e000}') || !redacted.contains('\u{e000}'));
});
