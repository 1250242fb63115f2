use schemars::JsonSchema;
use serde::Deserialize;
use threadline::{App, Tool};

/// The agent's Rust parts: add tools, hooks and renderers here. The rest is in `agent/`.
pub fn app() -> App {
    App::new().tool(count_words())
}

#[derive(Deserialize, JsonSchema)]
struct CountWords {
    /// The text whose words to count.
    text: String,
}

fn count_words() -> Tool<CountWords> {
    Tool::new("count_words", "Count the words in a text.", async |input: CountWords, _| {
        Ok(input.text.split_whitespace().count().to_string())
    })
}

#[cfg(test)]
mod tests {
    use threadline::json;
    use threadline::testing::{ModelReply, TestAgent};

    #[tokio::test(start_paused = true)]
    async fn the_agent_counts_words() {
        let agent = TestAgent::start(super::app(), "agent").await;
        agent.script([
            ModelReply::call("count_words", json!({ "text": "one two three" })),
            ModelReply::text("Three words."),
        ]);

        let thread = agent.mention("How many words are in: one two three?").await;

        assert_eq!(agent.tool_results(), ["3"]);
        assert_eq!(thread.texts(), ["Three words."]);
    }
}
