//! What an author adds in Rust, through the test kit, at a usual size and at ten times that.
//! The times include the simulated Slack's own work.

use std::time::Instant;

use anyhow::{Result, ensure};
use threadline::testing::{ModelReply, ScriptedModel, Setup, TestAgent};
use threadline::{
    App, Approval, Context, Hooks, Next, RenderResult, Renderer, Reply, Tool, Value, Verdict, async_trait,
    json,
};

use super::tenfold;
use crate::prose::prose;
use crate::report::{Row, millis};

const DONE: &str = "Done.";

pub(super) async fn run() -> Result<Vec<Row>> {
    Ok(vec![
        tenfold("Starting with 10 Rust tools", 10, start_with_tools).await?,
        tenfold("3 calls of a Rust tool at once", 3, async |count| calls(echo("work"), count).await).await?,
        tenfold("3 tool tasks, with their card", 3, async |count| calls(echo("work").task(), count).await)
            .await?,
        tenfold("3 approvals, each clicked", 3, approvals).await?,
        tenfold("A hook that posts 2 notes", 2, hook).await?,
        tenfold("A reply through 3 renderers", 3, renderers).await?,
        tenfold("A turn that recalls 20 memories", 20, memory).await?,
        tenfold("A turn that compacts 20,000 tokens", 20_000, compaction).await?,
    ])
}

fn echo(name: &str) -> Tool {
    Tool::new(name, "Gives its input back.", async |input: Value, _| Ok(input.to_string()))
}

/// `settings` go on from the `[model]` table.
async fn start(app: App, settings: &str, model: ScriptedModel) -> TestAgent {
    let settings = format!("[model]\nprovider = \"demo\"\n{settings}");
    let files = [("agent.toml", settings.as_str()), ("instructions.md", "Help.")];
    Setup::with_files(app, files).model(model).start().await
}

/// Says [`DONE`] whenever nothing else is scripted.
fn obliging() -> ScriptedModel {
    ScriptedModel::with(|_| ModelReply::text(DONE))
}

fn at_once(tool: &str, count: usize, input: impl Fn() -> Value) -> ModelReply {
    (1..count).fold(ModelReply::call(tool, input()), |reply, _| reply.and_call(tool, input()))
}

/// Milliseconds from a mention until the agent has settled, and the thread's texts by then.
async fn timed_turn(agent: &TestAgent) -> (f64, Vec<String>) {
    let began = Instant::now();
    let thread = agent.mention("Go on.").await;
    (millis(began.elapsed()), thread.texts())
}

async fn start_with_tools(count: usize) -> Result<f64> {
    let began = Instant::now();
    let app = (0..count).fold(App::new(), |app, number| app.tool(echo(&format!("tool_{number}"))));
    let _agent = start(app, "", obliging()).await;
    Ok(millis(began.elapsed()))
}

async fn calls(tool: Tool, count: usize) -> Result<f64> {
    let agent = start(App::new().tool(tool), "", obliging()).await;
    agent.script([at_once("work", count, || json!({ "text": prose(200) }))]);
    let (time, texts) = timed_turn(&agent).await;
    ensure!(agent.tool_results().len() == count && texts.iter().any(|text| text == DONE), "a call was lost");
    Ok(time)
}

async fn approvals(count: usize) -> Result<f64> {
    let agent = start(App::new().tool(echo("work").approval(Approval::Always)), "", obliging()).await;
    agent.script([at_once("work", count, || json!({ "text": prose(200) }))]);
    let began = Instant::now();
    let thread = agent.mention("Go on.").await;
    for _ in 0..count {
        thread.click("Approve").await;
    }
    let time = millis(began.elapsed());
    ensure!(thread.last().visible_text() == DONE, "the turn did not end");
    Ok(time)
}

async fn hook(count: usize) -> Result<f64> {
    let hooks = Hooks::new().on_app_mention(move |context, _| async move {
        for _ in 0..count {
            context.post(prose(200)).await?;
        }
        Ok(Verdict::accept_if(true))
    });
    let (time, texts) = timed_turn(&start(App::new().hooks(hooks), "", obliging()).await).await;
    ensure!(texts.len() == count + 1, "{} posts were made", texts.len());
    Ok(time)
}

struct Signature;

#[async_trait]
impl Renderer for Signature {
    async fn reply(&self, cx: &mut Context<'_>, reply: Reply, next: Next<'_, Reply>) -> RenderResult {
        let signed = format!("{} Signed.", reply.markdown);
        next.run(cx, reply.with_markdown(signed)).await
    }
}

async fn renderers(count: usize) -> Result<f64> {
    let agent = start((0..count).fold(App::new(), |app, _| app.renderer(Signature)), "", obliging()).await;
    agent.script([ModelReply::text(prose(2000))]);
    let (time, texts) = timed_turn(&agent).await;
    ensure!(texts.concat().matches("Signed.").count() == count, "a renderer was passed over");
    Ok(time)
}

async fn memory(count: usize) -> Result<f64> {
    let agent = start(App::new(), "[memory]", obliging()).await;
    for _ in 0..count / 10 {
        agent.script([at_once("remember", 10, || json!({ "text": format!("Fact: {}", prose(200)) }))]);
        agent.mention("Remember these.").await;
    }
    agent.script([ModelReply::call("recall", json!({ "query": "fact" }))]);
    let (time, _) = timed_turn(&agent).await;
    ensure!(agent.tool_results().concat().contains("Fact: "), "nothing was recalled");
    Ok(time)
}

/// The turn that tips the history over the window is the one with two model calls.
async fn compaction(window_tokens: usize) -> Result<f64> {
    let agent = start(App::new(), &format!("context_window = {window_tokens}"), obliging()).await;
    let thread = agent.mention("Listen.").await;
    for _ in 0..100 {
        let (words, asked_before) = (prose(window_tokens / 8), agent.model.request_count());
        let began = Instant::now();
        thread.mention(&words).await;
        if agent.model.request_count() > asked_before + 1 {
            return Ok(millis(began.elapsed()));
        }
    }
    anyhow::bail!("the history was never compacted")
}
