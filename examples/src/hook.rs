//! A hook: answer incident reports without a mention, and then follow their threads.

use threadline::hooks::{HookContext, HookError, IncomingMessage, Verdict};

pub async fn triage(cx: HookContext, message: IncomingMessage) -> Result<Verdict, HookError> {
    if ["SEV1", "SEV2"].iter().any(|severity| message.words.to_uppercase().starts_with(severity)) {
        return Ok(Verdict::accept().with_context("This reports an incident. Suggest first steps."));
    }
    // This one hook decides on mentions and direct messages too, Slack's and Telegram's.
    let is_direct = message.raw["channel_type"] == "im" || message.raw["chat"]["type"] == "private";
    Ok(Verdict::accept_if(is_direct || cx.is_bot_mentioned() || cx.has_session().await?))
}

#[cfg(test)]
mod tests {
    use threadline::testing::{ModelReply, TestAgent, ids};
    use threadline::{App, Hooks};

    async fn agent() -> TestAgent {
        TestAgent::blank(App::new().hooks(Hooks::new().on_message(super::triage))).await
    }

    #[tokio::test(start_paused = true)]
    async fn an_incident_report_is_answered_and_its_thread_followed() {
        let agent = agent().await;
        agent.script([ModelReply::text("Check the last deploy."), ModelReply::text("Roll it back.")]);
        let ben = agent.slack.user(ids::BEN);

        let thread = agent.send(ben.post(ids::GENERAL, "SEV2: checkout is down")).await;
        agent.send(ben.reply(&thread.opener, "It went out at noon")).await;

        assert_eq!(thread.texts(), ["Check the last deploy.", "Roll it back."]);
        assert!(agent.model.requests()[0].last_user_text().contains("This reports an incident."));
    }

    #[tokio::test(start_paused = true)]
    async fn other_talk_is_left_alone() {
        let agent = agent().await;
        let thread = agent.send(agent.slack.user(ids::BEN).post(ids::GENERAL, "Lunch?")).await;
        assert!(thread.messages().is_empty());
        assert_eq!(agent.model.request_count(), 0);
    }
}
