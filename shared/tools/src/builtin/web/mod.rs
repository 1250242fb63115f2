//! `web_fetch`.

pub(super) mod address;
mod markdown;
#[cfg(test)]
mod tests;

use std::error::Error;
use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use self::address::{Guarded, PUBLIC, Refusal};
use super::outbound::read_text;
use super::{RESULT_MAX_BYTES, on_deep_stack};
use crate::{Tool, ToolError};

const REDIRECTS_MAX: usize = 10;
const DOWNLOAD_MAX_BYTES: usize = 5 << 20;
const ERROR_PAGE_MAX_CHARS: usize = 1_000;
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize, JsonSchema)]
struct Fetch {
    /// An http or https URL.
    url: String,
    /// Where to go on in a long page, as an earlier result said.
    offset: Option<usize>,
}

pub(super) fn tool() -> Tool {
    let description = "Fetch a page from the public web. HTML comes back as Markdown.";
    Tool::new("web_fetch", description, |input, _| fetch(&PUBLIC, input))
        .idempotent()
        .timeout(TIMEOUT)
        .erase()
}

async fn fetch(guarded: &Guarded, input: Fetch) -> Result<String, ToolError> {
    let invalid = |error| ToolError::new(format!("Not a URL such as https://example.com/page: {error}."));
    let response = follow(guarded, Url::parse(&input.url).map_err(invalid)?).await?;
    let (url, status) = (response.url().clone(), response.status());
    let content_type = response.headers().get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let media_type = content_type.unwrap_or("text/plain").split(';').next().unwrap_or_default();
    let media_type = media_type.trim().to_ascii_lowercase();
    let is_text = media_type.starts_with("text/")
        || ["json", "xml", "javascript", "yaml", "toml"].iter().any(|kind| media_type.ends_with(kind));
    if !is_text {
        return Err(ToolError::new(format!(
            "HTTP {status}: this is {media_type}, and only text can be read."
        )));
    }
    let body = read_text(response, DOWNLOAD_MAX_BYTES).await.map_err(unreachable)?;
    let (text, too_many_tags) = match media_type.as_str() {
        "text/html" | "application/xhtml+xml" => {
            on_deep_stack(move || markdown::convert(&body.text)).await??
        }
        _ => (body.text, false),
    };
    if !status.is_success() {
        let page = threadline_protocol::text::clip(&text, ERROR_PAGE_MAX_CHARS);
        return Err(ToolError::new(format!("HTTP {status}: {page}")));
    }
    let start = text.floor_char_boundary(input.offset.unwrap_or(0));
    let end = text.floor_char_boundary(start + RESULT_MAX_BYTES);
    let ending = if end < text.len() {
        format!("\n\n[Cut here. For more, fetch it again with offset {end}.]")
    } else if body.cut || too_many_tags {
        "\n\n[The page is too large, so its end is missing.]".into()
    } else {
        String::new()
    };
    Ok(format!("URL: {url}\n\n{}{ending}", &text[start..end]))
}

async fn follow(guarded: &Guarded, mut url: Url) -> Result<reqwest::Response, ToolError> {
    for _ in 0..=REDIRECTS_MAX {
        let refused = |why: &Refusal| ToolError::new(format!("Refused {url}: {why}."));
        let client = guarded.client_for(&url).map_err(|why| refused(&why))?;
        let request = client.get(url.clone()).header(ACCEPT, "text/markdown, text/html;q=0.9, */*;q=0.8");
        let response = request.send().await.map_err(|error| {
            let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
            causes.find_map(|cause| cause.downcast_ref()).map(refused).unwrap_or_else(|| unreachable(error))
        })?;
        match response.headers().get(LOCATION).filter(|_| response.status().is_redirection()) {
            Some(location) => url = url.join(&String::from_utf8_lossy(location.as_bytes()))?,
            None => return Ok(response),
        }
    }
    Err(ToolError::new(format!("The page redirects more than {REDIRECTS_MAX} times.")))
}

fn unreachable(error: reqwest::Error) -> ToolError {
    ToolError::new(format!("The page could not be fetched: {}.", threadline_net::describe(error)))
}
