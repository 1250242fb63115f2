//! A line of sources under a reply that has links. Each is shown by its host, whatever the model
//! called it.

use pulldown_cmark::{Event, Parser, Tag};
use threadline::render::escape_mrkdwn;
use threadline::{Context, Next, RenderResult, Renderer, Reply, async_trait, json};
use url::Url;

/// Together they stay within the 3,000 characters of a context block's text.
const SOURCES_MAX: usize = 5;
const LINK_MAX_BYTES: usize = 550;

pub struct SourcesLine;

#[async_trait]
impl Renderer for SourcesLine {
    async fn reply(&self, cx: &mut Context<'_>, reply: Reply, next: Next<'_, Reply>) -> RenderResult {
        let links = links_in(&reply.markdown);
        if links.is_empty() {
            return next.run(cx, reply).await;
        }
        let text =
            json!({ "type": "mrkdwn", "text": format!("Sources: {}", links.join(" · ")), "verbatim": true });
        next.run(cx, reply.with_footer(json!({ "type": "context", "elements": [text] }))).await
    }
}

/// The first few distinct web links, as mrkdwn.
fn links_in(markdown: &str) -> Vec<String> {
    let mut links = Vec::new();
    for event in Parser::new(markdown) {
        if let Event::Start(Tag::Link { dest_url, .. }) = event
            && let Ok(url) = Url::parse(&dest_url)
            && let ("http" | "https", Some(host)) = (url.scheme(), url.host_str())
        {
            let link =
                format!("<{}|{}>", escape_mrkdwn(&url.as_str().replace('|', "%7C")), escape_mrkdwn(host));
            if links.len() < SOURCES_MAX && link.len() <= LINK_MAX_BYTES && !links.contains(&link) {
                links.push(link);
            }
        }
    }
    links
}

#[cfg(test)]
mod tests {
    use threadline::App;
    use threadline::testing::{Message, ModelReply, TestAgent};

    async fn rendered(markdown: &str) -> Message {
        let agent = TestAgent::blank(App::new().renderer(super::SourcesLine)).await;
        agent.script([ModelReply::text(markdown)]);
        agent.mention("Why?").await.last()
    }

    #[tokio::test(start_paused = true)]
    async fn each_link_is_listed_once_by_its_host() {
        let reply = rendered(
            "[A](https://a.example/x?p=1&q=|), [B](https://b.example/), [B again](https://b.example/)",
        )
        .await;
        assert_eq!(
            reply.block("context").unwrap()["elements"][0]["text"],
            "Sources: <https://a.example/x?p=1&amp;q=%7C|a.example> · <https://b.example/|b.example>"
        );
        assert!(!reply.unfurls);
    }

    #[tokio::test(start_paused = true)]
    async fn a_reply_without_web_links_has_no_line() {
        let reply = rendered("Write to [us](mailto:us@example.com), or run `[x](https://a.example/)`.").await;
        assert_eq!(reply.block("context"), None);
    }
}
