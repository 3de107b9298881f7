//! No credential reaches the disk. These tests read the SQLite file itself.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use http::{
    HeaderValue, StatusCode,
    header::{AUTHORIZATION, COOKIE},
};
use serde_json::json;
use testbed::{
    Script, Step,
    http::{Upstream, closed_port},
};
use tower_seawall::{Http, OnError, http::RequestHead};
use tower_seawall_queue::{
    QueueError, QueueLayer, SerdeCodec,
    http::{Credentials, HttpCodec},
};

use crate::support::{
    Recorder, Site, call, client, deferred, hasty, messages, reason, send, start,
};

const SECRET: &str = "hunter2hunter2";

fn codec() -> HttpCodec {
    HttpCodec::new(Http::new())
}

fn tenant(request: &dyn RequestHead) -> Option<String> {
    Some(request.headers().get("x-tenant")?.to_str().ok()?.to_owned())
}

fn bearer(token: &str) -> Credentials {
    Credentials::new().header(AUTHORIZATION, format!("Bearer {token}").try_into().unwrap())
}

#[tokio::test]
async fn by_default_a_request_with_a_credential_is_refused_and_the_error_names_it() {
    let site = Site::new();
    let (layer, server) = (QueueLayer::http(&site.sqlite().await), Recorder::start(&[503]).await);
    let mut marked = HeaderValue::from_static(SECRET);
    marked.set_sensitive(true);
    // reqwest's builder would move the userinfo to a header.
    let mut with_userinfo = server.put("/").build().unwrap();
    with_userinfo.url_mut().set_password(Some(SECRET)).unwrap();

    let requests = [
        ("`authorization`", server.put("/").header("authorization", SECRET)),
        ("`proxy-authorization`", server.put("/").header("proxy-authorization", SECRET)),
        ("`cookie`", server.put("/").header("cookie", SECRET)),
        ("`x-api-key`", server.put("/").header("x-api-key", SECRET)),
        ("`x-plain`", server.put("/").header("x-plain", marked)),
        ("`referer`", server.put("/").header("referer", format!("/?token={SECRET}"))),
        ("`api_key`", server.put(&format!("/?page=1&api%5Fkey={SECRET}"))),
        ("`pwd`", server.put("/").body(format!(r#"{{"a": {{,"pwd": ["{SECRET}"#))),
        ("`content-encoding`", server.put("/").header("content-encoding", "br").body(SECRET)),
        ("path", server.put(&format!("/eyJhbGc.eyJzdWI.{SECRET}"))),
        ("`password`", server.put("/").body(format!(r#"{{"password": "{SECRET}"}}"#))),
    ];
    let requests = requests.map(|(name, request)| (name, request.build().unwrap()));
    for (name, request) in requests.into_iter().chain([("userinfo", with_userinfo)]) {
        let error = call(&layer, &client(), request).await.unwrap_err();
        let QueueError::Credential(message) = reason(&error) else { panic!("{error}") };
        assert!(message.contains(name) && !message.contains(SECRET), "{message}");
    }
    assert!(!site.has_on_disk(SECRET));
}

#[tokio::test]
async fn each_caller_gets_its_own_credentials_back_and_none_is_stored() {
    let site = Site::new();
    let (queue, server) = (site.sqlite().await, Recorder::start(&[503, 503, 200]).await);
    let codec = codec().credentials(tenant, |tenant| async move {
        let fresh = format!("{SECRET}-{tenant}");
        Ok(bearer(&fresh).header(COOKIE, fresh.parse()?).query("key", format!("{fresh}&")))
    });
    let layer = QueueLayer::new(&queue, codec);
    for tenant in ["ada", "bob"] {
        let request = server.put(&format!("/visible?key={SECRET}&for={tenant}"));
        let mut request =
            request.header("x-tenant", tenant).header(COOKIE, SECRET).build().unwrap();
        request.url_mut().set_password(Some(SECRET)).unwrap();
        deferred(call(&layer, &client(), request).await);
    }
    assert!(site.has_on_disk("/visible?for=bob"));
    assert!(start!(hasty(&layer), client(), reqwest::Request).drain(&queue).await.is_empty());

    let resent = server.requests().split_off(2);
    assert_eq!(resent.len(), 2);
    for request in resent {
        let tenant = tenant(&request).unwrap();
        assert_eq!(request.headers()[AUTHORIZATION], format!("Bearer {SECRET}-{tenant}"));
        assert_eq!(request.uri(), &*format!("/visible?for={tenant}&key={SECRET}-{tenant}%26"));
    }
    assert!(!site.has_on_disk(SECRET));
}

#[tokio::test]
async fn an_error_that_quotes_the_url_is_stored_without_its_key() {
    let site = Site::new();
    let queue = site.sqlite().await;
    let codec = codec().credentials(
        |_| Some("us".into()),
        |_| async { Ok(Credentials::new().query("key", SECRET)) },
    );
    let (layer, url) = (QueueLayer::new(&queue, codec), closed_port());
    let request = client().get(format!("{url}/?key={SECRET}")).build().unwrap();
    deferred(call(&layer, &client(), request).await);

    let dead =
        start!(hasty(&layer).max_attempts(2), client(), reqwest::Request).drain(&queue).await;
    assert!(dead[0].error.contains(&url) && dead[0].error.contains("refused"), "{dead:?}");
    assert!(!site.has_on_disk(SECRET));
}

#[tokio::test]
async fn a_credential_cannot_serve_as_the_callers_name() {
    let site = Site::new();
    let codec = codec().credentials(|_| Some(SECRET.into()), |key| async move { Ok(bearer(&key)) });
    let layer = QueueLayer::new(&site.sqlite().await, codec);
    let request = client().get(closed_port()).bearer_auth(SECRET).build().unwrap();
    let error = call(&layer, &client(), request).await.unwrap_err();
    assert!(messages(&error).contains("`identify` returned a credential"), "{error}");
}

#[tokio::test]
async fn a_request_is_never_sent_without_its_credentials() {
    static VAULT_IS_UP: AtomicBool = AtomicBool::new(false);
    let site = Site::new();
    let (queue, server) = (site.open().await, Recorder::start(&[503, 200]).await);
    let codec = codec().credentials(tenant, |_| async {
        VAULT_IS_UP.swap(true, SeqCst).then(|| bearer("t")).ok_or("the vault is down".into())
    });
    let layer = QueueLayer::new(&queue, codec);
    let request = server.put("/").header("x-tenant", "ada").bearer_auth("t").build().unwrap();
    let id = deferred(call(&layer, &client(), request).await);

    let forgetful = hasty(&QueueLayer::http(&queue));
    let dead = start!(forgetful, client(), reqwest::Request).drain(&queue).await;
    assert!(dead[0].error.ends_with("did not restore the header `authorization`"), "{dead:?}");

    queue.requeue(id).await.unwrap();
    assert!(start!(hasty(&layer), client(), reqwest::Request).drain(&queue).await.is_empty());
    assert_eq!(server.upstream.hits(), 2);
}

#[tokio::test]
async fn the_user_can_rule_on_any_name_but_the_standard_ones() {
    let site = Site::new();
    let codec = codec().secret("X-Pin").not_secret("page_token").not_secret("cookie");
    let (layer, client) = (QueueLayer::new(&site.sqlite().await, codec), client());
    let get = || client.get(format!("{}/?page_token=2", closed_port()));

    deferred(call(&layer, &client, get().build().unwrap()).await);
    for name in ["x-pin", "cookie"] {
        let error = call(&layer, &client, get().header(name, "1").build().unwrap()).await;
        assert!(matches!(reason(&error.unwrap_err()), QueueError::Credential(_)));
    }
}

#[tokio::test]
async fn a_serde_request_is_held_to_the_same_rule() {
    let site = Site::new();
    let codec = SerdeCodec::new(OnError::new()).secret("iban").not_secret("page_token");
    let (layer, down) = (QueueLayer::new(&site.sqlite().await, codec), Script::new([Step::FAIL]));
    for request in [
        json!({ "user": { "passphrase": SECRET } }),
        json!({ "pwd": 1234, "note": SECRET }),
        json!({ "iban": SECRET }),
        json!({ "headers": [["Authorization", SECRET]] }),
        json!({ "url": format!("https://crm.test/?sig={SECRET}") }),
        json!({ "payload": json!({ "api_key": SECRET }).to_string() }),
        json!({ "bytes": format!("password={SECRET}").as_bytes() }),
    ] {
        let error = call(&layer, &down, request).await.unwrap_err();
        let QueueError::Credential(message) = reason(&error) else { panic!("{error}") };
        assert!(message.contains("give the queue a key") && !message.contains(SECRET), "{message}");
    }
    deferred(call(&layer, &down, json!({ "page_token": "visible", "max_tokens": 5 })).await);
    assert!(site.has_on_disk("visible") && !site.has_on_disk(SECRET));
}

#[tokio::test]
async fn a_response_that_quotes_a_credential_is_stored_without_it() {
    let site = Site::new();
    let queue = site.sqlite().await;
    let upstream = Upstream::start(|hit, _| async move {
        let status = if hit == 1 { StatusCode::BAD_GATEWAY } else { StatusCode::BAD_REQUEST };
        (status, format!(r#"{SECRET} is stale, so use {{"refresh_token": "{SECRET:.7}-new"}}"#))
    })
    .await;
    let codec = codec().credentials(|_| Some("us".into()), |_| async { Ok(bearer(SECRET)) });
    let layer = QueueLayer::new(&queue, codec);
    deferred(send(&layer, client().get(upstream.url("/")).bearer_auth(SECRET)).await);

    let dead = start!(hasty(&layer), client(), reqwest::Request).drain(&queue).await;
    assert_eq!(dead[0].response.as_ref().unwrap().body, r#"… is stale, so use {"refresh_token":…"#);
    assert!(!site.has_on_disk(&SECRET[..7]));
}
