//! What RFC 9110 §7.6 asks of a proxy.

use axum::{
    extract::Request,
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, HeaderValue, Method, StatusCode, Uri, Version, header};
use percent_encoding::percent_decode_str;

/// Deals with the requests that must not be forwarded, before any policy counts them.
pub async fn refuse_or_answer(mut request: Request, next: Next) -> Response {
    if leaves_its_folder(request.uri().path()) {
        return (StatusCode::BAD_REQUEST, "The path has a . or .. segment.\n").into_response();
    }
    let mut hops_left = None;
    if matches!(*request.method(), Method::OPTIONS | Method::TRACE) {
        let hops = request.headers().get(header::MAX_FORWARDS);
        hops_left = hops.and_then(|hops| hops.to_str().ok()?.parse::<u64>().ok());
    }
    let is_for_us = hops_left == Some(0) || !request.uri().path().starts_with('/');
    match *request.method() {
        Method::OPTIONS if is_for_us => return StatusCode::NO_CONTENT.into_response(),
        // Echoing a TRACE would show the request's credentials to scripts.
        Method::TRACE if is_for_us => return StatusCode::NOT_IMPLEMENTED.into_response(),
        Method::CONNECT => return StatusCode::NOT_IMPLEMENTED.into_response(),
        _ if is_for_us => return StatusCode::BAD_REQUEST.into_response(),
        _ => {}
    }
    if let Some(hops) = hops_left {
        request.headers_mut().insert(header::MAX_FORWARDS, (hops - 1).into());
    }
    next.run(request).await
}

/// Whether some server could read a dot segment in `path`, and so leave the upstream's own path or
/// the route that chose the policy. Some decode first, some take `\` for `/`, and some drop what
/// follows a `;`.
fn leaves_its_folder(path: &str) -> bool {
    let path = percent_decode_str(path).decode_utf8_lossy();
    path.split(['/', '\\']).any(|segment| matches!(segment.split(';').next(), Some("." | "..")))
}

/// The path that the upstream's URL puts before each request's.
pub fn base(upstream: &Uri) -> &str {
    upstream.path().trim_end_matches('/')
}

/// Puts the upstream in place of whatever host the caller named. A policy may then choose a replica.
pub fn address(upstream: &Uri, mut request: Request) -> Request {
    let mut uri = upstream.clone().into_parts();
    uri.path_and_query = request.uri().path_and_query().cloned();
    *request.uri_mut() = Uri::from_parts(uri).unwrap_or_default();
    request.headers_mut().remove(header::HOST);
    request
}

/// The request as the upstream should get it.
pub fn request(base: &str, mut request: Request) -> Request {
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    let target = [base, request.uri().path(), &query].concat();
    let mut uri = request.uri().clone().into_parts();
    uri.path_and_query = target.parse().ok();
    // A target that has grown too long becomes a URL with no host, which the client refuses.
    *request.uri_mut() = Uri::from_parts(uri).unwrap_or_default();

    let version = std::mem::replace(request.version_mut(), Version::HTTP_11);
    let headers = request.headers_mut();
    pass_on(headers, version);
    // HTTP/2 may split the cookies over several fields, and HTTP/1 may not (RFC 9113 §8.2.3).
    let cookies: Vec<_> =
        headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1 {
        let joined = HeaderValue::from_bytes(&cookies.join(&b"; "[..]));
        headers.insert(header::COOKIE, joined.expect("each part is a valid value"));
    }
    request
}

/// The response as the caller should get it.
pub fn response<B>(mut response: http::Response<B>) -> http::Response<B> {
    let version = std::mem::replace(response.version_mut(), Version::HTTP_11);
    pass_on(response.headers_mut(), version);
    response
}

/// Removes the headers that are meant for one connection or one proxy, and adds this proxy to `Via`.
fn pass_on(headers: &mut HeaderMap, received: Version) {
    let listed = headers.get_all(header::CONNECTION).iter();
    let listed = listed.flat_map(|names| names.as_bytes().split(|byte| *byte == b','));
    let listed: Vec<_> =
        listed.map(|name| String::from_utf8_lossy(name).trim().to_owned()).collect();
    let always = [
        "connection",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authentication-info",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "upgrade",
    ];
    for name in listed.iter().map(String::as_str).chain(always) {
        headers.remove(name);
    }
    // hyper frames the body anew. A length beside a transfer coding is void (RFC 9112 §6.3).
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let via = match received {
        Version::HTTP_10 => "1.0 seawall",
        Version::HTTP_2 => "2 seawall",
        _ => "1.1 seawall",
    };
    headers.append(header::VIA, HeaderValue::from_static(via));
}
