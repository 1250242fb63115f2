//! Keeps other websites away from a server on this computer.

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// Middleware (for `axum::middleware::from_fn`) that answers 403 unless the request names a
/// loopback host and comes from that host's own pages, or from no browser at all. A link from
/// elsewhere may still be followed.
pub async fn same_origin(request: Request, next: Next) -> Response {
    match objection(request.method(), request.headers()) {
        None => next.run(request).await,
        Some(why) => (StatusCode::FORBIDDEN, why).into_response(),
    }
}

fn objection(method: &Method, headers: &HeaderMap) -> Option<&'static str> {
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header("host").unwrap_or_default();
    // A site that points its own name at 127.0.0.1 is same-origin to the browser, but not by name.
    let name = host.parse::<Authority>().map(|authority| authority.host().to_ascii_lowercase());
    if !matches!(name.as_deref(), Ok("localhost" | "127.0.0.1" | "[::1]")) {
        return Some("Open this server as 127.0.0.1 or localhost.");
    }
    let follows_link = method == Method::GET && header("sec-fetch-dest") == Some("document");
    let own_site = header("sec-fetch-site").is_none_or(|site| matches!(site, "same-origin" | "none"));
    let own_origin = header("origin").is_none_or(|origin| origin.strip_prefix("http://") == Some(host));
    (!own_origin || !(own_site || follows_link)).then_some("This server answers only its own page.")
}

pub(super) async fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
