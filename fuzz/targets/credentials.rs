//! The queue's search for credentials, and its redaction of errors.

#![no_main]
#![allow(dead_code)]

// Both are private to the queue.
#[path = "../../crates/tower-seawall-queue/src/redact.rs"]
mod redact;
#[path = "../../crates/tower-seawall-queue/src/http/secrets.rs"]
mod secrets;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let secrets = secrets::Secrets::default();
    secrets.is_parameter(text, text);
    secrets.field_in(text.as_bytes());
    let body = serde_json::json!({ "note": text, "password": "p" }).to_string();
    assert!(secrets.field_in(body.as_bytes()).is_some());

    let redacted = redact::redact(&format!("{text}?key=\u{e000}"));
    assert!(!redacted.contains(char::is_control));
    assert!(text.contains('\u{e000}') || !redacted.contains('\u{e000}'));
});
