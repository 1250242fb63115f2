use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Redirect};
use axum::routing::{MethodRouter, get};
use serde_json::json;

use super::*;
use crate::testing::{Rig, ana, assert_has, failure, pdf, serve};
use crate::{Approval, Invocation};

fn given(links: &[&str]) -> Invocation {
    Invocation { given_links: links.iter().map(|link| link.to_string()).collect(), ..ana() }
}

/// Fetches with 127.0.0.1 standing in for the internet.
async fn fetch_as(rig: &Rig, call: &Invocation, input: Fetch) -> Result<String, ToolError> {
    let guarded = Guarded::new(|address| address == std::net::Ipv4Addr::LOCALHOST);
    fetch(&guarded, rig.agent.clone(), input, rig.context(call)).await
}

async fn fetch_at(url: String, offset: Option<usize>) -> Result<String, ToolError> {
    fetch_as(&Rig::new("", &[]), &given(&[&url]), Fetch { url, offset }).await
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
    assert!(
        text.contains("\n\n# Café\n\nA **bold** [menu](http://127.0.0.1:") && text.ends_with("/m)"),
        "{text}"
    );
    let declared = b"<meta charset=shift_jis><p>\x93\xfa\x96\x7b";
    assert_has(
        fetch_from(get(async || ([("content-type", "text/html")], &declared[..]))).await.unwrap(),
        "日本",
    );
}

#[test]
fn a_pages_links_come_whole() {
    let page = Url::parse("https://example.com/docs/intro").unwrap();
    let links = |html| markdown::convert(html, &page).unwrap().0;
    assert_eq!(
        links("<a href='Set_(maths)?a=1&amp;b'>set</a> <a href='#top'>top</a>"),
        "[set](https://example.com/docs/Set_%28maths%29?a=1&b) [top](#top)"
    );
    assert_eq!(
        links("<head><base href='/v2/'></head><a href=next>on</a>"),
        "[on](https://example.com/v2/next)"
    );
}

async fn approval_of(rig: &Rig, url: &str, links: &[&str]) -> (Approval, String) {
    let plan = rig.plan(&given(links), "web_fetch", json!({ "url": url })).await.unwrap();
    (plan.approval, plan.scope)
}

#[tokio::test]
async fn only_an_address_that_the_model_composed_needs_approval() {
    let instructions = [("instructions.md", "Look at status.example.org first.")];
    let rig = Rig::new("[web_fetch]\nallow = \"*.wiki.example\"", &instructions);
    let link = "https://Example.com/a?b=1#part";
    for url in
        [link, "https://example.com/a?b=1", "https://en.wiki.example/x", "https://status.example.org/y"]
    {
        assert_eq!(approval_of(&rig, url, &[link]).await, (Approval::Never, String::new()), "{url}");
    }
    let composed = [
        ("https://example.com/a?b=1&data=secret", "example.com"),
        ("https://example.com/a?b=1 secret", "example.com"),
        ("https://secret@example.com./a?b=1", "example.com"),
        ("https://en.wiki.example@other.example/", "other.example"),
    ];
    for (url, host) in composed {
        assert_eq!(approval_of(&rig, url, &[link]).await, (Approval::Once, host.into()), "{url}");
    }
}

#[tokio::test]
async fn an_authors_approval_is_never_loosened() {
    let (link, other) = ("https://example.com/", "https://other.example/");
    let always = Rig::new("[tools.approval]\nweb_fetch = \"always\"", &[]);
    for url in [link, other] {
        assert_eq!(approval_of(&always, url, &[link]).await.0, Approval::Always);
    }
    let once = Rig::new("[tools.approval]\nweb_fetch = \"once\"", &[]);
    assert_eq!(approval_of(&once, link, &[link]).await, (Approval::Once, String::new()));
    assert_eq!(approval_of(&once, other, &[link]).await, (Approval::Once, "other.example".into()));
}

#[tokio::test]
async fn nobody_is_asked_about_an_address_that_would_be_refused() {
    for url in ["http://127.0.0.1:1/", "http://localhost:1/", "file:///a"] {
        assert_has(
            failure(Rig::new("", &[]).plan(&ana(), "web_fetch", json!({ "url": url })).await),
            "Refused",
        );
    }
}

#[tokio::test]
async fn a_redirect_takes_a_composed_address_only_to_a_host_that_is_allowed() {
    let (origin, hits) = counting().await;
    let elsewhere = origin.replace("127.0.0.1", "localhost") + "/?data=secret";
    let url = serve(Router::new().route("/", get(Redirect::to(&elsewhere)))).await;
    let fetch = async |settings, call| {
        fetch_as(&Rig::new(settings, &[]), &call, Fetch { url: url.clone(), offset: None }).await
    };
    assert_has(failure(fetch("", ana()).await), &format!("To ask, fetch {elsewhere}"));
    assert_eq!(hits.load(Ordering::Relaxed), 0);
    fetch("", given(&[&url])).await.unwrap();
    fetch("[web_fetch]\nallow = \"localhost\"", ana()).await.unwrap();
    assert_eq!(hits.load(Ordering::Relaxed), 2);
}

#[tokio::test]
async fn a_pdf_is_read_whatever_type_it_claims() {
    let words = "Costs fell in the second quarter";
    for claimed in ["application/pdf", "application/octet-stream", "text/plain"] {
        let text = fetch_from(get(async move || ([("content-type", claimed)], pdf(&[words])))).await;
        assert_has(text.unwrap(), words);
    }
    assert_has(failure(fetch_from(get(async || "%PDF-1.4 and no more")).await), "damaged");
}

#[tokio::test]
async fn loopback_is_refused_as_a_literal_and_after_name_resolution() {
    let (origin, hits) = counting().await;
    let rig = Rig::new("", &[]);
    for url in [origin.replace("127.0.0.1", "localhost"), origin] {
        let fetched =
            fetch(&PUBLIC, rig.agent.clone(), Fetch { url, offset: None }, rig.context(&ana())).await;
        assert_has(failure(fetched), "/: the address is private");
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
    assert!(fetch_at(origin, Some(usize::MAX)).await.unwrap().ends_with("some of it is missing.]"));
}

#[tokio::test]
async fn deeply_nested_or_unclosed_tags_do_no_harm() {
    let unclosed: String = (0..2_000).map(|n| format!("<p><b id={n}>x")).collect();
    for tags in ["<span>".repeat(100_000), "<blockquote><table><td>".repeat(1_000), unclosed] {
        let text = fetch_from(get(async move || Html(format!("<h1>Top</h1>{tags}")))).await;
        assert_has(text.unwrap(), "# Top");
    }
    let deep = fetch_from(get(async || Html("<div>".repeat(300) + "Lost"))).await;
    assert_has(deep.unwrap(), "some of it is missing");
}

#[tokio::test]
async fn what_cannot_be_read_is_explained() {
    assert_eq!(
        failure(fetch_from(get(async || (StatusCode::NOT_FOUND, "gone"))).await),
        "HTTP 404 Not Found: gone"
    );
    assert_has(failure(fetch_from(get(async || vec![0; FILE_MAX_BYTES + 1])).await), "limit of 25 MB");
    assert_has(failure(fetch_at("no url".into(), None).await), "Not a URL");
}
