//! A `plan` tool whose checklist shows on the task card.
//!
//! The tool stores nothing. A card's view lists the turn's calls with their inputs, so the renderer
//! draws the latest one.

use schemars::JsonSchema;
use serde::Deserialize;
use threadline::render::{ActionStatus, CardView, Message, inert};
use threadline::{Next, Renderer, Tool, Value, json};

const NAME: &str = "plan";

/// The limits keep it within the 4,096 characters of input that a view carries.
#[derive(Deserialize, JsonSchema)]
pub struct Plan {
    #[schemars(length(min = 1, max = 20))]
    steps: Vec<Step>,
}

#[derive(Deserialize, JsonSchema)]
struct Step {
    #[schemars(length(min = 1, max = 100))]
    title: String,
    done: bool,
}

pub fn tool() -> Tool<Plan> {
    let description = "Show people your plan. Call it again with the whole plan whenever a step is done.";
    Tool::new(NAME, description, async |_: Plan, _| Ok("The plan is shown.")).idempotent()
}

pub struct Checklist;

impl Renderer for Checklist {
    fn task_card(&self, view: &CardView, next: Next<'_, CardView>) -> Option<Message> {
        let tasks = next.run(view);
        let Some(Plan { steps }) = latest_plan(view) else { return tasks };

        let done = steps.iter().filter(|step| step.done).count();
        let text = format!("{done} of {} steps done", steps.len());
        let rows = steps.iter().enumerate().map(|(nth, step)| {
            let status = if step.done { "complete" } else { "pending" };
            json!({ "type": "task_card", "task_id": format!("step_{nth}"), "title": inert(&step.title), "status": status })
        });
        let block_id = format!("{}_checklist", view.id);
        let checklist =
            json!({ "type": "plan", "block_id": block_id, "title": text, "tasks": Value::from_iter(rows) });
        let blocks =
            [checklist].into_iter().chain(tasks.into_iter().flat_map(|tasks| tasks.blocks)).collect();
        Some(Message { text, blocks })
    }

    /// Replies are not touched.
    fn allows_streaming(&self) -> bool {
        true
    }
}

/// Only a call that completed has passed the schema.
fn latest_plan(view: &CardView) -> Option<Plan> {
    let call = view
        .actions
        .iter()
        .rfind(|call| call.name == NAME && call.status == Some(ActionStatus::Completed))?;
    serde_json::from_value(call.input.clone()?).ok()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use threadline::testing::{ModelReply, TestAgent};
    use threadline::{App, json};

    fn plan(done: [bool; 2]) -> ModelReply {
        let steps = json!([{ "title": "Read the logs", "done": done[0] }, { "title": "Tell <!channel>", "done": done[1] }]);
        ModelReply::call("plan", json!({ "steps": steps })).after(Duration::from_secs(5))
    }

    async fn agent() -> TestAgent {
        TestAgent::blank(App::new().tool(super::tool()).renderer(super::Checklist)).await
    }

    #[tokio::test(start_paused = true)]
    async fn one_card_follows_the_latest_plan() {
        let agent = agent().await;
        agent.script([plan([false, false]), plan([true, false]), ModelReply::text("The logs are clean.")]);

        let thread = agent.mention("Look into it").await;
        agent.advance(Duration::from_secs(5)).await;

        let [card, reply] = &thread.messages()[..] else { panic!("{:#?}", thread.texts()) };
        assert_eq!(card.block("plan").unwrap()["title"], "1 of 2 steps done");
        assert_eq!(
            card.tasks().iter().map(|row| &row["status"]).collect::<Vec<_>>(),
            ["complete", "pending"]
        );
        assert!(card.edits > 0 && card.broadcasts.is_empty());
        assert_eq!(reply.text, "The logs are clean.");
    }

    #[tokio::test(start_paused = true)]
    async fn a_plan_that_breaks_the_schema_draws_nothing() {
        let agent = agent().await;
        agent.script([ModelReply::call("plan", json!({ "steps": [] })), ModelReply::text("No plan.")]);
        assert_eq!(agent.mention("Look into it").await.texts(), ["No plan."]);
    }
}
