//! A tool. The model is given the input's JSON Schema, doc comments included.

use schemars::JsonSchema;
use serde::Deserialize;
use threadline::{Approval, Tool};

#[derive(Deserialize, JsonSchema)]
pub struct Restart {
    /// The service's name, such as `billing`.
    service: String,
    production: bool,
}

pub fn restart() -> Tool<Restart> {
    Tool::new("restart", "Restart a service.", async |input: Restart, cx| {
        tracing::info!(caller = %cx.caller(), "call your orchestrator here");
        Ok(format!("Restarted {}.", input.service))
    })
    .approval_with(|input, _| if input.production { Approval::Always } else { Approval::Never })
}

#[cfg(test)]
mod tests {
    use threadline::testing::{ModelReply, TestAgent};
    use threadline::{App, json};

    async fn restarting(production: bool) -> TestAgent {
        let agent = TestAgent::blank(App::new().tool(super::restart())).await;
        let input = json!({ "service": "billing", "production": production });
        agent.script([ModelReply::call("restart", input), ModelReply::text("Done.")]);
        agent
    }

    #[tokio::test(start_paused = true)]
    async fn staging_is_restarted_at_once() {
        let agent = restarting(false).await;
        let thread = agent.mention("Restart billing in staging").await;
        assert_eq!(agent.tool_results(), ["Restarted billing."]);
        assert_eq!(thread.texts(), ["Done."]);
    }

    #[tokio::test(start_paused = true)]
    async fn production_waits_for_approval() {
        let agent = restarting(true).await;
        let thread = agent.mention("Restart billing in production").await;
        assert!(agent.tool_results().is_empty());

        thread.click("Approve").await;

        assert_eq!(agent.tool_results(), ["Restarted billing."]);
        assert_eq!(thread.last().text, "Done.");
    }
}
