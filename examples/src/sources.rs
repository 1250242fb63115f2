//! A line of sources under a reply that has links. Each is shown by its host, whatever the model
//! called it.

use pulldown_cmark::{Event, Parser, Tag};
use threadline::{Context, Next, RenderResult, Renderer, Reply, Value, async_trait, json};
use url::Url;

const SOURCES_MAX: usize = 5;

pub struct SourcesLine;

#[async_trait]
impl Renderer for SourcesLine {
    async fn reply(&self, cx: &mut Context<'_>, reply: Reply, next: Next<'_, Reply>) -> RenderResult {
        let links = links_in(&reply.markdown);
        next.run(cx, if links.is_empty() { reply } else { reply.with_footer(line(&links)) }).await
    }
}

/// The first few distinct web links.
fn links_in(markdown: &str) -> Vec<Url> {
    let mut links = Vec::new();
    for event in Parser::new(markdown) {
        if let Event::Start(Tag::Link { dest_url, .. }) = event
            && let Ok(url) = Url::parse(&dest_url)
            && matches!(url.scheme(), "http" | "https")
            && links.len() < SOURCES_MAX
            && !links.contains(&url)
        {
            links.push(url);
        }
    }
    links
}

/// Rich text needs no escaping.
fn line(links: &[Url]) -> Value {
    let pieces = links.iter().enumerate().flat_map(|(nth, url)| {
        let before = json!({ "type": "text", "text": if nth == 0 { "Sources: " } else { " · " } });
        [before, json!({ "type": "link", "url": url, "text": url.host_str() })]
    });
    json!({ "type": "rich_text", "elements": [{ "type": "rich_text_section", "elements": Value::from_iter(pieces) }] })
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
        let pieces = reply.block("rich_text").unwrap()["elements"][0]["elements"].as_array().unwrap();
        let texts: Vec<_> = pieces.iter().map(|piece| &piece["text"]).collect();
        assert_eq!(texts, ["Sources: ", "a.example", " · ", "b.example"]);
        assert_eq!(pieces[1]["url"], "https://a.example/x?p=1&q=|");
        assert!(!reply.unfurls);
    }

    #[tokio::test(start_paused = true)]
    async fn a_reply_without_web_links_has_no_line() {
        let reply = rendered("Write to [us](mailto:us@example.com), or run `[x](https://a.example/)`.").await;
        assert_eq!(reply.block("rich_text"), None);
    }
}
