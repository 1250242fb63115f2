//! The functions inside the test, with a scripted model, on tokio's paused clock.

mod a2a;
mod actions;
mod admission;
mod approvals;
mod callbacks;
mod cards;
mod context;
mod documents;
mod feedback;
mod formats;
mod hooks;
mod knowledge;
mod limits;
mod long_commands;
mod models;
mod names;
mod personal;
mod proactive;
mod programs;
mod questions;
mod reading;
mod reminders;
mod remote_agents;
mod replies;
mod results;
mod rooms;
mod router;
mod sharing;
mod stack;
mod status;
mod steering;
mod storage;
mod tasks;
mod tools;
mod trace;
mod usage;
mod webhooks;
mod workspace;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};
use threadline::model::Entry;
use threadline::testing::{ModelReply, ScriptedModel, SeenRequest, Setup, TestAgent, Thread};
use threadline::{App, Tool};
use threadline_simulator::{Message, ids};
use threadline_turn::Extensions;

/// In seconds.
const DAY: u64 = 86_400;

/// An agent with `toml` after its `[model]` table, and the subagents `researcher` and `reviewer`.
fn setup(app: App, toml: &str, more_files: &[(&str, &str)]) -> Setup {
    let toml = format!("[model]\nprovider = \"demo\"\n{toml}");
    let files = [
        ("agent.toml", toml.as_str()),
        ("instructions.md", "Be helpful."),
        ("subagents/researcher/agent.toml", "description = \"Researches.\""),
        ("subagents/researcher/instructions.md", "You research."),
        ("subagents/reviewer/agent.toml", "description = \"Reviews.\""),
        ("subagents/reviewer/instructions.md", "You review."),
    ];
    Setup::with_files(app, files.into_iter().chain(more_files.iter().copied()))
}

/// The model gives these replies in turn, and then says `Done.`
async fn scripted(app: App, toml: &str, replies: impl IntoIterator<Item = ModelReply>) -> TestAgent {
    let agent = ruled(app, toml, |_| say("Done.")).await;
    agent.script(replies);
    agent
}

/// The model of [`scripted`], for a test that starts the runtime itself.
fn answering(replies: impl IntoIterator<Item = ModelReply>) -> (ScriptedModel, Extensions) {
    let model = ScriptedModel::with(|_| say("Done."));
    for reply in replies {
        model.push(reply);
    }
    (model.clone(), Extensions::default().model(Arc::new(model)))
}

async fn ruled(
    app: App,
    toml: &str,
    rule: impl Fn(&SeenRequest) -> ModelReply + Send + Sync + 'static,
) -> TestAgent {
    setup(app, toml, &[]).model(ScriptedModel::with(rule)).start().await
}

fn say(text: &str) -> ModelReply {
    ModelReply::text(text)
}

fn call(tool: &str) -> ModelReply {
    ModelReply::call(tool, json!({}))
}

fn bash(command: &str) -> ModelReply {
    ModelReply::call("bash", json!({ "command": command }))
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Lets time pass without waiting for the agent to settle.
async fn pass(count_seconds: u64) {
    tokio::time::sleep(seconds(count_seconds)).await;
}

/// Ana mentions the bot, and the test goes on while it works.
async fn begin(agent: &TestAgent, text: &str) -> Message {
    agent.slack.user(ids::ANA).mention(ids::GENERAL, text).await.unwrap().message
}

fn texts(agent: &TestAgent, thread: &Message) -> Vec<String> {
    agent.slack.bot_replies(thread).iter().map(Message::visible_text).collect()
}

fn statuses(agent: &TestAgent, thread: &Message) -> Vec<String> {
    agent.slack.status_texts(&thread.channel, thread.root())
}

fn status(agent: &TestAgent, thread: &Message) -> Option<String> {
    agent.slack.status(&thread.channel, thread.root()).text
}

fn whispers(agent: &TestAgent, user: &str) -> Vec<String> {
    agent.slack.ephemerals(user).iter().map(Message::visible_text).collect()
}

async fn click(agent: &TestAgent, user: &str, message: &Message, label: &str) {
    assert!(agent.slack.user(user).click(message, label).await.unwrap().is_ok());
    agent.settle().await;
}

fn first(thread: &Thread<'_>) -> Message {
    thread.messages().remove(0)
}

/// What people and the runtime have told the model in this request.
fn told(request: &SeenRequest) -> String {
    let entries = request.history.iter();
    entries
        .filter_map(|entry| if let Entry::User(entry) = entry { Some(&*entry.text) } else { None })
        .collect()
}

fn last_request(agent: &TestAgent) -> SeenRequest {
    agent.model.requests().pop().expect("the model was asked")
}

/// The whole history in the last request, for searching.
fn history(agent: &TestAgent) -> String {
    format!("{:?}", last_request(agent).history)
}

/// Counts the calls of a tool that ran to their end.
#[derive(Clone, Default)]
struct Runs(Arc<AtomicUsize>);

impl Runs {
    /// A tool that takes as long as its input's `seconds`.
    fn tool(&self, name: &str) -> Tool {
        let runs = self.0.clone();
        Tool::new(name, "Does some work.", move |input: Value, _| {
            let runs = runs.clone();
            async move {
                pass(input["seconds"].as_u64().unwrap_or_default()).await;
                runs.fetch_add(1, Ordering::Relaxed);
                Ok("It worked.")
            }
        })
    }

    fn count(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

fn work(count_seconds: u64) -> ModelReply {
    ModelReply::call("work", json!({ "seconds": count_seconds }))
}
