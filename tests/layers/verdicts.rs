//! The classifiers on their own, with no server.

use http::Response;
use testbed::{ms, secs};
use tower_seawall::{Grpc, Hint, Http, Resend, Verdict, protocol::Classify};

fn judge(
    protocol: &impl Classify<Response<String>>,
    status: u16,
    headers: &[(&str, &str)],
) -> Verdict {
    let head = headers
        .iter()
        .fold(Response::builder().status(status), |head, (name, value)| head.header(*name, *value));
    protocol.classify(Ok(&head.body(String::new()).unwrap()))
}

#[test]
fn every_http_status_has_its_verdict() {
    for status in 100..1000 {
        let (standard, opted_in) = match status {
            408 | 425 | 429 => (Verdict::THROTTLED, Verdict::THROTTLED),
            ..=499 => (Verdict::SUCCESS, Verdict::SUCCESS),
            501 | 505 => (Verdict::NEUTRAL, Verdict::NEUTRAL),
            502..=504 | 521..=525 | 529 | 598 | 599 => (Verdict::TRANSIENT, Verdict::TRANSIENT),
            _ => (Verdict::FAILURE, Verdict::TRANSIENT),
        };
        assert_eq!(judge(&Http::new(), status, &[]), standard, "{status}");
        assert_eq!(judge(&Http::new().retry_server_errors(), status, &[]), opted_in, "{status}");
    }
}

#[test]
fn http_headers_speak_only_for_a_failure() {
    let (http, hint, stop, go) = (
        Http::new(),
        ("retry-after", "7"),
        ("x-should-retry", "false"),
        ("x-should-retry", "true"),
    );
    assert_eq!(judge(&http, 413, &[hint]), Verdict::THROTTLED.after(secs(7)));
    assert_eq!(judge(&http, 500, &[hint]), Verdict::FAILURE.after(secs(7)));
    assert_eq!(judge(&http, 404, &[hint, stop]), Verdict::SUCCESS);
    assert_eq!(judge(&http, 302, &[hint, go]), Verdict::SUCCESS);
    assert!(judge(&http, 503, &[stop]).gave_up);

    let conflict = judge(&http, 409, &[hint, go]);
    assert_eq!(
        (conflict.resend, conflict.hint),
        (Resend::IfIdempotent, Some(Hint::AtLeast(secs(7))))
    );
}

#[test]
fn custom_verdict_keeps_the_responses_hint() {
    let always = |verdict| Http::new().classify(move |_| Some(verdict));
    assert_eq!(
        judge(&always(Verdict::TRANSIENT), 200, &[("retry-after", "7")]),
        Verdict::TRANSIENT.after(secs(7))
    );
    assert_eq!(judge(&always(Verdict::SUCCESS), 503, &[("retry-after", "7")]), Verdict::SUCCESS);
}

#[test]
fn every_grpc_code_has_its_verdict() {
    for code in 0..20 {
        let (standard, opted_in) = match code {
            14 => (Verdict::TRANSIENT, Verdict::TRANSIENT),
            2 | 13 | 15 | 17.. => (Verdict::FAILURE, Verdict::TRANSIENT),
            8 | 12 => (Verdict::NEUTRAL, Verdict::NEUTRAL),
            1 => (Verdict::CANCELLED, Verdict::CANCELLED),
            4 => (Verdict::FAILURE, Verdict::FAILURE),
            _ => (Verdict::SUCCESS, Verdict::SUCCESS),
        };
        let trailers_only = [("grpc-status", &*code.to_string())];
        assert_eq!(judge(&Grpc::new(), 200, &trailers_only), standard, "{code}");
        assert_eq!(
            judge(&Grpc::new().retry_server_errors(), 200, &trailers_only),
            opted_in,
            "{code}"
        );
    }
}

#[test]
fn pushback_speaks_only_for_a_failure() {
    let with = |code, pushback| {
        judge(&Grpc::new(), 200, &[("grpc-status", code), ("grpc-retry-pushback-ms", pushback)])
    };
    let exhausted = with("8", "2147483647");
    assert_eq!(
        (exhausted.resend, exhausted.hint),
        (Resend::IfIdempotent, Some(Hint::Exactly(ms(2_147_483_647))))
    );
    assert!(with("13", "-1").gave_up && with("14", "2147483648").gave_up);
    assert_eq!(with("5", "-1"), Verdict::SUCCESS);
}
