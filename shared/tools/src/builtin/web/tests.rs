use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Redirect};
use axum::routing::{MethodRouter, get};

use super::*;
use crate::testing::{assert_has, failure, serve};

/// Fetches with 127.0.0.1 standing in for the internet.
async fn fetch_at(url: String, offset: Option<usize>) -> Result<String, ToolError> {
    fetch(&Guarded::new(|address| address == std::net::Ipv4Addr::LOCALHOST), Fetch { url, offset }).await
}

async fn fetch_from(route: MethodRouter) -> Result<String, ToolError> {
    fetch_at(serve(Router::new().route("/", route)).await, None).await
}

/// A server, and how many requests reached it.
async fn counting() -> (String, Arc<AtomicUsize>) {
    let hits = Arc::new(AtomicUsize::new(0));
    let counter = hits.clone();
    (
        serve(Router::new().fallback(async move || counter.fetch_add(1, Ordering::Relaxed).to_string()))
            .await,
        hits,
    )
}

#[tokio::test]
async fn a_page_comes_back_as_markdown_in_its_own_charset() {
    let page = b"<h1>Caf\xe9</h1><script>x()</script><p>A <b class=c>bold</b> <a href='/m'>menu</a></p>";
    let text = fetch_from(get(async || ([("content-type", "Text/HTML; charset=windows-1252")], &page[..])))
        .await
        .unwrap();
    assert!(text.ends_with("\n\n# Café\n\nA **bold** [menu](/m)"), "{text}");
}

#[tokio::test]
async fn loopback_is_refused_as_a_literal_and_after_name_resolution() {
    let (origin, hits) = counting().await;
    for url in [origin.replace("127.0.0.1", "localhost"), origin] {
        assert_has(failure(fetch(&PUBLIC, Fetch { url, offset: None }).await), "/: the address is private");
    }
    assert_eq!(hits.load(Ordering::Relaxed), 0);
}

#[tokio::test]
async fn every_hop_is_judged() {
    let (origin, hits) = counting().await;
    // The same server, by an address that the test's rule does not allow.
    let inside = origin.replace("127.0.0.1", "[::ffff:127.0.0.1]");
    assert_has(failure(fetch_from(get(async move || Redirect::to(&inside))).await), "not allowed");
    assert_has(failure(fetch_from(get(async || Redirect::to("data:,a"))).await), "only http");
    assert_eq!(hits.load(Ordering::Relaxed), 0);
}

#[tokio::test]
async fn ten_redirects_are_followed_and_no_more() {
    let hop = async |Path(left): Path<u32>| match left {
        0 => "arrived".into_response(),
        _ => Redirect::to(&(left - 1).to_string()).into_response(),
    };
    let origin = serve(Router::new().route("/{left}", get(hop))).await;
    assert_eq!(fetch_at(format!("{origin}/10"), None).await.unwrap(), format!("URL: {origin}/0\n\narrived"));
    assert_has(failure(fetch_at(format!("{origin}/11"), None).await), "more than 10");
}

#[tokio::test]
async fn an_endless_page_is_cut_and_can_be_read_on() {
    let chunks = || futures::stream::repeat_with(|| std::io::Result::Ok("é".repeat(50_000)));
    let origin =
        serve(Router::new().route("/", get(async move || axum::body::Body::from_stream(chunks())))).await;
    assert!(fetch_at(origin.clone(), Some(1)).await.unwrap().ends_with("offset 40000.]"));
    assert!(fetch_at(origin, Some(usize::MAX)).await.unwrap().ends_with("its end is missing.]"));
}

#[tokio::test]
async fn deeply_nested_or_unclosed_tags_do_no_harm() {
    let unclosed: String = (0..2_000).map(|n| format!("<p><b id={n}>x")).collect();
    for tags in ["<span>".repeat(100_000), "<blockquote><table><td>".repeat(1_000), unclosed] {
        let text = fetch_from(get(async move || Html(format!("<h1>Top</h1>{tags}")))).await;
        assert_has(text.unwrap(), "# Top");
    }
}

#[tokio::test]
async fn what_cannot_be_read_is_explained() {
    assert_eq!(
        failure(fetch_from(get(async || (StatusCode::NOT_FOUND, "gone"))).await),
        "HTTP 404 Not Found: gone"
    );
    assert_has(failure(fetch_from(get(async || ([("content-type", "image/png")], "x"))).await), "image/png");
    assert_has(failure(fetch_at("no url".into(), None).await), "Not a URL");
}
