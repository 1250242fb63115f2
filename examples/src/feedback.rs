//! Feedback buttons under each reply: a renderer adds them, and a hook takes the clicks.

use threadline::hooks::{HookContext, HookError, Interaction};
use threadline::render::plain_text;
use threadline::{Context, Next, RenderResult, Renderer, Reply, async_trait, json};

const ACTION_ID: &str = "feedback";

pub struct FeedbackButtons;

#[async_trait]
impl Renderer for FeedbackButtons {
    async fn reply(&self, cx: &mut Context<'_>, reply: Reply, next: Next<'_, Reply>) -> RenderResult {
        let buttons = json!({
            "type": "context_actions",
            "elements": [{
                "type": "feedback_buttons",
                "action_id": ACTION_ID,
                "positive_button": { "text": plain_text("Helpful"), "value": "helpful" },
                "negative_button": { "text": plain_text("Not helpful"), "value": "not_helpful" },
            }],
        });
        next.run(cx, if reply.is_final() { reply.with_footer(buttons) } else { reply }).await
    }
}

pub async fn record(cx: HookContext, click: Interaction) -> Result<(), HookError> {
    if click.id == ACTION_ID {
        let session = cx.session().await?;
        tracing::info!(%session, feedback = click.value, "feedback");
        cx.whisper("Thanks for the feedback.").await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use threadline::testing::{Fault, ModelReply, TestAgent, When, ids};
    use threadline::{App, Hooks};

    async fn agent() -> TestAgent {
        let app =
            App::new().renderer(super::FeedbackButtons).hooks(Hooks::new().on_interaction(super::record));
        let agent = TestAgent::blank(app).await;
        agent.script([ModelReply::text("It is **42**.")]);
        agent
    }

    #[tokio::test(start_paused = true)]
    async fn a_click_is_thanked_in_private_and_starts_no_turn() {
        let agent = agent().await;
        let thread = agent.mention("What is the answer?").await;
        assert_eq!(thread.last().blocks[0]["text"], "It is **42**.");
        assert_eq!(thread.last().controls(), ["Helpful", "Not helpful"]);

        thread.click("Helpful").await;

        assert_eq!(agent.slack.ephemerals(ids::ANA)[0].visible_text(), "Thanks for the feedback.");
        assert_eq!((thread.messages().len(), agent.model.request_count()), (1, 1));
    }

    #[tokio::test(start_paused = true)]
    async fn the_reply_appears_once_when_slacks_answer_is_lost() {
        let agent = agent().await;
        agent.slack.inject("chat.postMessage", Fault::StoredThenDropped, When::Next(1));
        assert_eq!(agent.mention("What is the answer?").await.messages().len(), 1);
        assert!(agent.slack.calls("chat.postMessage")[0].fault.is_some());
    }
}
